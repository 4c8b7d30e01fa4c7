"""Shows a search's progress on standard error, as a live view or as plain lines."""

from __future__ import annotations

import logging
import time
from typing import cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from evolve.control.observer import Observer, Opening, Status
from evolve.core.history import History
from evolve.core.job import Workload
from evolve.core.trial import Trial
from evolve.reporting import text
from evolve.reporting.table import Column, render, trial_table
from evolve.runs.failures import log_path, rerun_command
from evolve.settings import Settings
from evolve.sweeps.packing import shapes_in

_REFRESH_SECONDS = 0.25
_SHOWN_CLASSES = 50


def progress_display() -> PlainLines:
    """Return a live progress view if standard error is a terminal or notebook, else plain lines."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    live = console.is_jupyter or (console.is_terminal and not console.is_dumb_terminal)
    return LiveView(console) if live else PlainLines(console)


def headline(workload: Workload, hardware: str) -> str:
    """Return the lines that introduce a run: its space, strategy, budget, data and latency."""
    lines = [_search_line(workload, hardware)]
    lines += [_data_line(workload)] if workload.data else []
    if workload.data and workload.settings.measures_latency:
        quantised = ". Scores and latencies are those of int8." * bool(workload.settings.quantize)
        lines.append(f"Latency: {workload.settings.timing.described()}{quantised}")
    return "\n".join(lines)


def _data_line(workload: Workload) -> str:
    data, folds = workload.data, cast(Settings, workload.settings).data.folds
    assert data is not None
    folds = max(folds, data.folds)
    names = [text.one_line(name, 40) for name in data.classes[:_SHOWN_CLASSES]]
    if len(data.classes) > len(names):
        names.append(f"and {len(data.classes) - len(names):,} more")
    sizes = f"{data.train_size:,} train, {data.valid_size:,} validation"
    sizes += f" (the first of {folds} folds)" * (folds > 1)
    sizes += f", {data.test_size:,} test" * bool(data.test_size)
    sizes += f", {data.unlabeled_size:,} unlabelled" * bool(data.unlabeled_size)
    if data.input_form:
        return f"Data: {sizes}; inputs of the shapes {shapes_in(data.input_form)}"
    if data.tensor_dtype:
        return f"Data: {sizes}; inputs of shape {list(data.input_shape)}"
    return f"Data: {sizes}; {len(data.classes):,} classes: {', '.join(names)}"


def _search_line(workload: Workload, hardware: str) -> str:
    settings = cast(Settings, workload.settings)
    budget = [f"{settings.trials} trials"] * bool(settings.trials)
    budget += [text.duration(settings.time)] if settings.time else []
    data = f" on {workload.data.name}" if workload.data else ""
    if sources := settings.retrain.sources:
        return (
            f"{len(sources)} network(s){data} again, with {settings.retrain.seeds} seed(s) each, "
            f"stream {settings.stream} ({hardware})"
        )
    what = f"{settings.space}{data} with the {settings.preset} preset"
    if settings.space == "sweep":
        what = f"the parameters of {settings.sweep.program or settings.sweep.function or 'a sweep'}"
    endless = "every point" if settings.strategy == "grid" else "until stopped"
    return (
        f"{what}: {settings.strategy}, "
        f"{' or '.join(budget) or endless}, stream {settings.stream} ({hardware})"
    )


class PlainLines(Observer):
    """Prints one line for each finished trial, as suits a log file."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._handler = _Warnings(self)
        self.opening: Opening | None = None

    def say(self, line: str, style: str | None = None) -> None:
        self._console.print(text.printable(line), style=style, soft_wrap=True)

    def open(self, opening: Opening, history: History) -> None:
        self.opening, self._settings = opening, cast(Settings, opening.workload.settings)
        resuming = len(history) > history.imported
        verb = "Resuming" if resuming else "Searching"
        if self._settings.retrain.sources and not len(history):
            verb = "Training"
        self.say(f"{verb} {headline(opening.workload, opening.hardware)}", "bold")
        done = _done(history)
        so_far = f", with {done} trial{'s' * (done != 1)} finished" if resuming else ""
        self.say(f"The run is in {opening.folder}{so_far}.")
        if opening.mirror:
            self.say(f"It is mirrored to {opening.mirror}")
        logging.getLogger("evolve").addHandler(self._handler)

    def finished(self, trial: Trial, status: Status) -> None:
        history = status.history
        total = f"/{self._settings.trials}" if self._settings.trials else ""
        line = f"[{_done(history)}{total} {text.duration(status.seconds)}] trial {trial.id}"
        if trial.state == "failed":
            return self.say(f"{line} failed: {self._cause(trial)} {self._next(trial)}", "red")
        names = [o.name for o in history.objectives if o.name in trial.metrics]
        facts = [f"{name} {text.metric(name, trial.metrics[name])}" for name in names]
        if trial.budget and not trial.budget.epochs:
            facts.append(f"a probe of {text.one_line(trial.genome.get('model', 'its network'))}")
        facts += [f"lineage_epochs {trial.lineage_epochs:g}"] * bool(trial.lineage_epochs)
        if trial.donor is not None:
            facts.append(f"inherited {trial.inherited:.0%} from {trial.donor}")
        facts += [f"distilled from {trial.teacher}"] * (trial.teacher is not None)
        if count := trial.details.get("pseudo_labeled"):
            facts.append(f"labelled {count:,} examples")
        if count := trial.details.get("pseudo_labels_used"):
            facts.append(f"with {count:,} unlabelled examples")
        facts += [text.one_line(trial.error)] if trial.error else []
        facts += ["on the front"] * any(member is trial for member in history.front)
        return self.say(f"{line} {trial.state}: {', '.join(facts)}")

    def _cause(self, trial: Trial) -> str:
        return text.one_line(trial.error)

    def _next(self, trial: Trial) -> str:
        """Return the path of a failed trial's log, and the command that reruns it."""
        assert self.opening is not None
        folder = self.opening.folder
        log = log_path(folder, trial.id)
        command = rerun_command(str(folder), self._settings, trial.id)
        return f"| log: {log} " * bool(log) + f"| rerun: {command}"

    def ended(self, reason: str) -> None:
        self.say(f"Finished: {reason}.", "bold")

    def close(self) -> None:
        logging.getLogger("evolve").removeHandler(self._handler)


class _Warnings(logging.Handler):
    """Prints evolve's warnings through the display, so that they do not tear a live view."""

    def __init__(self, display: PlainLines) -> None:
        super().__init__(logging.WARNING)
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        self._display.say(record.getMessage(), "yellow")


class LiveView(PlainLines):
    """Shows progress, time left, each worker's trials and the Pareto front, redrawn in place."""

    def open(self, opening: Opening, history: History) -> None:
        super().open(opening, history)
        self._drawn_at = 0.0
        self._first_with: dict[str | None, int] = {}
        self._finished_before = _done(history)
        self._began: float | None = None
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def finished(self, trial: Trial, status: Status) -> None:
        if trial.state == "failed":
            super().finished(trial, status)

    def _cause(self, trial: Trial) -> str:
        """Return a trial's error, shortened if an earlier trial showed the same one."""
        first = self._first_with.setdefault(trial.error, trial.id)
        if first == trial.id:
            return super()._cause(trial)
        return f"{text.one_line(trial.error, 40)} (as trial {first})"

    def tick(self, status: Status) -> None:
        if self._began is None and any(t.worker for t in status.history.pending.values()):
            self._began = status.seconds
        if time.monotonic() - self._drawn_at >= _REFRESH_SECONDS:
            self._live.update(self._view(status), refresh=True)
            self._drawn_at = time.monotonic()

    def ended(self, reason: str) -> None:
        self._live.stop()
        super().ended(reason)

    def close(self) -> None:
        self._live.stop()
        super().close()

    def _view(self, status: Status) -> RenderableType:
        history = status.history
        room = max((self._console.height - 10) // 2, 2)
        parts = ["", self._progress(status), "", _workers(status, room)]
        parts += [Text(text.one_line(line), "dim") for line in status.queue]
        if front := history.front:
            first = history.objectives[0]
            best = sorted(front, key=lambda trial: first.loss(trial.metrics[first.name]))[:room]
            title = "The front" + (f" ({room} of {len(front)})" if len(front) > room else "")
            parts += ["", Text(title, "bold"), trial_table(best, history.objectives)]
        return Group(*parts)

    def _progress(self, status: Status) -> RenderableType:
        trials, limit = self._settings.trials, self._settings.time
        done = _done(status.history)
        shares, lefts = [], []
        if trials:
            shares.append(done / trials)
            if self._began is not None and done > self._finished_before:
                pace = (status.seconds - self._began) / (done - self._finished_before)
                lefts.append(pace * (trials - done))
        if limit:
            shares.append(status.seconds / limit)
            lefts.append(limit - status.seconds)
        line = f"{done}{f'/{trials}' if trials else ''} trials, {text.duration(status.seconds)}"
        if lefts:
            line += f", about {text.duration(max(min(lefts), 0))} left"
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(1.0 if shares else None, max(shares, default=0), 30), Text(line))
        return row


def _done(history: History) -> int:
    return history.spent - len(history.pending)


def _workers(status: Status, room: int) -> Text:
    busy: dict[str | None, list[Trial | None]] = {}
    for trial in status.history.pending.values():
        busy.setdefault(trial.worker, []).append(trial)
    rows = [(worker, trial) for worker in status.workers for trial in busy.get(worker, [None])]
    name = status.history.objectives[0].name

    def doing(trial: Trial | None) -> str:
        if trial is None:
            return "waiting"
        origin = "" if trial.donor is None else f" from {trial.donor}'s weights"
        curve = trial.curves.get(name)
        latest = f": {name} {text.metric(name, curve[-1])} at report {len(curve)}" if curve else ""
        return f"trial {trial.id}{origin}{latest} {text.sparkline(curve or ())}"

    names, activities = [w for w, _ in rows[:room]], [doing(t) for _, t in rows[:room]]
    table = render([Column("worker", names, left=True), Column("", activities, left=True)])
    if len(rows) > room:
        table.append(f"\nand {len(rows) - room} more", "dim")
    return table
