"""Export a trial's model as a folder, as Python source or as an ONNX file."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from evolve.core import NeuralSpace, Trial
from evolve.core.job import BlobError
from evolve.core.quantised import Comparison
from evolve.core.tensors import Function, load_function
from evolve.errors import UsageError
from evolve.files.atomic import output_path, write_atomically
from evolve.runs.run import Run
from evolve.settings.components import make_space
from evolve.sweeps.space import runs_own_code
from evolve.version import __version__
from evolve_trainers.export import onnx, swept
from evolve_trainers.export.card import CARD, WEIGHTS, ModelCard
from evolve_trainers.export.int8 import check_quantisable, quantise
from evolve_trainers.export.model import assemble, rebuild
from evolve_trainers.export.python import python_files
from evolve_trainers.weights.files import pack, standalone


def export(
    run: Run,
    trial: Trial,
    format: str,
    out: Path,
    build: Function | str | None = None,
    int8: bool = False,
) -> Comparison | None:
    """Export a trial's model to the folder or ONNX file `out`, which must not exist yet.

    It is written whole or not at all. With `int8`, return the figures before and after.
    """
    if int8:
        check_quantisable(run, format)
    if out.exists() and (format == "onnx" or not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists already. Remove it, or choose another --out.")
    if format == "onnx":
        onnx.need("onnxscript")
    if runs_own_code(run.settings):
        _export_swept(run, trial, format, out, build)
        return None
    if run.data is None or run.settings.trainer is not None:
        raise UsageError(
            f"{run.location} was not trained by the built-in trainer, so evolve does not know its "
            "models. Its trials' files are listed by: evolve leaderboard --format json"
        )
    if build is not None and run.settings.build is None:
        raise UsageError(f"{run.location} did not search a build function. Remove build.")
    content = _weights(run, trial)
    space = make_space(run.settings, run.data)
    assert isinstance(space, NeuralSpace)
    card = ModelCard(
        evolve=__version__,
        run=run.id,
        trial=trial.id,
        # The weights are the first fold's.
        metrics={**trial.metrics, **trial.details.get("folds", [{}])[0]},
        inputs=space.inputs,
        data=run.data,
        text_column=run.settings.data.text_column,
        space=run.settings.space,
        genome=trial.genome,
        network=run.settings.network,
        pretrained=run.settings.pretrained,
        blueprint=space.blueprint(trial.genome),
    )
    weights = safetensors.torch.load(content)
    files = {WEIGHTS: content, CARD: card.model_dump_json(indent=1).encode()}
    if format == "python":
        if (source := space.source(trial.genome)) is None:
            raise UsageError(
                "--format python writes the networks of micro, macro and stages, and timm's "
                "models. For this one, use --format safetensors or onnx."
            )
        files = python_files(source, assemble(type(space), card, weights))
    elif run.settings.build is None:
        model: nn.Module = assemble(type(space), card, weights)
    elif format == "onnx" or build:  # weights alone need none of the user's code
        model = rebuild(load_function("build", build or run.settings.build), card, weights)
    with output_path(out) as temporary:
        if format == "onnx":
            onnx.write_onnx(model, card, temporary)
        else:
            _write_folder(temporary, files)
        return quantise(temporary, card, run.settings) if int8 else None


def _export_swept(run: Run, trial: Trial, format: str, out: Path, build: Any) -> None:
    if format == "python":
        raise UsageError("This model's code is your own. Use --format safetensors or onnx.")
    card, weights = swept.SweptCard.of(run, trial), safetensors.torch.load(_weights(run, trial))
    with output_path(out) as temporary:
        if format == "onnx":
            swept.write_onnx(run, card, weights, build, temporary)
        else:
            described = card.model_dump_json(indent=1).encode()
            # Packed anew, since the blob's metadata holds rows of the user's data.
            _write_folder(temporary, {WEIGHTS: pack(weights), CARD: described})


def _write_folder(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir()
    for name, content in files.items():
        write_atomically(folder / name, content)


def _weights(run: Run, trial: Trial) -> bytes:
    retrain = f"Train it again with: evolve retrain {shlex.quote(run.location)} --trial {trial.id}"
    if trial.imported and trial.guide:  # any weights that it has are of another genome
        raise UsageError(
            f"Trial {trial.id} only guides this run, and was trained as trial "
            f"{trial.imported.trial} of {trial.imported.run}. {retrain}"
        )
    if "weights" not in trial.blobs:
        why = f"it is {trial.state}"
        if trial.state == "complete":
            why = "they were deleted once it was neither on the front nor a donor"
        raise UsageError(f"Trial {trial.id} has no weights, since {why}. {retrain}")
    try:
        return standalone(lambda name: run.store.get(trial.blobs[name]), "weights")
    except BlobError as error:
        raise UsageError(f"{error}. {retrain}") from None
