"""A callback that connects a Lightning `Trainer` to the trial that runs it."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from evolve.errors import UsageError
from evolve.integrations.callbacks import Reporter, in_sweep, inherit_once

__all__ = ["EvolveCallback"]

_SHARDING = ("DeepSpeedStrategy", "FSDPStrategy", "XLAFSDPStrategy", "ModelParallelStrategy")


def _callback_classes() -> tuple[type, ...]:
    """Return the `Callback` of each of Lightning's two packages that is installed."""
    packages = ("lightning.pytorch", "pytorch_lightning")
    installed = [name for name in packages if importlib.util.find_spec(name.partition(".")[0])]
    if not installed:
        raise UsageError("The Lightning callback needs Lightning. Run: pip install lightning")
    return tuple(importlib.import_module(name).Callback for name in installed)


if TYPE_CHECKING:
    from pytorch_lightning import Callback, LightningModule, Trainer
else:
    Callback = type("Callback", _callback_classes(), {})


class EvolveCallback(Callback):
    """A Lightning callback that reports what the module logs, and stops when its trial is stopped.

    It works with `lightning` and `pytorch_lightning`, and does nothing outside a sweep.

    Args:
        monitor: The logged metric to report as the run's first objective, if their names differ,
            as they do in an Optuna objective.
        inherit: Whether to give the module to `evolve.inherit` when `fit` begins.
        example: One batch of the inputs of the module's `forward`, for `inherit`. By default, the
            module's `example_input_array`.
    """

    def __init__(
        self, monitor: str | None = None, *, inherit: bool = False, example: Any = None
    ) -> None:
        self._reporter, self._inherits, self._example = Reporter(monitor), inherit, example
        # Lightning keeps every metric's last value, and puts a new tensor there when it is logged.
        self._before_epoch: Mapping[str, Any] = {}
        self._before_evaluation: Mapping[str, Any] = {}
        self._reported_in_epoch: set[str] = set()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reporter.begin_training()
        if not (self._inherits and in_sweep()):
            return
        example = pl_module.example_input_array if self._example is None else self._example
        if example is None:
            raise UsageError(
                "EvolveCallback needs a batch of the module's inputs to inherit. Give it "
                "example=, or set the module's example_input_array."
            )
        sharded = any(kind.__name__ in _SHARDING for kind in type(trainer.strategy).__mro__)
        inherit_once(trainer.model, example, trainer.ckpt_path is not None, sharded)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin_epoch(trainer)  # so that the sanity check's metrics are not new

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The module's own `on_train_epoch_end` runs after a callback's, and may have logged more.
        self._report(trainer, self._new_in_epoch(trainer), may_stop=False)
        self._begin_epoch(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer, self._new_in_epoch(trainer))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer, self._new_in_epoch(trainer), may_stop=False)
        self._reporter.end_training()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._before_evaluation = dict(trainer.callback_metrics)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._report(trainer, _logged_since(trainer, self._before_evaluation))

    on_test_start, on_test_end = on_validation_start, on_validation_end

    def _begin_epoch(self, trainer: Trainer) -> None:
        self._before_epoch, self._reported_in_epoch = dict(trainer.callback_metrics), set()

    def _new_in_epoch(self, trainer: Trainer) -> dict[str, Any]:
        logged = _logged_since(trainer, self._before_epoch)
        return {name: logged[name] for name in logged if name not in self._reported_in_epoch}

    def _report(self, trainer: Trainer, metrics: Mapping[str, Any], may_stop: bool = True) -> None:
        self._reported_in_epoch.update(metrics)
        stop = trainer.is_global_zero and self._reporter.report(metrics)
        if may_stop and trainer.strategy.broadcast(stop):
            trainer.should_stop = True


def _logged_since(trainer: Trainer, before: Mapping[str, Any]) -> dict[str, Any]:
    now = trainer.callback_metrics
    return {name: value for name, value in now.items() if value is not before.get(name)}
