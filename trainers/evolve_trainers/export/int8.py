"""Static quantisation of an exported image classifier, by ONNX Runtime's tools."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evolve.core import NeuralSpace
from evolve.core.quantised import Comparison, Figures
from evolve.errors import UsageError
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.components import space_class
from evolve_trainers import data
from evolve_trainers.data.arrays import Rows, resized
from evolve_trainers.data.folds import shuffled
from evolve_trainers.export import onnx
from evolve_trainers.export.card import ModelCard
from evolve_trainers.export.timing import median_ms, onnx_pass

_CALIBRATED, _SCORED, _BATCH = 256, 2000, 16


def check_quantisable(run: Run, format: str) -> None:
    if format != "onnx":
        raise UsageError("--int8 is for ONNX. Give --out a name that ends in .onnx.")
    kind = space_class(run.settings.space) if run.data else None
    if not (kind and issubclass(kind, NeuralSpace) and kind.inputs == "images"):
        raise UsageError("--int8 is for image classifiers from the built-in trainer. Remove it.")


def quantise(path: Path, card: ModelCard, settings: Settings) -> Comparison:
    """Quantise the ONNX file at `path` to int8 in place, and compare it with the original.

    The new file's card records its own accuracy and latency.
    """
    dataset = data.load(settings)
    if dataset.info.fingerprint != card.data.fingerprint:
        raise UsageError(
            f"--int8 calibrates on the run's data, and {settings.dataset} has changed since. Put "
            "the original back."
        )
    fold = dataset.folds[0]
    calibration = list(_batches(dataset, _some(fold.train, _CALIBRATED)))
    model, valid = _quantised(path, calibration), _some(fold.valid, _SCORED)
    example = calibration[0][:1].expand(settings.latency.batch_size, -1, -1, -1)

    def figures(graph: bytes) -> Figures:
        session = onnx.Session(graph)
        guesses = torch.cat([session(batch).argmax(dim=1) for batch in _batches(dataset, valid)])
        del session  # its idle threads would spin during the timing
        accuracy = 100 * float(np.mean(guesses.numpy() == dataset.images.labels[valid]))
        return Figures(accuracy, median_ms(onnx_pass(graph, example, settings.latency)), len(graph))

    before, after = figures(path.read_bytes()), figures(model.SerializeToString())
    metrics = {name: value for name, value in card.metrics.items() if name in ("flops", "params")}
    metrics |= {"valid_acc": after.valid_acc, "latency_ms": after.latency_ms}
    described = card.model_copy(update={"metrics": metrics}).model_dump_json()
    onnx.need("onnx").helper.set_model_props(model, {onnx.CARD_KEY: described})
    path.write_bytes(model.SerializeToString())
    timing = settings.latency.model_copy(update={"runtime": "onnx"}).described()
    return Comparison(before, after, f"On {len(valid):,} validation images; {timing}.", len(valid))


def _some(rows: Rows, count: int) -> Rows:
    return np.sort(rows[shuffled(len(rows))[:count]])


def _batches(dataset: data.Dataset, rows: Rows) -> Iterator[Tensor]:
    """Yield these rows' images in batches, as the exported model takes them."""
    for start in range(0, len(rows), _BATCH):
        pixels = resized(
            np.asarray(dataset.images.pixels[rows[start : start + _BATCH]]), dataset.info
        )
        yield torch.tensor(pixels).permute(0, 3, 1, 2).contiguous() / dataset.info.full_scale


class _Reader:
    def __init__(self, batches: list[Tensor]) -> None:
        self._feeds = ({"inputs": batch.numpy()} for batch in batches)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


def _quantised(path: Path, calibration: list[Tensor]) -> Any:
    tools = onnx.need("onnxruntime.quantization")
    with tempfile.TemporaryDirectory() as folder, _quietly():
        quantised = Path(folder, "int8.onnx")
        tools.quantize_static(
            *(path, quantised, _Reader(calibration)),
            per_channel=True,
            activation_type=tools.QuantType.QUInt8,
        )
        return onnx.need("onnx").load(quantised)


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the advice that ONNX Runtime's tools log to the root logger."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
