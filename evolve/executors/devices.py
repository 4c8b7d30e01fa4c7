"""Finds this machine's devices without loading torch or XLA into the controller."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from evolve.errors import UsageError, describe_exit, missing_extra, unknown
from evolve.executors.base import Hardware

_PROBE_SECONDS = 300
_GOOGLE = "0x1ae0"
_TPU_MODELS = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}
_PCI = Path("/sys/bus/pci/devices")
_LIBPYTHON = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_LIST_GPUS = (
    "import json, torch;"
    "print(json.dumps([torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]))"
)


def usable_cores() -> int:
    """Count the cores that this process may use, given its affinity and its cgroup's quota."""
    import joblib

    return int(joblib.cpu_count())


def find_hardware(stream: str) -> Hardware:
    """Find this machine's devices of one kind. `auto` picks a TPU, else GPUs, else the CPU."""
    if stream not in ("auto", "cpu", "gpu", "tpu"):
        raise unknown("stream", stream, ("auto", "cpu", "gpu", "tpu"))
    xla_on_cpu = os.environ.get("PJRT_DEVICE", "").upper() == "CPU"
    if stream == "tpu" or (stream == "auto" and not xla_on_cpu and tpu_chips()):
        return _tpu(xla_on_cpu)
    if stream != "cpu" and (names := gpu_names()):
        gpus = visible_gpus(len(names))
        label = f"{len(gpus)} × {' / '.join(dict.fromkeys(names))}"
        return Hardware("gpu", label, gpus, accelerated=True)
    if stream == "gpu":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        raise UsageError(
            f"--stream gpu needs a GPU, and torch finds none{setting}. Check the driver with "
            "nvidia-smi and that torch is a CUDA build, or use --stream cpu."
        )
    cores = usable_cores()
    return Hardware("cpu", f"{cores} CPU core{'s' * (cores > 1)}")


def _tpu(on_cpu: bool) -> Hardware:
    chips = () if on_cpu else tpu_chips()
    if not on_cpu and not chips:
        raise UsageError(
            "--stream tpu needs a TPU, and this machine has none. Set PJRT_DEVICE=CPU to run the "
            "same XLA path on the CPU, or use --stream cpu."
        )
    if importlib.util.find_spec("torch_xla") is None:
        raise missing_extra("tpu", "The tpu stream")
    if on_cpu:
        return Hardware("tpu", "XLA on the CPU (PJRT_DEVICE=CPU)")
    return Hardware("tpu", f"{len(chips)} × TPU chip", chips, accelerated=True)


def tpu_chips(pci: Path = _PCI) -> tuple[str, ...]:
    """Return the ids of the attached TPU chips that TPU_VISIBLE_CHIPS allows."""
    return _listed("TPU_VISIBLE_CHIPS", count_tpu_chips(pci))


def count_tpu_chips(pci: Path = _PCI) -> int:
    """Count the TPU chips on this machine's PCI bus."""
    attached = set()
    for device in pci.glob("*"):
        with suppress(OSError):
            vendor, model = ((device / name).read_text().strip() for name in ("vendor", "device"))
            if vendor == _GOOGLE and model in _TPU_MODELS:
                attached.add(device.name.partition(".")[0])  # a v7x chip has two PCI functions
    return len(attached)


def load_libpython() -> None:
    """Load libpython, which torch_xla needs for its import and cannot find under uv or conda."""
    # The loader takes a library that is loaded already. LD_LIBRARY_PATH would also bring in the
    # folder's other libraries, in place of the system's.
    for folder in (Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR"))):
        if (folder / _LIBPYTHON).exists():
            ctypes.CDLL(str(folder / _LIBPYTHON))
            return


def visible_gpus(count: int) -> tuple[str, ...]:
    """Return the CUDA_VISIBLE_DEVICES id of each GPU or MIG slice. torch sees `count` GPUs."""
    # However many slices there are, a process sees one, so torch cannot count them.
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if granted is None:
        return partitioned_gpus() or _listed("CUDA_VISIBLE_DEVICES", count)
    return _listed("CUDA_VISIBLE_DEVICES", len(granted) if "MIG-" in granted else count)


def partitioned_gpus() -> tuple[str, ...]:
    """Return the UUIDs of all MIG slices and whole GPUs, or nothing if no GPU is partitioned."""
    try:
        listing = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return ()
    # A partitioned GPU's line is followed by its slices', which are indented.
    uuids = tuple(re.findall(r"UUID: (MIG-[^)]+|GPU-[^)]+(?=\)(?!\s+MIG)))", listing))
    return uuids if any(uuid.startswith("MIG-") for uuid in uuids) else ()


def _listed(variable: str, count: int) -> tuple[str, ...]:
    # A scheduler's entries are passed on as they are: they may be UUIDs or MIG instances.
    granted = os.environ.get(variable)
    if granted is None:
        return tuple(map(str, range(count)))
    return tuple(entry.strip() for entry in granted.split(",") if entry.strip())[:count]


def gpu_names() -> list[str]:
    """Return the names of the GPUs that torch can use, checked in a subprocess."""
    if not (shutil.which("nvidia-smi") or any(map(os.path.exists, _GPU_DRIVERS))):
        return []
    try:
        return list(probe(_LIST_GPUS))
    except ProbeError as error:
        raise UsageError(
            f"This machine has a GPU driver, but torch cannot use it: {error}. "
            "Install a torch build that matches the driver, or use --stream cpu."
        ) from None


class ProbeError(Exception):
    """Raised when the subprocess of `probe` fails or times out, with a one-line reason."""


def probe(code: str) -> Any:
    """Run Python code in a subprocess, and parse the last line that it prints as JSON."""
    command = [sys.executable, "-P", "-c", code]
    try:
        ran = subprocess.run(command, capture_output=True, errors="replace", timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        raise ProbeError(f"no answer in {_PROBE_SECONDS} s") from None
    if ran.returncode:
        said = ran.stderr.strip().splitlines() if ran.returncode > 0 else []
        raise ProbeError(said[-1] if said else f"it {describe_exit(ran.returncode)}")
    return json.loads(ran.stdout.splitlines()[-1])
