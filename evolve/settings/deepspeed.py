"""The DeepSpeed settings, and the `train` settings that a user's DeepSpeed config implies."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from evolve.core.section import Section
from evolve.errors import UsageError, unknown
from evolve.files.yaml import read_yaml

_OPTIMIZERS = {"adam": "adamw", "adamw": "adamw", "sgd": "sgd"}
_SCHEDULES = {"WarmupLR": "constant", "WarmupDecayLR": "linear", "WarmupCosineLR": "cosine"}
_FORMS: dict[type, str] = {dict: "an object", list: "a list", str: "a name", bool: "true or false"}

T = TypeVar("T")


def without_auto(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a DeepSpeed config without its "auto" entries, at any depth."""
    return {
        key: without_auto(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if value != "auto"
    }


def _read(given: Any) -> Any:
    # The content is kept and not the path, so that it reaches other machines and later resumes.
    return read_yaml(Path(given)).content if isinstance(given, str) else given


def _typed(config: Mapping[str, Any], key: str, kind: type[T]) -> T:
    """Return the value at a dotted key, or an empty `kind` if absent. Refuse another type."""
    above, _, name = key.rpartition(".")
    value = (_typed(config, above, dict) if above else config).get(name)
    if not isinstance(value, kind | None):
        raise UsageError(
            f'In deepspeed.config, {key} cannot be {value!r:.80}. Write {_FORMS[kind]}, or "auto".'
        )
    return kind() if value is None else value


class DeepSpeedSettings(Section):
    """The `deepspeed` section. Values in `config` override `stage` and `offload`."""

    stage: int = Field(2, ge=1, le=3)
    """The ZeRO stage: 1 shards the optimiser's state, 2 also gradients, and 3 also parameters."""
    offload: bool = False
    """Keep the optimiser's state in host memory, to save GPU memory."""
    config: Annotated[dict[str, Any] | None, BeforeValidator(_read)] = None
    """The path of your own DeepSpeed JSON config. Its content is stored with the run."""

    def recipe(self, ranks: int) -> dict[str, Any]:
        """Return the `train.*` settings that the DeepSpeed `config` fixes, by dotted name."""
        config = without_auto(self.config or {})
        _typed(config, "zero_optimization", dict)
        optimizer, scheduler = (
            _typed(config, f"{n}.type", str) for n in ("optimizer", "scheduler")
        )
        params = _typed(config, "optimizer.params", dict)
        betas = _typed(config, "optimizer.params.betas", list) or [None]
        accumulate = config.get("gradient_accumulation_steps")
        per_pass = config.get("train_micro_batch_size_per_gpu")
        enabled = [name for name in ("fp16", "bf16") if _typed(config, f"{name}.enabled", bool)]
        if betas[1:] not in ([], [0.999]):
            raise UsageError(
                f"deepspeed.config sets the optimizer's betas to {betas}, but evolve's second is "
                'always 0.999. Write that, or "auto" for the pair.'
            )
        for name in ("eps", "nesterov"):
            if params.get(name) not in (None, False, 1e-8):
                raise UsageError(
                    f"deepspeed.config sets the optimizer's {name}, which evolve's recipe lacks. "
                    'Write "auto" for it.'
                )
        if fixed := [
            name for name, value in _typed(config, "scheduler.params", dict).items() if value
        ]:
            raise UsageError(
                f"deepspeed.config fixes the scheduler's {fixed[0]}, but each trial needs a "
                'schedule of its own. Write "auto" for it, and set train.lr and train.warmup.'
            )
        recipe = {
            "optimizer": _translated("optimizer", optimizer.lower(), _OPTIMIZERS),
            "schedule": _translated("scheduler", scheduler, _SCHEDULES),
            "lr": params.get("lr"),
            "weight_decay": params.get("weight_decay"),
            "momentum": params.get("momentum", betas[0]),
            "grad_clip": config.get("gradient_clipping"),
            "accumulate": accumulate,
            "batch_size": config.get("train_batch_size")
            or (per_pass and per_pass * ranks * (accumulate or 1)),
            "precision": enabled[0] if enabled else None,
        }
        return {f"train.{name}": value for name, value in recipe.items() if value is not None}


def _translated(what: str, name: str, known: Mapping[str, str]) -> str | None:
    if name and name not in known:
        raise unknown(f"{what} in deepspeed.config:", name, known)
    return known.get(name)
