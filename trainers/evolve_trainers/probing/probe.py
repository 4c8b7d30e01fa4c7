"""Score a pretrained model without training, by fitting linear heads to its features."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from evolve.core import Context, Job, Outcome
from evolve.core.variants import HEAD_EXAMPLES
from evolve.errors import RunError
from evolve_trainers.averaging import AVERAGE, Weights, mean_of
from evolve_trainers.factory import TrainingFactory
from evolve_trainers.probing.passes import FEWEST_TAUGHT, Features, Passes, sample_of
from evolve_trainers.probing.ridge import fit_head
from evolve_trainers.tasks.classification import Classification
from evolve_trainers.weights import files

_PER_CLASS = 10
"""The fewest training examples per class that are read, however little time is left."""
_AMPLE_PER_CLASS = 50
"""With many classes, a head that will be fine-tuned is fitted to this many examples of each."""
_ENOUGH = 1000
"""A probe reads at least as many training as validation examples, up to this number.

With fewer, its score would mislead.
"""
_START_SCALE = 0.5
"""The factor that shrinks a fitted head before fine-tuning.

A head that is too confident from the first step would keep the features from learning.
"""


class HeadFitter:
    """Initialises the heads of one trial's folds by ridge regression, before fine-tuning.

    Folds whose networks have the same weights share one pass over the data.
    """

    def __init__(self) -> None:
        self._checksums: list[float] | None = None

    def fit(self, passes: Passes, seconds: float, pseudo: Mapping[str, Tensor] | None) -> None:
        """Fit the head to the fold's training rows, and to a teacher's `pseudo` labels, if any."""
        task, layers = passes.task, passes.model.heads()
        head = set(nn.ModuleList(layers).parameters())
        sums = [p.detach().sum() for p in passes.model.parameters() if p not in head]
        if (checksums := torch.stack(sums).tolist()) != self._checksums:
            trains = [task.bound(passes.model, fold).fold.train for fold in range(task.folds)]
            wanted = sample_of(np.unique(np.concatenate(trains)))
            wanted = np.concatenate([wanted, pseudo["rows"].numpy()]) if pseudo else wanted
            wanted = wanted[: max(HEAD_EXAMPLES, _AMPLE_PER_CLASS * passes.classes)]
            self._rows, features = passes.features(wanted, _PER_CLASS * passes.classes, seconds)
            self._checksums, self._features = checksums, [features[layer] for layer in layers]
        targets, train = torch.zeros(task.size, passes.classes), torch.from_numpy(task.fold.train)
        targets[train] = functional.one_hot(task.labels[train], passes.classes).float()
        if pseudo:
            targets[pseudo["rows"]] = pseudo["logits"].softmax(dim=1)
        known = targets[self._rows].any(dim=1)  # which leaves out this fold's validation rows
        for layer, read in zip(layers, self._features, strict=True):
            fitted = fit_head(read[known], targets[self._rows[known]], passes.classes)
            _load(layer, *(_START_SCALE * tensor for tensor in fitted))


def probe(
    factory: TrainingFactory,
    job: Job,
    context: Context,
    rescore: Callable[..., Outcome] | None = None,
) -> Outcome:
    """Run a trial of no epochs, which scores a pretrained model by linear heads at each depth.

    It stores the first fold's weights, the mean of the folds' heads and, if the job is a teacher,
    each fold's logits. `rescore` may change the outcome, given it, the weights with that mean, and
    each fold's heads.
    """
    model = factory.network(job.genome, job.seed)
    passes = Passes(factory, model, factory.recipe(job.genome), context)
    if not (layers := passes.model.heads()):
        raise RunError("this model's head is no linear layer, so it cannot be probed")
    tasks = [passes.task.bound(model, fold) for fold in range(passes.task.folds)]
    validating = np.concatenate([task.fold.valid for task in tasks])
    others = passes.training_rows()
    wanted = np.concatenate([validating, others[~np.isin(others, validating)]])
    cuts = passes.model.cuts()
    needed = len(validating) + max(_PER_CLASS * passes.classes, min(len(validating), _ENOUGH))
    seconds = context.seconds_left / (2 if job.pseudo_labels else 1)
    rows, features = passes.features(wanted, needed, seconds, cuts)
    if context.should_stop:
        return Outcome(epochs=0, inherited=0)
    details = (
        factory.device.facts()
        | passes.task.facts(model)
        | {
            "precision": passes.precision,
            "examples": len(rows),
            "pass_seconds": round(passes.steady_seconds, 3),
        }
    )
    folds = [_Fold(task, rows, features, passes.classes) for task in tasks]
    details["probes"] = {
        str(depth): round(statistics.fmean(f.score([block])["valid_acc"] for f in folds), 3)
        for depth, block in cuts.items()
    }
    scores = [fold.score(layers) for fold in folds]
    if len(scores) > 1:
        details["folds"] = scores
    weights = _store_weights(model, layers, folds, context)
    for number, fold in enumerate(folds if job.teaches else ()):
        teaching = {"rows": rows[fold.train], "logits": fold.logits(layers, fold.train)}
        context.save_blob(files.blob_name("logits", number), files.pack(teaching), files.SUFFIX)
    if job.pseudo_labels:
        # One pass serves all the folds, each of whose heads has seen none of its validation rows.
        rows, features = passes.features(passes.task.unlabeled, FEWEST_TAUGHT, context.seconds_left)
        details["pseudo_labeled"] = len(rows)
        for number, fold in enumerate(folds):
            name = files.blob_name(factory.space.data.pseudo_labels_blob, number)
            teaching = {"rows": rows, "logits": fold.logits_from(layers, features)}
            context.save_blob(name, files.pack(teaching), files.SUFFIX)
    metrics = {name: statistics.fmean(score[name] for score in scores) for name in scores[0]}
    outcome = Outcome(metrics, epochs=0, inherited=0, details=details)
    heads = [[fold.heads[layer] for layer in layers] for fold in folds]
    return rescore(outcome, weights, heads) if rescore else outcome


def _store_weights(
    model: nn.Module, layers: Sequence[nn.Linear], folds: Sequence[_Fold], context: Context
) -> Weights:
    """Store the first fold's weights and the mean of the folds' heads, and return the two merged.

    The heads are linear, so their mean gives the mean of their logits, and needs no check.
    """
    names, heads = {tensor: name for name, tensor in model.named_parameters()}, []
    for fold in folds:
        for layer in layers:
            _load(layer, *fold.heads[layer])
        heads.append({names[p]: files.on_host(p) for layer in layers for p in layer.parameters()})
    weights = {name: files.on_host(t) for name, t in model.state_dict().items()} | heads[0]
    context.save_blob("weights", files.pack(weights), files.SUFFIX)
    if mean := mean_of(heads):
        context.save_blob(AVERAGE, files.pack(mean), files.SUFFIX)
    return weights | mean


class _Fold:
    """Fits linear heads on one fold's training rows, and scores them on its validation rows."""

    def __init__(
        self, task: Classification, rows: Tensor, features: Features, classes: int
    ) -> None:
        self._task, self._rows, self._features = task, rows, features
        self.train = ~torch.isin(rows, torch.from_numpy(task.fold.valid))
        labels = task.labels[rows[self.train]]
        self.heads = {
            module: fit_head(read[self.train], labels, classes) for module, read in features.items()
        }

    def logits(self, modules: Sequence[nn.Module], chosen: Tensor) -> Tensor:
        """Compute the `chosen` rows' logits, averaged over the heads fitted to `modules`."""
        return self.logits_from(modules, {m: self._features[m][chosen] for m in modules})

    def logits_from(self, modules: Sequence[nn.Module], features: Features) -> Tensor:
        """Compute the logits of any examples from their features, averaged in the same way."""
        return torch.stack([self.heads[m](features[m]) for m in modules]).mean(dim=0)

    def score(self, modules: Sequence[nn.Module]) -> dict[str, float]:
        scores = self._task.score_logits(self.logits(modules, ~self.train), self._rows[~self.train])
        fitted = self._task.score_logits(self.logits(modules, self.train), self._rows[self.train])
        return scores | {"train_loss": fitted["valid_loss"]}


@torch.no_grad()
def _load(layer: nn.Linear | nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
    assert layer.bias is not None
    layer.weight.copy_(weight.reshape(layer.weight.shape))
    layer.bias.copy_(bias)
