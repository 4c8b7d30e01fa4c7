"""The `evolve export` and `evolve predict` commands, which write a model and run it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evolve.cli import flags
from evolve.cli.output import say, show
from evolve.errors import UsageError
from evolve.files.formats import export_format, suffix_of
from evolve.plugins import EXPORT, PREDICT, load_reference

if TYPE_CHECKING:
    from evolve.core.quantised import Comparison


def export(
    run: flags.RunArgument,
    out: Annotated[Path, flags.flag("PATH", "A new folder, or for ONNX a new file.")],
    trial: Annotated[
        int | None, flags.flag("ID", "The trial to export. By default, the best.")
    ] = None,
    format: Annotated[
        str | None,
        flags.flag("FORMAT", "safetensors, onnx or python. By default, as --out suggests."),
    ] = None,
    build: Annotated[
        str | None, flags.flag("MODULE:ATTR", "Your build function, if the run cannot import it.")
    ] = None,
    int8: Annotated[
        bool | None,
        typer.Option(
            "--int8/--no-int8",
            help="Quantise an ONNX file. By default, only if the search had --quantize.",
            show_default=False,
        ),
    ] = None,
    inputs: Annotated[
        str | None,
        flags.flag("MODULE:ATTR", "A batch of real inputs, for your own model's --int8."),
    ] = None,
) -> None:
    """Write a trial's network, with its preprocessing and class names, to use elsewhere."""
    format = export_format(out, format)
    from evolve.runs.run import Run

    opened = Run(run)
    chosen = opened.trial(trial)
    if comparison := load_reference(EXPORT)(opened, chosen, format, out, build, int8, inputs):
        _show_figures(comparison)
        say(f"{comparison.method} {comparison.described()}")
        for warning in comparison.warnings():
            say(f"Warning: {warning}")
    say(f"Wrote trial {chosen.id} to {out}.")


def _show_figures(comparison: Comparison) -> None:
    from evolve.reporting.table import Column, render

    both = (comparison.before, comparison.after)
    columns = [
        Column("", ["fp32", "int8"], left=True),
        Column("latency_ms", [f"{figures.latency_ms:.3g}" for figures in both]),
        Column("size", [f"{figures.bytes / 1e6:.2f} MB" for figures in both]),
    ]
    if comparison.after.valid_acc is not None:
        columns.insert(1, Column("valid_acc", [f"{figures.valid_acc:.2f}" for figures in both]))
    show(render(columns))


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An exported model.")],
    inputs: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT", help="An image, a folder of them, a CSV or a .npz; or a file of texts."
        ),
    ],
    out: Annotated[
        Path | None, flags.flag("FILE.csv", "Where to write. By default, stdout.")
    ] = None,
    space: Annotated[
        str | None, flags.flag("MODULE:ATTR", "Your own space, if the model comes from one.")
    ] = None,
) -> None:
    """Run an exported model on inputs, and write a CSV of predicted labels and probabilities."""
    if out is not None and suffix_of(out) not in ("", ".csv", ".txt"):
        raise UsageError(
            f"--out {out} names a {out.suffix} file, but predictions are CSV. Use .csv."
        )
    count = load_reference(PREDICT)(model, inputs, out, space)
    if out is not None:
        say(f"Wrote {count} prediction(s) to {out}.")
