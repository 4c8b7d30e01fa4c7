"""Infers an output's format from its file name."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from evolve.errors import UsageError, unknown

_EXPORTS = ("safetensors", "onnx", "python")


def suffix_of(path: Path) -> str:
    """Return a path's lower-case suffix, or "" for a false one as in `model.v2` or `lr0.05`."""
    return "" if re.fullmatch(r"\.(v\d+|\d.*)", path.suffix) else path.suffix.lower()


def export_format(out: Path, asked: str | None) -> str:
    """Return the export format, as `asked` or inferred from `out`. Refuse a mismatch."""
    suffix = suffix_of(out)
    format = asked or ("onnx" if suffix == ".onnx" else "safetensors")
    if format not in _EXPORTS:
        raise unknown("format", format, _EXPORTS)
    if suffix and (suffix, format) != (".onnx", "onnx") and not out.is_dir():
        written = "an ONNX file" if format == "onnx" else "a folder, of weights and a description"
        folder, file = (shlex.quote(str(out.with_suffix(end))) for end in ("", ".onnx"))
        raise UsageError(
            f"--out {out} names a {suffix} file, but the format {format} is {written}. Give --out "
            f"{folder} for a folder that evolve.load_model reads, or with --format python for one "
            f"that holds model.py, or --out {file} for ONNX."
        )
    return format
