"""Laying a user's values over a preset, while remembering where each value came from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evolve.core.space import NeuralSpace, Space
from evolve.errors import UsageError
from evolve.presets.table import CHOICES, PRESETS, SWEEP
from evolve.settings import Settings
from evolve.settings.components import space_class, strategy_class
from evolve.settings.overrides import Overrides

Layer = tuple[str, Mapping[str, Any]]
"""The name of a source of values, and those values by dotted name."""
_FACTS = {
    "time": "time",
    "train.epochs": "epochs",
    "genes.train.epochs": "epochs",
    "dataset": "dataset",
    "parallel": "parallel",
    "max_latency": "latency limit",
    "latency": "latency",
    "quantize": "latency",
}
"""The settings and sections that the table of choices looks at, and the fact that each gives."""


@dataclass(frozen=True)
class Resolved:
    """A run's settings, with the origin of each that is not at its default."""

    settings: Settings
    origins: Mapping[str, str]

    def explained(self, error: UsageError) -> UsageError:
        """Add to an error where the settings that it names came from, unless the user gave them."""
        words = {word.rstrip(".,") for word in str(error).replace("=", " ").split()}
        notes = [
            f"{name} comes from {origin}, and --set {name}=VALUE overrides it."
            for name, origin in self.origins.items()
            if origin.startswith(("the preset", "the run")) and name in words
            if name not in ("space", "strategy", "preset", "time", "trials", "dataset", "models")
        ]
        return type(error)(" ".join([str(error), *notes]))


def choose_preset(values: Mapping[str, Any], kind: type[Space], accelerated: bool) -> str:
    """Look up the preset for a search that names none. `kind` is the class of its space."""
    given = [name for name, value in values.items() if value is not None]
    facts = {_FACTS.get(name) or _FACTS.get(name.partition(".")[0], "") for name in given}
    facts |= {"images"} if _has_images(kind) else set()
    facts |= {"accelerator"} if accelerated else set()
    space, strategy = values.get("space"), values.get("strategy")
    return next(choice.preset for choice in CHOICES if choice.matches(space, strategy, facts))


def resolve(given: Overrides, accelerated: bool, objects: Mapping[str, Any] = {}) -> Resolved:
    """Work out a new run's settings. `objects` has the space and strategy that came as classes."""
    asked, values = given.carried | given.values, dict[str, Any]()
    draft = given.settings(given.carried)
    kind = space_class(draft.space, objects.get("space"))
    name = draft.preset if "preset" in asked else choose_preset(asked, kind, accelerated)
    origins = {"preset": "the table of presets"}
    # A retraining is given every setting, and none of a search's defaults is meant for it.
    layers = () if draft.retrain.sources else _defaults(given, name, accelerated, objects)
    for origin, layer in layers:
        values |= layer
        origins |= dict.fromkeys(layer, origin)
    deepspeed = _from_deepspeed(given, draft)
    for gene in [name for name in values if name.startswith("genes.")]:
        # A value fixes what would have been searched. These three bring all their genes along.
        complete = draft.genome is not None or given.carried or draft.sweep.parameters
        if complete or gene.removeprefix("genes.") in asked | deepspeed:
            del values[gene]
    for origin, layer in ("the run of --from", given.carried), ("deepspeed.config", deepspeed):
        values |= layer
        origins |= dict.fromkeys(layer, origin)
    if adapts := values.get("deadline.adapts"):  # the scheduler leaves a given setting as it is
        fixed = {name.removeprefix("genes.") for name in given.values | deepspeed}
        values["deadline.adapts"] = [name for name in adapts if f"train.{name}" not in fixed]
    origins |= {name: given.origins.get(name, "").rstrip(": ") or "given" for name in given.values}
    return Resolved(given.settings({"preset": name} | values), origins)


def _defaults(
    given: Overrides, name: str, accelerated: bool, objects: Mapping[str, Any]
) -> Iterator[Layer]:
    """Give the layers below the user's values, from the weakest to the strongest."""
    preset = PRESETS[name].values
    parts = {part: preset[part] for part in ("space", "strategy") if part in preset}
    draft = given.settings(parts | given.carried)
    kind = space_class(draft.space, objects.get("space"))
    with given.about("strategy"):
        strategy = strategy_class(objects.get("strategy") or draft.strategy)
    for unused in sorted(kind.unused & given.values.keys()):
        with given.about(unused):
            raise UsageError(
                f"{unused} does nothing in the space {draft.space}. Remove it, or choose another "
                "--space."
            )
    for decided in sorted(strategy.unused):
        if {decided, f"genes.{decided}"} & given.values.keys():
            raise UsageError(f"The strategy {draft.strategy} decides {decided} itself. Remove one.")
    if given.values.get("deadline.adapts") and draft.strategy != "timed":
        raise UsageError(
            f"The strategy {draft.strategy} trains every trial alike. Remove deadline.adapts, or "
            "choose --strategy timed."
        )

    layers: list[Layer] = [
        (f"the preset {name}", preset),
        (f"the space {draft.space}", kind.defaults),
        (f"the strategy {draft.strategy}", strategy.defaults),
    ]
    if preset.get("space") == draft.space:  # a preset for one space knows better than the space
        layers.append(layers.pop(0))
    if _has_images(kind):
        yield "this machine", {"dataset": "cifar10" if accelerated else "digits"}
    for origin, layer in layers:
        yield origin, {name: value for name, value in layer.items() if name not in kind.unused}
    if draft.time is not None:  # whoever gives a time and no number of trials means to use it all
        yield "--time", {"trials": None}
    if draft.sweep.parameters:
        yield "the defaults of a sweep", SWEEP
        if draft.space != "sweep" and draft.trainer is None:
            yield "the defaults of a sweep", {"objectives": ["valid_acc"]}


def _has_images(kind: type[Space]) -> bool:
    return issubclass(kind, NeuralSpace) and kind.inputs == "images"


def _from_deepspeed(given: Overrides, draft: Settings) -> dict[str, Any]:
    """Give the recipe's values that a DeepSpeed config fixes, if there is one."""
    if draft.parallel != "deepspeed":
        return {}
    fixed = draft.deepspeed.recipe(draft.ranks)
    for name, value in fixed.items():
        differs = getattr(draft.train, name.removeprefix("train.")) != value
        if (name in given.values and differs) or name in draft.genes:
            raise UsageError(
                f"deepspeed.config fixes {name} at {value!r}, and the settings give it too. "
                'Write "auto" in the DeepSpeed config, or remove the setting.'
            )
    return fixed
