"""The settings of a new run that the user has not given."""

from __future__ import annotations

from typing import Any

from evolve.core.space import NeuralSpace, Space
from evolve.errors import UsageError
from evolve.executors import Hardware
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.settings.presets import PRESETS
from evolve.strategies import Strategy


def defaults(
    given: Overrides,
    draft: Settings,
    hardware: Hardware,
    kind: type[Space],
    strategy: type[Strategy],
) -> dict[str, Any]:
    """The data set that suits the hardware, the preset, and what suits the space and strategy."""
    images = issubclass(kind, NeuralSpace) and kind.inputs == "images"
    small = images and not draft.dataset and not hardware.accelerated
    preset = draft.preset if "preset" in given.values else "quick" if small else "standard"
    chosen: dict[str, Any] = {"preset": preset}
    if images:
        chosen["dataset"] = "cifar10" if hardware.accelerated else "digits"
    chosen |= PRESETS[preset] | dict(kind.defaults) | dict(strategy.defaults)
    for name in sorted(kind.unused):
        chosen.pop(name, None)
        if name in given.values and not draft.retrain.sources:  # which is given every setting
            with given.about(name):
                raise UsageError(f"{name} does nothing in the space {draft.space}. Remove it.")
    for name in sorted(strategy.unused):
        if {name, f"genes.{name}"} & given.values.keys():
            raise UsageError(f"The strategy {draft.strategy} decides {name} itself. Remove one.")
    if draft.time is not None:
        chosen["trials"] = None  # whoever gives only a time means to use it
    fixed = _from_deepspeed(given, draft)
    for gene in [name for name in chosen if name.startswith("genes.")]:
        if draft.genome is not None or gene.removeprefix("genes.") in given.values | fixed:
            del chosen[gene]
    return chosen | fixed


def _from_deepspeed(given: Overrides, draft: Settings) -> dict[str, Any]:
    if draft.parallel != "deepspeed":
        return {}
    fixed = draft.deepspeed.recipe(draft.ranks)
    for name, value in fixed.items():
        differs = (
            name in given.values and getattr(draft.train, name.removeprefix("train.")) != value
        )
        if differs or name in draft.genes:
            raise UsageError(
                f"deepspeed.config fixes {name} at {value!r}, and the settings give it too. "
                'Write "auto" in the DeepSpeed config, or remove the setting.'
            )
    return fixed
