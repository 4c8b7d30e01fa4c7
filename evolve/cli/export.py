"""`evolve export` and `evolve predict`."""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say
from evolve.errors import UsageError
from evolve.plugins import EXPORT, PREDICT, load_reference


def export(
    run: flags.RunArgument,
    out: Annotated[Path, flags.flag("PATH", "A new folder, or for ONNX a new file.")],
    trial: Annotated[int | None, flags.flag("ID", "By default, the best.")] = None,
    format: Annotated[
        str | None, flags.flag("FORMAT", "safetensors or onnx. By default, as --out suggests.")
    ] = None,
) -> None:
    """Write a trial's network, with its preprocessing and class names, to use elsewhere."""
    format = format or ("onnx" if out.suffix.lower() == ".onnx" else "safetensors")
    check_format(format, "safetensors", "onnx")
    _check_suffix(out, format)
    from evolve.runs.run import Run

    opened = Run(run)
    chosen = opened.trial(trial)
    load_reference(EXPORT)(opened, chosen, format, out)
    say(f"Wrote trial {chosen.id} to {out}.")


def _suffix(path: Path) -> str:
    """What tells a file's type. The ends of `model.v2` and `lr0.05` do not."""
    return "" if re.fullmatch(r"\.(v\d+|\d.*)", path.suffix) else path.suffix.lower()


def _check_suffix(out: Path, format: str) -> None:
    suffix = _suffix(out)
    if suffix and (suffix, format) != (".onnx", "onnx") and not out.is_dir():
        written = "an ONNX file" if format == "onnx" else "a folder, of weights and a description"
        folder, file = (shlex.quote(str(out.with_suffix(end))) for end in ("", ".onnx"))
        raise UsageError(
            f"--out {out} names a {suffix} file, but the format {format} is {written}. Give --out "
            f"{folder} for a folder that evolve.load_model reads, or --out {file} for ONNX."
        )


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What evolve export wrote.")],
    inputs: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="An image, a folder of them, a CSV or a .npz; or a file of texts."
        ),
    ],
    out: Annotated[Path | None, flags.flag("FILE.csv", "By default, standard output.")] = None,
    space: Annotated[
        str | None, flags.flag("MODULE:ATTR", "Your own space, if the model comes from one.")
    ] = None,
) -> None:
    """Write a CSV of each input's label and the probability of each class."""
    if out is not None and _suffix(out) not in ("", ".csv", ".txt"):
        raise UsageError(
            f"--out {out} names a {out.suffix} file, but predictions are CSV. Use .csv."
        )
    count = load_reference(PREDICT)(model, inputs, out, space)
    if out is not None:
        say(f"Wrote {count} prediction(s) to {out}.")
