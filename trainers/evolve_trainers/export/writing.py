"""Export a trial's model as a folder, as Python source or as an ONNX file."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch

from evolve.core import NeuralSpace, Trial
from evolve.core.job import BlobError
from evolve.core.quantised import INT8, Comparison
from evolve.core.tensors import Function, load_function, users_fault
from evolve.errors import UsageError
from evolve.files.atomic import output_path, write_atomically
from evolve.plugins import resolve
from evolve.runs.run import Run
from evolve.settings.components import make_space
from evolve.sweeps.inheritance import COSTS, TRAINABLE
from evolve.sweeps.networks import load_build
from evolve.sweeps.space import runs_own_code
from evolve.version import __version__
from evolve_trainers.averaging import AVERAGE, exported_scores
from evolve_trainers.export import int8 as quantising
from evolve_trainers.export import onnx, readme
from evolve_trainers.export.card import CARD, WEIGHTS, ModelCard
from evolve_trainers.export.conversion import convert
from evolve_trainers.export.deployed import DeployedModule, deployed, made_up_arguments
from evolve_trainers.export.interface import Card, annotate, tokenizer_of
from evolve_trainers.export.model import assemble, rebuild
from evolve_trainers.export.python import python_files
from evolve_trainers.export.readme import README, TOKENIZER
from evolve_trainers.export.swept import SweptCard
from evolve_trainers.weights.files import pack, standalone


def export(
    run: Run,
    trial: Trial,
    format: str,
    out: Path,
    build: Function | str | None = None,
    int8: bool | None = None,
    inputs: Any = None,
) -> Comparison | None:
    """Export a trial's model to the folder or ONNX file `out`, which must not exist yet.

    It is written whole or not at all. An ONNX file is in int8 if `int8` says so, or by default if
    the search scored it so. The figures before and after quantisation are then returned.
    """
    is_swept, is_stored = runs_own_code(run.settings), INT8 in trial.details
    if int8 and format != "onnx":
        raise UsageError("--int8 is for ONNX. Give --out a name that ends in .onnx.")
    if inputs is not None and (not int8 or is_stored or not (is_swept or run.settings.build)):
        raise UsageError(
            "inputs calibrate the --int8 export of your own model, unless its search had "
            "--quantize. Remove them."
        )
    _check_free(out, format)
    if format == "onnx":
        onnx.need("onnxscript")
    if not is_swept and (run.data is None or run.settings.trainer is not None):
        raise UsageError(
            f"{run.location} was not trained by the built-in trainer, so evolve does not know its "
            "models. Its trials' files are listed by: evolve leaderboard --format json"
        )
    if build is not None and not is_swept and run.settings.build is None:
        raise UsageError(f"{run.location} did not search a build function. Remove build.")
    request = _Export(run, trial, format, out, build, is_stored if int8 is None else int8, inputs)
    return request.write_swept() if is_swept else request.write_trained()


@dataclass(frozen=True)
class _Export:
    """One export, whose arguments have been checked."""

    run: Run
    trial: Trial
    format: str
    out: Path
    build: Function | str | None
    int8: bool
    inputs: Any

    def write_trained(self) -> Comparison | None:
        """Export a model that the built-in trainer has trained."""
        settings, content = self.run.settings, self._weights()
        space = make_space(settings, self.run.data)
        assert isinstance(space, NeuralSpace)
        card, weights = self._card(space), safetensors.torch.load(content)
        if card.averaged:
            weights |= safetensors.torch.load(self._read(lambda get: get(AVERAGE)))
            content = pack(weights)
        source = space.source(card.genome) if self.format == "python" else None
        if self.format == "python" and source is None:
            raise UsageError(
                "--format python writes the networks of micro, macro and stages, and timm's "
                "models. For this one, use --format safetensors or onnx."
            )
        tokenizer = None
        if settings.build is None:
            classifier = assemble(type(space), card, weights)
            network, card.usage = classifier.network, readme.usage_of(card)
            tokenizer = tokenizer_of(card, network) if card.inputs == "text" else None
        elif self.format == "onnx" or self.build:  # weights alone need none of the user's code
            build = load_function("build", self.build or settings.build)
            network = rebuild(build, card.genome, weights)
        if self.format == "onnx":
            return self._write_onnx(card, *self._graph(space, network), tokenizer)
        files = {WEIGHTS: content, CARD: card.model_dump_json(indent=1).encode()}
        files |= {TOKENIZER: tokenizer.encode()} if tokenizer else {}
        self._write_folder(card, files if source is None else python_files(source, classifier))
        return None

    def write_swept(self) -> Comparison | None:
        """Export the model of a swept script or function that called `inherit`."""
        if self.format == "python":
            raise UsageError("This model's code is your own. Use --format safetensors or onnx.")
        card, weights = SweptCard.of(self.run, self.trial), safetensors.torch.load(self._weights())
        if self.format != "onnx":
            # Packed anew, since the blob's metadata holds rows of the user's data.
            described = card.model_dump_json(indent=1).encode()
            self._write_folder(card, {WEIGHTS: pack(weights), CARD: described})
            return None
        sweep, build = self.run.settings.sweep, self.build or self.run.settings.build
        if build is None or (sweep.example is None and self.inputs is None):
            raise UsageError(
                "ONNX needs the network, and this sweep was given no build= and example=. Use "
                "--format safetensors, load those weights into your model, and call "
                "torch.onnx.export. For --int8, give the export --build and --inputs."
            )
        module = card.rebuild(load_build(build, sweep), weights)
        if self.int8:
            return self._write_onnx(card, *self._quantised_on_inputs(module))
        assert sweep.example is not None
        model = DeployedModule(module, made_up_arguments(module, sweep.example)).eval()
        return self._write_onnx(card, convert(model), None)

    def _card(self, space: NeuralSpace) -> ModelCard:
        settings, trial = self.run.settings, self.trial
        metrics = {**trial.metrics, **exported_scores(trial, trial.details.get("folds", [{}]))}
        if INT8 in trial.details and not (self.int8 and self.format == "onnx"):
            metrics |= exported_scores(trial, trial.details[INT8]["float_scores"])
            del metrics["latency_ms"]
        return ModelCard(
            evolve=__version__,
            run=self.run.id,
            trial=trial.id,
            metrics=metrics,
            averaged=AVERAGE in trial.blobs,
            inputs=space.inputs,
            data=space.data,
            text_column=settings.data.text_column,
            space=settings.space,
            genome=trial.genome,
            network=settings.network,
            pretrained=settings.pretrained,
            blueprint=space.blueprint(trial.genome),
        )

    def _graph(self, space: NeuralSpace, network: Any) -> tuple[onnx.Graph, Comparison | None]:
        model = deployed(network, space.inputs, space.data)
        if self.inputs is not None:
            return self._quantised_on_inputs(network, model.input_names)
        graph = convert(model)
        if not self.int8:
            return graph, None
        if INT8 in self.trial.details:
            stored = onnx.need("onnx").load_from_string(self._read(lambda get: get(INT8)))
            return stored, quantising.compare_stored(self.run, self.trial, model, graph, stored)
        if model.is_classifier:
            # An average has learnt from every validation example, so the first fold's stands in.
            judged = (
                safetensors.torch.load(self._weights()) if AVERAGE in self.trial.blobs else None
            )
            return quantising.quantise_classifier(self.run, space, network, model, graph, judged)
        samples = quantising.samples_of_task(self.run, model)
        return quantising.quantise_module(self.run, model, graph, samples)

    def _quantised_on_inputs(
        self, module: Any, names: tuple[str, ...] = ()
    ) -> tuple[onnx.Graph, Comparison]:
        """Quantise on the user's inputs. A single input takes the name that `names` has for it."""
        if (inputs := self.inputs) is None:
            raise quantising.missing_inputs("A sweep stores none of your data")
        with users_fault("Running the model on inputs"):
            inputs = resolve("inputs", inputs, {}) if isinstance(inputs, str) else inputs
            model, samples = quantising.with_samples(
                module, inputs() if callable(inputs) else inputs
            )
        if len(names) == len(model.input_names) == 1:
            model.input_names = names
        return quantising.quantise_module(self.run, model, convert(model), samples)

    def _write_onnx(
        self,
        card: Card,
        graph: onnx.Graph,
        comparison: Comparison | None,
        tokenizer: str | None = None,
    ) -> Comparison | None:
        if comparison is not None and INT8 not in self.trial.details:  # those were of the float one
            card.metrics = {n: v for n, v in card.metrics.items() if n in (*COSTS, TRAINABLE)}
            card.metrics["latency_ms"] = comparison.after.latency_ms
            if comparison.after.valid_acc is not None:
                card.metrics["valid_acc"] = comparison.after.valid_acc
        text = readme.onnx_readme(graph, card, self.out, comparison)
        annotate(graph, card, text, tokenizer)
        files = {
            self.out: graph.SerializeToString(),
            readme.beside(self.out, README): text.encode(),
        }
        files |= {readme.beside(self.out, TOKENIZER): tokenizer.encode()} if tokenizer else {}
        with ExitStack() as written:  # the model appears last
            for path, content in files.items():
                written.enter_context(output_path(path)).write_bytes(content)
        return comparison and comparison.of_file(len(files[self.out]))

    def _write_folder(self, card: Card, files: Mapping[str, bytes]) -> None:
        text = readme.folder_readme(card, self.format, self.out)
        with output_path(self.out) as folder:
            folder.mkdir()
            for name, content in {**files, README: text.encode()}.items():
                write_atomically(folder / name, content)

    def _weights(self) -> bytes:
        trial = self.trial
        if trial.imported and trial.guide:  # any weights that it has are of another genome
            raise self._retrain(
                f"Trial {trial.id} only guides this run, and was trained as trial "
                f"{trial.imported.trial} of {trial.imported.run}"
            )
        if "weights" not in trial.blobs:
            why = f"it is {trial.state}"
            if trial.state == "complete":
                why = "they were deleted once it was neither on the front nor a donor"
            raise self._retrain(f"Trial {trial.id} has no weights, since {why}")
        return self._read(lambda get: standalone(get, "weights"))

    def _read(self, read: Callable[[Callable[[str], bytes]], bytes]) -> bytes:
        """Call `read` with a function that fetches the trial's blobs by name."""
        try:
            return read(lambda name: self.run.store.get(self.trial.blobs[name]))
        except BlobError as error:
            raise self._retrain(str(error)) from None

    def _retrain(self, reason: str) -> UsageError:
        command = f"evolve retrain {shlex.quote(self.run.location)} --trial {self.trial.id}"
        return UsageError(f"{reason}. Train it again with: {command}")


def _check_free(out: Path, format: str) -> None:
    """Refuse to overwrite anything but the companions of an ONNX export that has been removed."""
    taken = [out] * (out.exists() and (format == "onnx" or not out.is_dir() or any(out.iterdir())))
    if format == "onnx" and not taken:
        page, tokenizer = (readme.beside(out, name) for name in (README, TOKENIZER))
        if not (page.is_file() and page.read_bytes().startswith(readme.MARK.encode())):
            taken = [path for path in (page, tokenizer) if path.exists()]
    for path in taken:
        raise UsageError(f"{path} exists already. Remove it, or choose another --out.")
