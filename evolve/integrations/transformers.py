"""A callback that connects Hugging Face's `Trainer` to the trial that runs it."""

from __future__ import annotations

from typing import Any

from evolve.errors import UsageError, missing_extra
from evolve.integrations.callbacks import Reporter, in_sweep, inherit_once

try:
    from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
except ImportError:
    raise missing_extra("text", "The callback for Hugging Face's Trainer") from None

__all__ = ["EvolveCallback"]

_EXAMPLE_ROWS = 2


class EvolveCallback(TrainerCallback):
    """A callback that reports what a `Trainer` logs, and stops it when its trial is stopped.

    With `load_best_model_at_end`, the best evaluation is reported again at the end, so that it is
    the trial's score. Outside a sweep the callback does nothing.

    Args:
        monitor: The logged metric to report as the run's first objective, if their names differ,
            as they do in an Optuna objective.
        inherit: Whether to give the model to `evolve.inherit` when training begins.
        example: One batch of the model's inputs, for `inherit`. By default, the first two rows of
            the training set.
    """

    def __init__(
        self, monitor: str | None = None, *, inherit: bool = False, example: Any = None
    ) -> None:
        self._reporter, self._inherits, self._example = Reporter(monitor), inherit, example

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._reporter.begin_training()
        if self._inherits and in_sweep():
            loader = kwargs["train_dataloader"]
            example = _first_rows(loader) if self._example is None else self._example
            sharded = bool(args.deepspeed or args.fsdp)
            inherit_once(kwargs["model"], example, state.global_step > 0, sharded)

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.is_world_process_zero and self._reporter.report(kwargs["logs"]):
            control.should_training_stop = True

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if args.load_best_model_at_end and state.is_world_process_zero:
            evaluations = [logs for logs in state.log_history if _evaluated(logs)]
            if evaluations and evaluations[-1]["step"] != state.best_global_step:
                best = (logs for logs in evaluations if logs["step"] == state.best_global_step)
                self._reporter.report({n: v for logs in best for n, v in _evaluated(logs).items()})
        self._reporter.end_training()


def _evaluated(logs: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in logs.items() if name.startswith("eval_")}


def _first_rows(loader: Any) -> Any:
    """Collate the first rows of a loader's data. Iterating it would move its random order on."""
    is_streamed = any(kind.__name__ == "IterableDataset" for kind in type(loader.dataset).__mro__)
    if is_streamed:
        raise UsageError(
            "EvolveCallback cannot take an example from a streamed training set. Give it "
            "example=, one batch of the model's inputs."
        )
    rows = range(min(_EXAMPLE_ROWS, len(loader.dataset)))
    return loader.collate_fn([loader.dataset[row] for row in rows])
