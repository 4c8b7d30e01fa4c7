"""Write the README that comes with an exported model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from evolve.core import DataInfo
from evolve.core.quantised import Comparison
from evolve_trainers.export.card import ModelCard
from evolve_trainers.export.credit import credit
from evolve_trainers.export.interface import Card, Port, image_values, ports_of
from evolve_trainers.export.onnx import Graph
from evolve_trainers.export.quantiser import is_dynamic

README, TOKENIZER = "README.md", "tokenizer.json"
MARK = "<!-- Written by evolve export. A later export to the same name replaces this file. -->"

_SESSION = """\
session = onnxruntime.InferenceSession({file!r})
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])"""
_IMAGES = """\
import json

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

{session}

image = ImageOps.exif_transpose(Image.open("photo.jpg")).convert({mode!r})
image = {resized}
pixels = np.atleast_3d(np.asarray(image, np.float32)) / 255
(logits,) = session.run(["logits"], {{"inputs": pixels.transpose(2, 0, 1)[None]}})
print(classes[logits.argmax()])"""
_TEXTS = """\
import json

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

{session}

encoded = Tokenizer.from_file({tokenizer!r}).encode_batch([{text}])
inputs = {{
{fields}
}}
(logits,) = session.run(["logits"], inputs)
print(classes[logits.argmax()])"""
_TOKEN_FIELDS = {
    "input_ids": "ids",
    "attention_mask": "attention_mask",
    "token_type_ids": "type_ids",
}
_TENSORS = """\
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession({file!r})
inputs = {{  # put your own arrays here
{fields}
}}
for port, output in zip(session.get_outputs(), session.run(None, inputs)):
    print(port.name, output.shape)"""
_DYNAMIC = (
    "Some layers find their inputs' range as they run, over the whole batch. So an example's "
    "output varies a little with the rest of its batch."
)


def beside(model: Path, name: str) -> Path:
    """Name a file that accompanies an ONNX file, such as model.README.md for model.onnx."""
    return model.with_name(f"{model.name.removesuffix('.onnx')}.{name}")


def onnx_readme(graph: Graph, card: Card, path: Path, comparison: Comparison | None) -> str:
    """Describe an ONNX file's inputs and outputs, with an example that runs without evolve."""
    inputs, outputs = ports_of(graph, card)
    usage = [_table("Input", inputs), _table("Output", outputs)]
    if isinstance(card, ModelCard) and card.inputs != "tensors":
        usage.append("`classes` is a JSON list in the file's metadata.")
    usage.append(_code(_example(card, inputs, path)))
    if comparison is not None:
        usage += ["## int8", comparison.described(), *[_DYNAMIC] * is_dynamic(graph)]
    is_of_one_fold = comparison is not None and comparison.folds == 1
    return _document(card, usage, "the first one's" if is_of_one_fold else "theirs")


def folder_readme(card: Card, format: str, folder: Path) -> str:
    """Describe how to load an exported folder in PyTorch, and what to give the model."""
    name = folder.absolute().name
    if not isinstance(card, ModelCard) or card.inputs == "tensors":
        said = "It is your own module, with the inputs and outputs of its `forward`."
        code = f"import evolve\n\nmodel = evolve.load_model({name!r}, build=build)"
        return _document(card, [f"{said} Give the `build` function that made it.", _code(code)])
    loading = f"import torch\n\nimport evolve\n\nmodel = evolve.load_model({name!r})"
    classes = "model.classes"
    if format == "python":
        loading, classes = (
            "import torch\n\nfrom model import CLASSES, load\n\nmodel = load()",
            "CLASSES",
        )
    inputs = f"torch.rand(1, {', '.join(map(str, card.data.input_shape))})"
    if card.inputs == "text":
        inputs = f"model.network.encode([{_some_text(card.data)}])"
    code = f"{loading}\nlogits = model({inputs})\nprint({classes}[logits.argmax()])"
    output = f"The output has a logit for each class, in the order of `{classes}`."
    return _document(card, [usage_of(card), output, _code(code)])


def usage_of(card: ModelCard) -> str:
    """Say in one paragraph what an exported classifier takes in PyTorch."""
    if card.inputs == "text":
        return "The model takes what its `network.encode` makes of a list of texts."
    return f"The model takes a float32 tensor. {image_values(card.data)}"


def _document(card: Card, usage: Sequence[str], scored: str = "theirs") -> str:
    """Write the page. For a mean of the folds' networks, `scored` says whose the scores are."""
    metrics = ", ".join(f"`{name}` {value:.4g}" for name, value in card.metrics.items())
    whose = "Its metrics"
    if isinstance(card, ModelCard) and card.averaged:
        whose = (
            f"Its weights are the mean of {card.data.folds} networks, one for each fold. It has "
            f"learnt from their validation examples, so the scores are {scored}. The metrics"
        )
    elif isinstance(card, ModelCard) and card.data.folds > 1:
        whose = f"Its metrics, on the first of the run's {card.data.folds} folds,"
    parts = [MARK, f"# Trial {card.trial} of the run {card.run}"]
    parts += [
        f"Exported by evolve {card.evolve}. {whose} are {metrics}.",
        "## Use",
        *usage,
    ]
    if isinstance(card, ModelCard) and (origin := credit(card)):
        parts += ["## Origin and licence", *origin]
    return "\n\n".join(parts) + "\n"


def _table(title: str, ports: Sequence[Port]) -> str:
    rows = [
        f"| `{port.name}` | {port.dtype} | {' × '.join(map(str, port.shape))} | {port.meaning} |"
        for port in ports
    ]
    return "\n".join([f"| {title} | Type | Shape | Meaning |", "|---|---|---|---|", *rows])


def _code(code: str) -> str:
    return f"```python\n{code}\n```"


def _some_text(data: DataInfo) -> str:
    return '("The first text.", "The second text.")' if data.pairs else '"Your text here."'


def _example(card: Card, inputs: Sequence[Port], path: Path) -> str:
    session = _SESSION.format(file=path.name)
    if isinstance(card, ModelCard) and card.inputs == "text":
        lines = [
            f'    "{name}": np.array([text.{_TOKEN_FIELDS[name]} for text in encoded], np.int64),'
            for name, *_ in inputs
        ]
        tokenizer, text = beside(path, TOKENIZER).name, _some_text(card.data)
        fields = "\n".join(lines)
        return _TEXTS.format(session=session, tokenizer=tokenizer, text=text, fields=fields)
    if isinstance(card, ModelCard) and card.inputs == "images":
        data = card.data
        if data.values == "bytes" and data.channels in (1, 3):
            arguments = f"{data.width, data.height}, Image.Resampling.BILINEAR"
            start = "image.resize(" if data.resize == "stretch" else "ImageOps.fit(image, "
            mode = "RGB" if data.channels == 3 else "L"
            return _IMAGES.format(session=session, mode=mode, resized=f"{start}{arguments})")
    lines = [
        f"    {name!r}: np.ones({[n if isinstance(n, int) else 1 for n in shape]}, {dtype!r}),"
        for name, dtype, shape, _ in inputs
    ]
    return _TENSORS.format(file=path.name, fields="\n".join(lines))
