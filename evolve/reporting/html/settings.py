"""Selects the settings that the report shows, without those that do not affect the run."""

from __future__ import annotations

from collections.abc import Iterator

from evolve.blobs import is_url
from evolve.presets import PRESETS
from evolve.reporting.html.values import flatten
from evolve.runs.run import Run
from evolve.settings import Settings
from evolve.settings.overrides import Overrides

_NETWORKS = ("dataset", "unlabeled", "data", "network", "pretrained", "models")
_OUR_TRAINER = (
    *("preset", "train", "max_weight", "max_latency", "confirm", "confirm_epochs", "deepspeed"),
    *("latency", "quantize", "tie_margin"),
)


def settings_that_apply(run: Run) -> dict[str, float | str]:
    """Return the settings that affect the run or that the user set, by dotted name."""
    settings = run.settings
    ignored = set(_ignored(settings, network=run.data is not None))
    preset = {"preset": settings.preset, **PRESETS[settings.preset].values}
    if settings.strategy == "pbt":
        preset["train.schedule"] = "constant"
    unasked = dict(flatten(Overrides().settings(preset).model_dump(mode="json")))
    swept = settings.sweep.declared()
    searched = {*settings.genes, *(parameter.gene.name for parameter in swept)}
    hidden = {"space", "trainer"} if settings.space == "sweep" else set()
    return {
        name: value
        for name, value in flatten(settings.model_dump(mode="json"))
        if name not in hidden
        and not (name in searched and name.startswith(("train.", "network.")))
        and not (name.partition(".")[0] in ignored and value == unasked.get(name))
    }


def _ignored(settings: Settings, network: bool) -> Iterator[str]:
    if not network:
        yield from _NETWORKS
    if not network or settings.trainer:
        yield from _OUR_TRAINER
    if settings.space == "sweep":
        yield from ("weight_init", "max_flops", "max_params")
    used = {
        "sweep": settings.sweep.parameters is not None,
        "retrain": settings.retrain.of is not None,
        "pretrained": settings.space not in ("micro", "macro", "own"),
        "evolution": settings.strategy not in ("random", "grid"),
        "deepspeed": settings.parallel == "deepspeed",
        "pipeline": settings.parallel == "pipeline",
        "ray": settings.executor == "ray",
        "slurm": settings.executor == "slurm",
        "bucket": is_url(settings.blobs),
    }
    yield from (section for section in used if not used[section])
