"""Checks the machine's devices, and whether torch can use them."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from typing import Any

import psutil

from evolve.doctor.packages import Finding, Packages
from evolve.executors.devices import ProbeError, probe, tpu_chips, usable_cores, visible_gpus
from evolve.executors.slurm import commands
from evolve.reporting.text import one_line
from evolve.version import __version__

_LAST_XLA_PYTHON = (3, 13)
# Each runs in a process of its own, since a build that does not match can crash on import.
_TORCH = """
import json, torch, torchvision
torchvision.ops.nms(torch.zeros(1, 4), torch.zeros(1), 0.5)  # fails if built for another torch
gpus = []
for number in range(torch.cuda.device_count()):
    try:
        card = torch.cuda.get_device_properties(number)
        torch.ones(1, device=f"cuda:{number}").add(1).item()
        gpus.append([True, f"{card.name}, {card.total_memory / 2**30:.0f} GiB"])
    except RuntimeError as error:
        gpus.append([False, str(error).splitlines()[0]])
toolkit = torch.version.cuda or torch.version.hip
print(json.dumps({"version": torch.__version__, "toolkit": toolkit, "gpus": gpus}))
"""
_XLA = """
from evolve.executors.devices import load_libpython
load_libpython()
import json, torch, torch_xla
print(json.dumps(torch.ones(1, device=torch_xla.device()).add(1).item()))
"""
_REINSTALL = "pip install --force-reinstall torch torchvision"
_CUDA_BUILD = _REINSTALL + "  # a build for your driver: see pytorch.org/get-started"


def versions() -> list[Finding]:
    """Report the versions of evolve and Python."""
    python = f"{platform.python_version()} at {sys.executable}"
    return [Finding("ok", "evolve", __version__), Finding("ok", "python", python)]


def devices(packages: Packages) -> list[Finding]:
    """Report on the CPU, GPUs and TPU, testing each accelerator with a small computation."""
    memory = psutil.virtual_memory().total / 2**30
    findings = [Finding("ok", "cpu", f"{usable_cores()} usable core(s), {memory:.0f} GiB")]
    try:
        torch = probe(_TORCH)
    except ProbeError as error:
        detail = f"torch and torchvision do not load: {one_line(error)}"
        return [*findings, Finding("problem", "torch", detail, _REINSTALL)]
    return [*findings, Finding("ok", "torch", torch["version"]), *_gpus(torch), _tpu(packages)]


def slurm() -> list[Finding]:
    """List the partitions of the Slurm cluster, or nothing if Slurm is not installed here."""
    if commands.missing_programs():
        return []
    try:
        partitions = commands.run("sinfo", "--noheader", "--format=%P").split()
    except commands.SlurmError as error:
        return [Finding("absent", "slurm", f"no cluster answers: {one_line(error)}")]
    return [Finding("ok", "slurm", f"partitions {', '.join(partitions)}")]


def _gpus(torch: dict[str, Any]) -> list[Finding]:
    if torch["gpus"]:
        gpus = visible_gpus(len(torch["gpus"]))
        slices = sum(gpu.startswith("MIG-") for gpu in gpus)
        mig = [Finding("ok", "mig", f"{slices} slice(s), each for one worker")] if slices else []
        return mig + [
            Finding("ok", f"gpu {number}", detail)
            if works
            else Finding("problem", f"gpu {number}", f"torch cannot use it: {detail}", _CUDA_BUILD)
            for number, (works, detail) in enumerate(torch["gpus"])
        ]
    if not (cards := _nvidia_cards()):
        return [Finding("absent", "gpu", "none found")]
    if not torch["toolkit"]:
        return [Finding("problem", "gpu", f"{cards}, but torch is a CPU build", _CUDA_BUILD)]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        detail = f"{cards}, hidden by CUDA_VISIBLE_DEVICES={shlex.quote(visible)}"
        return [Finding("absent", "gpu", detail, "unset CUDA_VISIBLE_DEVICES")]
    detail = f"{cards}, but torch, built for CUDA {torch['toolkit']}, finds none"
    return [Finding("problem", "gpu", detail, _CUDA_BUILD)]


def _nvidia_cards() -> str | None:
    """Describe the GPUs and driver that nvidia-smi reports, or return None."""
    if tool := shutil.which("nvidia-smi"):
        query = [tool, "--query-gpu=name,driver_version", "--format=csv,noheader"]
        with suppress(OSError, subprocess.SubprocessError, ValueError, IndexError):
            lines = subprocess.check_output(query, text=True, timeout=60).strip().splitlines()
            name, driver = lines[0].rsplit(", ", 1)
            return f"{len(lines)} × {name} with driver {driver}"
    return None


def _tpu(packages: Packages) -> Finding:
    on_cpu = os.environ.get("PJRT_DEVICE", "").upper() == "CPU"
    chips = tpu_chips()
    if not (chips or on_cpu):
        return Finding("absent", "tpu", "none found")
    what = "XLA on the CPU (PJRT_DEVICE=CPU)" if on_cpu else f"{len(chips)} × TPU chip"
    try:
        probe(_XLA)
    except ProbeError as error:
        if "in use" in str(error) or "busy" in str(error):
            return Finding("ok", "tpu", f"{what}, in use by another process")
        if "libpython" in str(error):
            python = f"python{sysconfig.get_python_version()}"
            detail = f"{what}, but torch_xla needs a shared libpython, and this Python has none"
            fix = f"apt-get install lib{python}  # or use a Python from uv or conda"
            return Finding("problem", "tpu", detail, fix)
        if sys.version_info[:2] > _LAST_XLA_PYTHON:
            detail = f"{what}, but torch_xla has no build for Python {platform.python_version()}"
            fix = "uv venv --python {}.{}  # and install evolve there".format(*_LAST_XLA_PYTHON)
            return Finding("problem", "tpu", detail, fix)
        fix = packages.command("tpu") + ("" if on_cpu else " 'torch_xla[tpu]'")
        return Finding("problem", "tpu", f"{what}, but torch_xla fails: {one_line(error)}", fix)
    return Finding("ok", "tpu", what)
