"""The `evolve search` and `evolve resume` commands, which start and continue a run."""

from __future__ import annotations

import itertools
import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evolve.cli import flags
from evolve.cli.output import say, say_next, show, shown_progress
from evolve.cli.retrain import show_retrained
from evolve.errors import ChangedError, UsageError

if TYPE_CHECKING:
    from evolve.runs.run import Run
    from evolve.settings.overrides import Overrides
    from evolve.workflows.first_trials.gathering import Begin

_SWITCHES = ("--resume", "--confirm")


@flags.takes(*flags.EVERY)
def search(
    dry_run: flags.DryRun = False,
    resume: flags.Resume = False,
    seeds: flags.Seeds = None,
    **settings: Any,
) -> None:
    """Search for the networks with the best accuracy at each cost."""
    given = flags.gather(settings)
    if dry_run:
        _dry_run(given, resume)
    elif seeds:
        run_seeds(given, resume, seeds)
    else:
        run_to_the_end(given, resume)


@flags.takes(
    "trials",
    "time",
    *flags.WORKERS,
    "trials_per_device",
    "dataset",
    "unlabeled",
    "wandb",
    "confirm",
    "set",
)
def resume(
    run: flags.RunArgument,
    out: Annotated[str | None, flags.flag("DIR", "For a run in a bucket: its new folder.")] = None,
    **settings: Any,
) -> None:
    """Continue a run that was stopped, or extend one that finished."""
    given = flags.gather(settings)
    from evolve.workflows.running.launch import folder_to_resume

    run_to_the_end(given.add({"out": folder_to_resume(run, out)}), resume=True)


def run_to_the_end(given: Overrides, resume: bool, begin: Begin | None = None) -> None:
    """Run a search with a progress display, then print its front and the commands to try next."""
    from evolve.reporting.retrained import agreement, agreement_line
    from evolve.reporting.table import trial_table
    from evolve.reporting.winner import winner_lines
    from evolve.workflows.dispatch import start
    from evolve.workflows.first_trials import gathering as beginning

    with shown_progress() as displays, _offering_from(given):
        run = start(given, resume, displays, begin or beginning.begin)
    if run.stopped:
        return say(f"No trial is lost. Continue with: evolve resume {shlex.quote(run.location)}")
    if not run.front and not _only_lacks_time(run):
        raise typer.Exit(1)  # the search has already printed the reason
    if run.settings.retrain.sources:
        return show_retrained(run)
    rows, score = run.leaderboard(all=True), run.objectives[0].name
    if best := run.best:
        others = [] if best in run.front else [best]
        say("\nThe best trial, and the front:" if others else "\nThe front:")
        show(trial_table(others + run.front, run.objectives, rows=rows))
    for line in winner_lines(run):
        say(line)
    if both := [(r["metrics"][score], r["confirmed"][score]) for r in rows if r["confirmed"]]:
        say(agreement_line(agreement(both)))
    if run.best is not None and run.best.keep == "state":
        say("\nThe best trial's schedule:")
        show(trial_table(run.schedule(), run.objectives))
    elif run.best is not None and run.settings.space == "sweep":
        say(f"\nThe best trial's parameters: {json.dumps(run.best.genome)}")
        if ancestors := [str(trial.id) for trial in run.schedule()[:-1]]:
            say(
                f"They suit weights that trial(s) {', '.join(ancestors)} have trained, and not a "
                "start from scratch. evolve retrain replays that lineage."
            )
    return say_next(_next_steps(run))


def run_seeds(given: Overrides, resume: bool, count: int) -> None:
    """Run once for each seed, then print the medians and what to type next."""
    from evolve.cli.leaderboard import show_comparison
    from evolve.runs.groups import open_groups
    from evolve.workflows.repeating import start_seeds

    with shown_progress() as displays:
        runs = start_seeds(given, resume, count, displays)
    folder = str(runs[0].folder.parent)
    if runs[-1].stopped:
        return say(f"To continue, repeat the command with --out {shlex.quote(folder)} --resume")
    if not any(run.front for run in runs):
        raise typer.Exit(1)
    show_comparison(open_groups([folder]), "table")
    return say_next({f"evolve plot {shlex.quote(folder)} --out progress.pdf": "median and band"})


@contextmanager
def _offering_from(given: Overrides) -> Iterator[None]:
    """If a resume is refused over a change, add the equivalent `--from` command to the error."""
    try:
        yield
    except ChangedError as error:
        command, *typed = sys.argv[1:]
        words, rest = ["evolve", "sweep" if command == "sweep" else "search"], iter(typed)
        for word in rest:
            takes_value = word.startswith("--") and "=" not in word and word not in _SWITCHES
            option = [word, *itertools.islice(rest, takes_value)]
            is_run = command == "resume" and not word.startswith("--")
            if not is_run and word.partition("=")[0] not in ("--out", "--resume", "--from"):
                words += option
        offer = shlex.join([*words, "--from", str(given.values["out"])])
        raise UsageError(f"{error} This takes over its trials and weights:\n  {offer}") from None


def _only_lacks_time(run: Run) -> bool:
    """Return whether a run with no complete trial ran out of time, and not into `max_latency`."""
    from evolve.workflows.running.incomplete import over_latency_limit

    # A strategy starts nothing in the last moments, so such a run ends just before its deadline.
    time = run.settings.time
    out_of_time = time is not None and (run.seconds >= time or not run.trials)
    return out_of_time and not over_latency_limit(run.trials, run.settings)


def _next_steps(run: Run) -> dict[str, str]:
    folder = shlex.quote(str(run.folder))
    more = [f"--trials {2 * run.settings.trials}"] if run.settings.trials else []
    more += [f"--time {2 * run.settings.time:.0f}s"] if run.settings.time else []
    steps = {
        f"evolve leaderboard {folder}": "every trial",
        f"evolve report {folder}": "a page of plots",
    }
    if run.best is not None and run.data is not None:
        steps[f"evolve inspect {folder} --trial {run.best.id}"] = "the best network"
        if run.settings.trainer is None:
            steps[f"evolve retrain {folder}"] = "train the front fully, and test it"
            steps[f"evolve export {folder} --trial {run.best.id} --out model"] = "take it away"
    if more:  # a run with neither limit cannot be extended
        steps[f"evolve resume {folder} {' '.join(more)}"] = "search for as long again"
    return steps


def _dry_run(given: Overrides, resume: bool) -> None:
    from evolve.files.secrets import json_without_secrets
    from evolve.presets.listing import annotated_yaml
    from evolve.reporting.terminal import headline
    from evolve.reporting.text import duration
    from evolve.workflows.dispatch import make_plan
    from evolve.workflows.dry_run.time_estimate import rehearse
    from evolve.workflows.first_trials.gathering import begin
    from evolve.workflows.running.launch import plan_for

    plan, _ = plan_for(make_plan, given, resume)
    begin(plan, given)
    settings = plan.settings
    say(f"Would search {headline(plan.workload, plan.hardware.label)}")
    resolved = settings.model_dump(mode="json")
    for name in (
        plan.workload.space.unused | plan.strategy.unused
    ):  # a config file may not set these
        section, _, key = name.rpartition(".")
        del resolved.get(section, resolved)[key]
    resolved["objectives"] = [str(objective) for objective in plan.problem.objectives]
    print(annotated_yaml(json_without_secrets(resolved), plan.origins), end="", flush=True)
    # The estimate is printed as a YAML comment, so that the whole output is a config file.
    if settings.time and "train.epochs" in plan.strategy.unused:
        print(f"# The strategy fits its trials into {duration(settings.time)}.")
        return
    if settings.executor == "slurm":
        print("# No time estimate: a dry run submits no job.")
        return
    if (estimate := rehearse(plan)) is None:
        print("# No time estimate: this trainer cannot time a few steps.")
        return
    line = f"about {duration(estimate.trial_seconds)} a trial on {estimate.workers} worker(s)"
    if settings.trials:
        line += f", so {duration(estimate.seconds(settings.trials))} for {settings.trials} trials"
    if settings.time:
        fit = estimate.workers * (settings.time - estimate.start_seconds) // estimate.trial_seconds
        line += f"; {max(fit, 0):.0f} trials fit in {duration(settings.time)}"
    print(f"# Time estimate: {line}.")
