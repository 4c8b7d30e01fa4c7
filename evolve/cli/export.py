"""`evolve export` and `evolve predict`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import check_format, say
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
    from evolve.record.run import Run

    opened = Run(run)
    chosen = opened.trial(trial)
    load_reference(EXPORT)(opened, chosen, format, out)
    say(f"Wrote trial {chosen.id} to {out}.")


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
    count = load_reference(PREDICT)(model, inputs, out, space)
    if out is not None:
        say(f"Wrote {count} prediction(s) to {out}.")
