"""Run an exported model on images or texts, and write its predictions."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evolve.errors import UsageError
from evolve.files.atomic import output_path
from evolve.files.printing import write_csv
from evolve.settings.data import DataSettings
from evolve_trainers.data import read_inputs
from evolve_trainers.export.card import ModelCard
from evolve_trainers.export.interface import TOKENIZER_KEY
from evolve_trainers.export.model import load_model
from evolve_trainers.export.onnx import Session, read_onnx
from evolve_trainers.text.files import read_texts

Batches = Iterator[tuple[Sequence[str], Any]]
"""The examples' names, and either a tensor of their images or a list of their texts."""
_TEXTS_AT_ONCE = 256


def predict(model: Path, inputs: Path, out: Path | None, space: str | None = None) -> int:
    """Write the model's prediction for each image or text as CSV, and return their number.

    Inputs that cannot be read are named in a UsageError, after all the others have been written.
    """
    if out is not None and out.resolve() in (inputs.resolve(), model.resolve()):
        raise UsageError(f"--out {out} would overwrite what is being read. Choose another.")
    if not model.exists():
        raise UsageError(f"There is no file or folder at {model}. Give what `evolve export` wrote.")
    if model.is_file() and model.suffix.lower() not in (".json", ".safetensors"):
        card, session = read_onnx(model)
        if card.inputs == "tensors":
            raise UsageError("This model takes your own tensors, not files. Use onnxruntime.")
        if card.inputs == "text" and TOKENIZER_KEY not in session.metadata:
            raise UsageError(f"{model} has no tokenizer. Export the model again.")
        run = _onnx_runner(session)
    else:
        loaded = load_model(model, space)
        card, run = loaded.card, partial(_run_torch, loaded)
    batches = _texts(inputs, card) if card.inputs == "text" else _images(inputs, card)
    rows, fault = _rows(batches, run, card.data.classes)
    if fault is not None and not rows:
        raise fault
    header = ["text" if card.inputs == "text" else "file", "label", "probability"]
    _write([*header, *(f"p({name})" for name in card.data.classes)], rows, out)
    if fault is not None:
        raise UsageError(f"{fault}\nThe other {len(rows)} predictions have been written.")
    return len(rows)


def _images(path: Path, card: ModelCard) -> Batches:
    for names, pixels in read_inputs(path, card.data):
        yield names, torch.tensor(pixels).permute(0, 3, 1, 2) / card.data.full_scale


def _texts(path: Path, card: ModelCard) -> Batches:
    texts = read_texts(path, DataSettings(text_column=card.text_column))
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        some = texts[start : start + _TEXTS_AT_ONCE]
        yield [t if isinstance(t, str) else " | ".join(t) for t in some], some


def _run_torch(model: Any, examples: Any) -> Tensor:
    inputs = examples if isinstance(examples, Tensor) else model.network.encode(examples)
    return torch.cat([model(part) for part in inputs.split(32)])


def _onnx_runner(session: Session) -> Callable[[Any], Tensor]:
    """Run each example by itself, since in int8 its output may depend on the rest of a batch."""
    if (saved := session.metadata.get(TOKENIZER_KEY)) is None:
        return lambda images: torch.cat([session(image) for image in images.split(1)])
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(saved)
    tokenizer.no_padding()

    def run(text: Any) -> Tensor:
        # An empty text still needs something to attend to.
        fields = [text.ids or [0], text.attention_mask or [1], text.type_ids or [0]]
        return session(*torch.tensor(fields)[: len(session.input_names), None])

    return lambda texts: torch.cat([*map(run, tokenizer.encode_batch(texts))])


@torch.no_grad()
def _rows(
    batches: Batches, run: Callable[[Any], Tensor], classes: Sequence[str]
) -> tuple[list[list[Any]], UsageError | None]:
    rows: list[list[Any]] = []
    try:
        for names, inputs in batches:
            logits = run(inputs)
            for name, shares in zip(names, logits.double().softmax(dim=1).tolist(), strict=True):
                label = classes[shares.index(max(shares))]
                rows.append([name, label, *(round(share, 6) for share in (max(shares), *shares))])
    except UsageError as fault:
        return rows, fault
    return rows, None


def _write(header: list[str], rows: list[list[Any]], out: Path | None) -> None:
    if out is None:
        return write_csv(header, rows, sys.stdout)
    with (
        output_path(out) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        return write_csv(header, rows, file)
