"""Export a model as a readable `model.py` that runs without evolve."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from evolve.core.source import Call, Source
from evolve.errors import UsageError
from evolve_trainers.export.card import WEIGHTS, ModelCard
from evolve_trainers.export.model import Classifier
from evolve_trainers.weights.files import on_host

MODULE = "model.py"
_WIDTH = 100
_IMPORTS = (
    *("from pathlib import Path", "import torch", "from torch import Tensor, nn"),
    "from safetensors.torch import load_file",
)
_STANDARD = ("pathlib", "typing")

_FILE = '''\
"""Trial {trial} of an architecture search.

    from model import load

    logits = load()(images)

`images` are count × channels × height × width, with {values}.
"""

{imports}

{constants}

{definitions}


def network() -> nn.Module:
    """The architecture with fresh weights, for standardised images."""
    return {network}


class Standardise(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        images = images / {full_scale} if images.dtype == torch.uint8 else images
{stretching}\
        if images.shape[1:] != INPUT_SHAPE:
            raise ValueError(f"Give count × {{INPUT_SHAPE}} images, {prepared} as in training.")
        mean, std = (images.new_tensor(values).view(-1, 1, 1) for values in (MEAN, STD))
        return (images - mean) / std


def load(weights: str | Path = Path(__file__).with_name("{weights}")) -> nn.Module:
    """The trained model, on the CPU and ready to evaluate."""
    trained = network()
    trained.load_state_dict(load_file(weights))
    return nn.Sequential(Standardise(), trained).eval()
'''
_STRETCHING = """\
        if images.shape[2:] != (size := INPUT_SHAPE[1:]):
            images = nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
"""


def python_files(source: Source, model: Classifier) -> dict[str, bytes]:
    """Return the exported folder's files, after checking that they give the model's logits."""
    state = model.network.state_dict()
    weights = {n: on_host(t) for n, t in state.items() if not n.startswith(source.omitted)}
    text = _module_text(source, model.card)
    if not _agrees(text, weights, model):
        raise UsageError(
            f"The space {model.card.space} builds another network than its `source` describes. "
            "Use --format safetensors or onnx."
        )
    return {MODULE: text.encode(), WEIGHTS: safetensors.torch.save(weights)}


@torch.no_grad()
def _agrees(text: str, weights: Mapping[str, Tensor], model: Classifier) -> bool:
    module: dict[str, Any] = {"__file__": MODULE}
    with torch.random.fork_rng(devices=[]):
        exec(text, module)
        network = module["network"]().eval()
        torch.default_generator.manual_seed(0)
        images = model.mean + model.std * torch.randn(2, *model.input_shape)
    if {n: t.shape for n, t in network.state_dict().items()} != {
        n: t.shape for n, t in weights.items()
    }:
        return False
    network.load_state_dict(weights)
    expected = model(images)
    error = (network(module["Standardise"]()(images)) - expected).abs().max()
    return bool(error <= 1e-3 * (1 + expected.abs().max()))


def _module_text(source: Source, card: ModelCard) -> str:
    """Write `model.py`. Users' text, such as class names, goes into it only as literals."""
    _, *paragraphs = inspect.getsource(importlib.import_module(source.module)).split("\n\n")
    count = next(n for n, text in enumerate(paragraphs) if not text.startswith(("import", "from")))
    data = card.data
    constants = {
        "CLASSES": list(data.classes),
        "INPUT_SHAPE": data.input_shape,
        "MEAN": [float(f"{mean / data.full_scale:.8g}") for mean in data.mean],
        "STD": [float(f"{std / data.full_scale:.8g}") for std in data.std],
    }
    return _FILE.format(
        trial=card.trial,
        values="the training data's values" if data.values == "raw" else "values from 0 to 1",
        imports=_imports("\n".join(paragraphs[:count]).splitlines()),
        constants="\n".join(f"{n} = {_written(v, 0, len(n) + 3)}" for n, v in constants.items()),
        definitions="\n\n".join(paragraphs[count:]).rstrip(),
        network=_written(source.network, 4, len("return ")),
        weights=WEIGHTS,
        full_scale=data.full_scale,
        stretching=_STRETCHING if data.resize == "stretch" else "",
        prepared="with channels" if data.resize == "stretch" else "cropped",
    )


def _imports(lines: list[str]) -> str:
    ordered = sorted({*lines, *_IMPORTS}, key=lambda line: (line.startswith("from"), line))
    standard = [line for line in ordered if line.split()[1] in _STANDARD]
    return "\n".join([*standard, "", *(line for line in ordered if line not in standard)])


def _written(value: Any, indent: int, taken: float) -> str:
    """Write a value as Python: on one line if it fits after `taken` columns, else on several."""
    if isinstance(value, Call):
        opening, closing = f"{value.function}(", ")"
        parts = [("", part) for part in value.arguments]
        parts += [(f"{name}=", part) for name, part in value.keywords.items()]
    elif isinstance(value, list):
        opening, closing, parts = "[", "]", [("", part) for part in value]
    else:
        return repr(value)
    line = ", ".join(name + _written(part, 0, float("-inf")) for name, part in parts)
    if indent + taken + len(opening + line + closing) < _WIDTH:
        return opening + line + closing
    inner = indent + 4
    lines = [f"{' ' * inner}{name}{_written(part, inner, len(name))},\n" for name, part in parts]
    return f"{opening}\n{''.join(lines)}{' ' * indent}{closing}"
