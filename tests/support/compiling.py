"""Compiles each launch of a kernel for an H100 instead of running it, on a machine without a GPU.

As a script, it prints the variants that the self-check compiles, and any more that training needs.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from evolve_trainers.kernels import Kernels, checking

POINTERS = {
    torch.bfloat16: "*bf16",
    torch.float32: "*fp32",
    torch.int8: "*i8",
    torch.uint8: "*u8",
    torch.int64: "*i64",
}
variants = {}


def kind_of(value):
    if torch.is_tensor(value):
        return POINTERS[value.dtype]
    return {float: "fp32", int: "i32"}[type(value)]


def compile_instead(kernel, *arguments, grid, warmup, **named):
    options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    signature, constants, aligned = {}, {}, {}
    for place, parameter in enumerate(kernel.params):
        value = values[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
            continue
        signature[parameter.name] = kind_of(value)
        assert parameter.do_not_specialize or not isinstance(value, int), parameter.name
        if torch.is_tensor(value) and value.data_ptr() % 16 == 0:
            aligned[place,] = [["tt.divisibility", 16]]
    key = str((kernel.__name__, signature, constants, list(aligned), options))
    if key not in variants:
        source = ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)
        variants[key] = (kernel.__name__, len(compiled.asm["cubin"]))


def self_check():
    """Run every case of the self-check. The results are garbage, so none is compared."""
    checker = checking.Checker(torch.device("cpu"), torch.bfloat16)
    for kernel, cases in checker.kernels.values():
        list(cases(kernel))
    return Kernels(torch.bfloat16, {name: pair[0] for name, pair in checker.kernels.items()})


def train_random_networks(kernels, folder):
    from training import Rig

    images = np.random.default_rng(0).integers(0, 256, (40, 12, 12, 3), np.uint8)
    np.savez(folder / "images.npz", x_train=images, y_train=np.arange(40) % 10)
    settings = {"stream": "cpu", "dataset": str(folder / "images.npz"), "batch_size": 4}
    settings["train"] = {"precision": "bf16", "optimizer": "muon", "crop": 1}
    for space, more in (("stages", {}), ("micro", {"layers": 3}), ("macro", {})):
        rig = Rig(folder, base=settings | more, space=space)
        factory, rng = rig.trainer.factory, np.random.default_rng(0)
        factory.device.kernels = kernels
        for genome in (rig.plan.problem.sample(rng) for _ in range(3)):
            training = factory.start(factory.network(genome, 0), factory.recipe(genome), 0)
            training.step()
            training.step()
            training.evaluate(batches=1)


if __name__ == "__main__":
    triton.JITFunction.run = compile_instead
    kernels = self_check()
    checked = dict(variants)
    with tempfile.TemporaryDirectory() as folder:
        train_random_networks(kernels, Path(folder))
    later = [variants[key][0] for key in variants.keys() - checked.keys()]
    json.dump({"checked": list(checked.values()), "later": later}, sys.stdout)
