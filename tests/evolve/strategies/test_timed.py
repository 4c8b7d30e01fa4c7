"""The timed strategy, on a simulated machine with its own clock, and then on this one."""

import itertools
import math
from dataclasses import replace

import pytest
import safetensors.torch
import torch

import evolve
from commands import run
from evolve.control.proposer import Proposer
from evolve.core import Blob, Budget, DataInfo
from evolve.core.history import History
from evolve.core.problem import Problem
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.strategies import Strategy
from evolve.strategies.deadline.scratch import Timed
from evolve.strategies.deadline.timing import time_left
from evolve.workflows.dispatch import make_plan
from evolve_spaces.stages import StagesSpace
from training import TINY

DATA = DataInfo(train_size=8000, valid_size=2000)


def proposer(time, **settings):
    space = StagesSpace(Settings(time=time, stream="cpu", **settings), DATA)
    return Proposer(Timed(Problem(space)))


def trained(trial, slowness):
    """Time grows with FLOPs, and error falls with both FLOPs and training."""
    flops, budget = trial.metrics["flops"], trial.budget
    epoch = slowness * (1 + flops / 1.5e6)
    epochs = min(budget.epochs, budget.seconds / epoch)
    behind = epochs + trial.inherited * trial.prior_epochs
    error = 22 * (flops / 1e6) ** -0.15 + 30 * (1 + behind) ** -0.5
    return replace(
        trial,
        state="complete",
        metrics={**trial.metrics, "valid_acc": 100 - error},
        epochs=epochs,
        seconds=epochs * epoch,
        blobs=dict.fromkeys(["weights"] + ["logits"] * trial.teaches, Blob(str(trial.id), "", 0)),
    )


def simulate(time, workers=2, slowness=1.0, history=None, afresh=False, **settings):
    source, ends = proposer(time, **settings), {}
    history = history or History(source.problem.objectives)
    history.workers = history.devices = workers
    while True:
        source = proposer(time, **settings) if afresh else source
        if len(history.pending) < workers and (trial := source.next_trial(history)):
            history.put(trial)
            ends[trial.id] = history.seconds + trained(trial, slowness).seconds
        elif not history.pending:
            return history
        else:
            number = min(history.pending, key=ends.get)
            history.seconds = ends[number]
            done = trained(history.pending[number], slowness)
            history.put(replace(done, order=len(history.finished), finished_at=ends[number]))
            history.stored &= source.needed(history)


def best(history):
    return max(history.complete, key=lambda trial: trial.metrics["valid_acc"])


def finals(history):
    return [trial for trial in history.complete if "until" in trial.notes]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_the_time_is_used_and_kept_to_and_the_front_ends_well_trained(workers):
    history = simulate(100, workers)
    assert 95 < history.seconds <= 100
    assert sum(trial.seconds for trial in history.complete) > 0.85 * 100 * workers
    assert len(finals(history)) >= 3
    assert best(history) in finals(history)
    for final in finals(history):
        donor = history.trials[final.donor]
        assert (final.genome, final.inherited) == (donor.genome, 1)
        assert final.epochs > donor.epochs
    assert best(history).seconds > 35


@pytest.mark.parametrize(("workers", "span"), [(1, 20), (2, 100), (4, 100)])
def test_finalists_reach_the_cheapest_probe_and_dearer_ones_get_more_time(workers, span):
    history = simulate(400, workers, slowness=0.5)
    chain = sorted(finals(history), key=lambda trial: trial.id)
    flops = [trial.metrics["flops"] for trial in chain]
    end = flops.index(min(flops)) + 1  # any later ones only use up a worker's last seconds
    chain, flops = chain[:end], flops[:end]
    assert all(1.8 <= dear / cheap <= 4.5 for dear, cheap in itertools.pairwise(flops))
    assert flops[-1] < 1.8 * min(trial.metrics["flops"] for trial in history.front)
    assert flops[0] > span * flops[-1]
    assert chain[1].seconds > 3 * chain[-1].seconds


def test_networks_are_sized_to_the_machine():
    slow, quick = (best(simulate(100, slowness=s)).metrics["flops"] for s in (4, 0.25))
    assert quick > 4 * slow


@pytest.mark.parametrize("workers", [1, 2])
def test_later_finalists_distil_one_that_has_finished_ahead_of_them(workers):
    history = simulate(100, workers, train={"distill": 0.4})
    (teacher,) = [trial for trial in history.complete if trial.teaches]
    pupils = [trial for trial in history.complete if trial.teacher is not None]
    assert pupils == [trial for trial in finals(history) if trial.id > teacher.id] != []
    assert {pupil.teacher for pupil in pupils} == {teacher.id}
    assert not any(trial.teaches for trial in simulate(100, workers).complete)


def test_by_default_only_the_smallest_finalists_distil():
    history = simulate(100, train={"distill": 0.4}, deadline={"adapts": "distill"})
    pupils = [trial for trial in history.complete if trial.teacher is not None]
    assert pupils == [trial for trial in finals(history) if trial.metrics["flops"] <= 0.5e6] != []


def test_a_plan_that_is_moved_by_a_resume_covers_all_the_time_that_is_left():
    history = History(proposer(80).problem.objectives)
    history.put(proposer(80).next_trial(history))
    history.seconds = 23
    assert time_left(history, 88) == (65, pytest.approx(65, abs=1))


def test_more_time_goes_on_from_the_best_so_far():
    history = simulate(100)
    before, count = best(history), len(history)
    simulate(200, history=history)
    assert 190 < history.seconds <= 200
    assert best(history).metrics["valid_acc"] > before.metrics["valid_acc"]
    assert any(
        trial.donor in {t.id for t in finals(history)[:4]} for trial in history.complete[count:]
    )


def test_the_most_accurate_network_gets_most_time_whichever_objective_comes_first():
    history = simulate(60, objectives="flops,valid_acc")
    assert finals(history)[0].metrics["flops"] < best(history).metrics["flops"]
    assert best(history).seconds == max(trial.seconds for trial in history.complete) > 20


def test_a_fresh_instance_proposes_the_same():
    unbroken, resumed = simulate(60), simulate(60, afresh=True)
    assert resumed.finished == unbroken.finished


def test_a_users_own_genome_is_probed_like_any_other():
    source = proposer(100)
    genome = source.problem.parse("resnet20")
    trial = source.next_trial(History(source.problem.objectives), enqueued=genome)
    assert (trial.genome, trial.budget.seconds) == (genome, pytest.approx(4))


def test_limits_hold_and_one_objective_has_a_finalist_for_each_worker():
    history = simulate(100, max_flops="600k", objectives="valid_acc")
    assert max(trial.metrics["flops"] for trial in history.complete) <= 600e3
    assert len(finals(history)) == 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("timed", "stages", "muon")),
        ({"space": "macro"}, ("timed", "macro", "muon")),
        ({"space": "micro", "layers": 3}, ("timed", "micro", "muon")),
        ({"epochs": 3}, ("surrogate", "micro", "sgd")),
        ({"preset": "nsganet"}, ("nsga2", "micro", "sgd")),
        ({"time": None}, ("surrogate", "micro", "sgd")),
    ],
)
def test_it_is_the_default_for_data_and_a_time_alone(given, expected):
    settings = make_plan(Overrides().add({"dataset": "digits", "time": "1m"} | given)).settings
    assert (settings.strategy, settings.space, settings.train.optimizer) == expected
    if "layers" in given:
        assert list(settings.genes) == ["network.init_channels"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [("", "Give --time"), ("--time 1m --epochs 3", "decides train.epochs itself")],
)
def test_what_it_cannot_use_is_refused(here, flags, said):
    assert said in run("search", "--strategy", "timed", *flags.split(), code=2).err


def test_only_timed_may_be_told_to_adapt_the_recipe(here):
    said = run("search", "--strategy", "random", "--set", "deadline.adapts=lr", code=2).err
    assert "Remove deadline.adapts" in said


@pytest.mark.parametrize("space", ["micro", "macro", "stages"])
def test_each_spaces_designs_are_genomes_of_its_search(space):
    plan = make_plan(Overrides().add({"space": space, "dataset": "digits", "time": 9}))
    for ladder in plan.workload.space.ladders():
        flops = [plan.problem.cost(plan.problem.checked(genome))["flops"] for genome in ladder]
        assert flops == sorted(flops)


@pytest.mark.slow
def test_a_confirmation_is_as_long_as_the_budgets_that_the_front_had(here):
    class Long(Strategy):
        def propose(self, history, rng):
            return replace(self.explore(history, rng), budget=Budget(5.6))

    given = {"space": "training:Dense", "executor": "inline", "trials": 1, "epochs": 1}
    found = evolve.search(**TINY | given, strategy=Long, confirm=True)
    assert found.leaderboard()[0]["confirmed"]["epochs"] == 6


class TeacherAndPupil(Strategy):
    distils = True

    def propose(self, history, rng):
        teacher = 0 if len(history) else None
        return replace(self.explore(history, rng), teaches=teacher is None, teacher=teacher)

    def teachers(self, history):
        return [0]


@pytest.mark.parametrize("teacher", ["running", "without logits", "collected", "unknown"])
def test_a_trial_is_never_said_to_distil_logits_that_it_was_not_given(teacher, caplog):
    class Hasty(Strategy):
        def propose(self, history, rng):
            return replace(self.explore(history, rng), teacher=0)

    source = proposer(100)
    history = History(source.problem.objectives)
    first = replace(source.next_trial(history), teaches=teacher != "without logits")
    if teacher != "unknown":
        history.put(first if teacher == "running" else replace(trained(first, 1), order=0))
    if teacher == "collected":
        history.stored.clear()
    assert Proposer(Hasty(source.problem)).next_trial(history).teacher is None
    assert "no logits of trial 0 are stored" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("spread", [{"parallel": "ddp"}, {"parallel": "deepspeed"}])
def test_a_teacher_on_two_devices_leaves_the_logits_of_one(here, spread):
    given = TINY | {"space": "training:Dense", "trials": 2, "workers": 1, "train.distill": 0.4}
    given |= {"strategy": TeacherAndPupil, "keep_blobs": "all"}
    one = evolve.search(given, executor="inline", out="one")
    spread = spread | ({"deepspeed.stage": 3} if spread["parallel"] == "deepspeed" else {})
    two = evolve.search(given | spread, devices_per_trial=2, out="two")
    logits = [safetensors.torch.load(r.store.get(r.trials[0].blobs["logits"])) for r in (one, two)]
    torch.testing.assert_close(*logits, rtol=0.01, atol=0.01)
    losses = [run.trials[1].metrics["train_loss"] for run in (one, two)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


@pytest.mark.slow
def test_a_real_search_throws_no_trial_away(here):
    found = evolve.search(dataset="digits", time="6s", executor="inline", out="r")
    assert {trial.state for trial in found.trials} == {"complete"}
    assert all(0 < trial.budget.seconds < 6 for trial in found.trials)
    assert math.isfinite(found.best.metrics["valid_loss"])
    run("export", "r", "--out", "model")
    assert len(evolve.load_model("model").classes) == 10

    other = ("--strategy", "random", "--trials", 1, "--epochs", 1)
    run("search", "--from", "r", *other, "--out", "more")
    assert (found.settings.train.distill, evolve.load("more").settings.train.distill) == (0.4, 0)


def test_a_history_without_todays_notes_goes_on_with_its_own_recipe():
    old = History(proposer(60).problem.objectives)
    for trial in simulate(60).finished:
        notes = {name: trial.notes[name] for name in ("deadline", "until") if name in trial.notes}
        old.put(replace(trial, notes=notes))
    before, old.seconds = best(old), 60
    simulate(200, history=old)
    assert best(old).metrics["valid_acc"] > before.metrics["valid_acc"]
    assert not any(trial.recipe for trial in old.finished)
