"""The screening strategy, on a simulated machine with its own clock, and then on this one."""

import math
import runpy
from dataclasses import replace

import pytest
import torch
from scipy.special import expit

import evolve
from commands import run
from evolve.control.ledger import judge
from evolve.control.proposer import Proposer
from evolve.core import Blob, Budget, DataInfo, Outcome
from evolve.core.history import History
from evolve.core.job import Result
from evolve.core.problem import Problem
from evolve.core.trial import Origin
from evolve.settings.overrides import Overrides
from evolve.strategies import Proposal
from evolve.strategies.deadline.pretrained import Screening, tuning
from evolve.workflows.dispatch import make_plan
from evolve_trainers.trainer import NetworkTrainer
from training import digits_folder, timm_folder

pytestmark = pytest.mark.slow
DATA = DataInfo(height=224, width=224, train_size=1200, valid_size=300)
SMALL, LARGE = "mobilenetv3_small_100.lamb_in1k", "resnet18.a1_in1k"
GIVEN = {"space": "pretrained", "dataset": "digits", "time": 300, "stream": "cpu"}


@pytest.fixture(scope="module")
def space():
    given = GIVEN | {"models": [SMALL, LARGE], "pretrained.resolutions": [32, 64, 96, 128, 224]}
    space = make_plan(Overrides().add(given | {"latency_runtime": "onnx"})).problem.space
    space.data = DATA
    return space


def proposer(space, **changes):
    changed = object.__new__(type(space))
    vars(changed).update(vars(space), settings=space.settings.model_copy(update=changes))
    return Proposer(Screening(Problem(changed)))


def finished(trial, problem):
    """Error falls with FLOPs, depth and training. Latency and time grow with FLOPs."""

    def probed(genome):
        whole = problem.space.completed({n: v for n, v in genome.items() if n != "depth"})
        return expit(
            5.5 - 0.4 * math.log(problem.flops(whole)) + 3 * (1 - genome["depth"] / whole["depth"])
        )

    flops, genome = problem.flops(trial.genome), trial.genome
    latency, pace = 0.1 + flops / 5e7, 2e-4 + flops / 6e10
    metrics, epochs, details, seconds = {"latency_ms": latency}, 0, {}, 0.5
    if not trial.budget.epochs:
        cuts = (genome | {"depth": depth} for depth in range(1, 12))
        cuts = [cut for cut in cuts if problem.space.valid(cut)][:-1]
        details = {"probes": {str(cut["depth"]): 100 - 100 * probed(cut) for cut in cuts}}
        details |= {"examples": 1500, "pass_seconds": 1500 * pace}
        seconds += 1500 * pace
    elif latency <= (problem.settings.max_latency or math.inf):
        epochs = min(trial.budget.epochs, trial.budget.seconds / (5000 * pace))
        seconds = epochs * 5000 * pace
    if epochs or details:
        behind = epochs + trial.prior_epochs / 2
        error = probed(genome) * (1 - 0.3 * behind / (behind + 3))
        metrics |= {"valid_acc": 100 - 100 * error, "valid_loss": error}
    kinds = ["weights"] + ["logits"] * trial.teaches
    blobs = dict.fromkeys(kinds, Blob(str(trial.id), "", 0)) if len(metrics) > 1 else {}
    result = Result("complete", Outcome(metrics, epochs, None, details), blobs, bool(trial.parents))
    return replace(judge(trial, result, problem), seconds=seconds)


def simulate(space, workers=2, history=None, afresh=False, **changes):
    source, ends = proposer(space, **changes), {}
    history = history or History(source.problem.objectives)
    history.workers = history.devices = workers
    while True:
        source = proposer(space, **changes) if afresh else source
        if len(history.pending) < workers and (trial := source.next_trial(history)):
            assert {trial.teacher, trial.donor} <= {None, *history.stored}
            history.put(trial)
            ends[trial.id] = history.seconds + finished(trial, source.problem).seconds
        elif not history.pending:
            return history
        else:
            number = min(history.pending, key=ends.get)
            history.seconds = ends[number]
            done = finished(history.pending[number], source.problem)
            history.put(replace(done, order=len(history.finished)))
            history.stored &= source.needed(history)


def accuracy(trial):
    return trial.metrics["valid_acc"]


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_it_probes_then_fine_tunes_until_the_deadline_and_gains_by_it(space, workers):
    history = simulate(space, workers)
    assert 280 < history.seconds <= 300
    assert [trial.epochs for trial in history.finished[:2]] == [0, 0]
    assert history.trials[0].genome["model"] == SMALL
    tuned = [trial for trial in history.complete if trial.epochs]
    assert sum(trial.seconds for trial in tuned) > 0.55 * 300 * workers
    assert sum(trial in history.front for trial in tuned) >= len(tuned) / 2
    assert any(trial.teacher is not None for trial in tuned)


def test_under_a_limit_the_teacher_may_break_it_and_the_front_never_does(space):
    history = simulate(space, max_latency=1.0)
    assert all(trial.metrics["latency_ms"] <= 1 for trial in history.front)
    best = max(history.front, key=accuracy)
    assert accuracy(best) > 3 + max(accuracy(t) for t in history.complete if not t.epochs)
    assert history.trials[best.teacher].over_limit
    assert sum(trial.over_limit for trial in history.finished) <= 6
    assert any(trial.donor is not None for trial in history.complete)


def test_a_finalist_that_ends_over_the_limit_is_not_repeated_and_stays_a_donor(space, monkeypatch):
    def slower_once_trained(trial, problem, usual=finished):
        done = usual(trial, problem)
        if done.epochs and "until" in trial.notes and keys.setdefault(0, trial.key) == trial.key:
            outcome = Outcome(done.metrics | {"latency_ms": 1.1}, done.epochs)
            result = Result("complete", outcome, done.blobs, bool(trial.parents))
            return replace(judge(trial, result, problem), seconds=done.seconds)
        return done

    keys = {}
    monkeypatch.setitem(globals(), "finished", slower_once_trained)
    history = simulate(space, workers=1, max_latency=1.0)
    (slow,) = (trial for trial in history.finished if trial.epochs and trial.over_limit)
    assert slow.id in history.stored


def test_a_fresh_strategy_proposes_the_same(space):
    assert simulate(space, afresh=True).trials == simulate(space).trials


def test_more_time_goes_on_from_what_there_is(space):
    history = simulate(space, time=60.0, max_latency=1.0)
    before = max(map(accuracy, history.front))
    simulate(space, history=history, time=400.0, max_latency=1.0)
    assert history.seconds > 300
    assert max(map(accuracy, history.front)) > before


def test_guides_are_probed_again(space):
    history = History(Problem(space).objectives)
    for trial in simulate(space, time=60.0).finished:
        history.put(replace(trial, imported=Origin("old", trial.id, trial.genome, guide=True)))
    before = len(history)
    simulate(space, history=history)
    assert history.trials[before].genome == history.trials[0].genome
    assert any(trial.epochs for trial in history.front)


def test_a_network_too_slow_for_one_turn_gets_a_longer_one(space):
    history = simulate(space, time=14.0)
    assert any(trial.epochs for trial in history.complete)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("screening", True, "flops")),
        ({"max_latency": "5ms"}, ("screening", True, "latency_ms")),
        ({"train.lr": 0.001}, ("screening", True, "flops")),
        ({"objectives": "balanced_acc,params"}, ("screening", True, "params")),
        (
            {"objectives": "valid_loss,params", "strategy": "surrogate"},
            ("surrogate", False, "params"),
        ),
        ({"epochs": 3}, ("surrogate", False, "flops")),
        ({"pretrained.weights": "random", "strategy": "surrogate"}, ("surrogate", False, "flops")),
    ],
)
def test_it_is_the_default_for_a_deadline_and_what_is_given_keeps_its_meaning(given, expected):
    given = GIVEN | {"models": "test_resnet.r160_in1k", "pretrained.resolutions": 32} | given
    plan = make_plan(Overrides().add(given))
    settings = plan.settings
    assert (
        settings.strategy,
        settings.train.freeze_norms,
        plan.problem.objectives[1].name,
    ) == expected


class Pupil(Screening):
    def propose(self, history, rng):
        if not history.trials:
            return Proposal(self._candidates.genomes[-1], budget=Budget(0), teaches=True)
        return Proposal(self._candidates.genomes[0], budget=Budget(1), teacher=0)


def test_a_rerun_has_its_teacher_and_a_new_limit_trusts_no_unmeasured_trial(here):
    settings = GIVEN | {"models": timm_folder(here / "tiny", "test_resnet"), "data.limit": 100}
    settings |= {"pretrained.resolutions": [32, 64], "keep_blobs": "all", "workers": 1}
    done = evolve.search(settings, strategy=Pupil, trials=2, executor="inline", out="r")
    assert evolve.rerun("r", 1).metrics == pytest.approx(done.trials[1].metrics, rel=1e-4)

    limit = ("--strategy", "screening", "--max-latency", "1s", "--time", "1h", "--trials", 1)
    run("search", "--from", "r", *limit, "--out", "more")
    assert [trial.id for trial in evolve.load("more").front] == [2]


def test_a_real_search_is_exported_retrained_and_taken_over(here):
    models = [timm_folder(here / name, name) for name in ("test_resnet", "test_vit")]
    settings = GIVEN | {"dataset": digits_folder(here / "photos", train=30), "models": models}
    settings |= {"strategy": "screening", "pretrained.resolutions": [32, 64], "trials": 5}
    settings |= {"max_latency": "1s", "latency_runtime": "onnx", "time": "1h", "workers": 1}
    done = evolve.search(settings, executor="inline", out="r")
    assert {trial.state for trial in done.trials} == {"complete"}
    assert all(len(trial.details["folds"]) == 5 for trial in done.trials)
    assert accuracy(done.best) > 90
    assert "95% interval" in run("leaderboard", "r").err

    run("enqueue", "r", f"model={models[1]}", "resolution=32", "depth=3", "train.lr=3e-5")
    run("resume", "r", "--time", f"{done.seconds + 12:.0f}s", "--set", "keep_blobs=all")
    for format in ("python", "safetensors"):
        evolve.export("r", format, 5, format=format)
    images, alone = torch.rand(2, 1, 16, 16), runpy.run_path("python/model.py")["load"]()
    assert len(alone[1].backbone.blocks) == 3
    torch.testing.assert_close(
        alone(images), evolve.load_model("safetensors")(images), atol=1e-3, rtol=0
    )

    folds = ("--set", "data.folds=2", "--set", "data.min_valid=0")
    run("retrain", "r", "--trial", 0, "--epochs", 1, *folds, "--out", "again")
    (again,) = evolve.load("again").trials
    assert (again.state, again.epochs, again.genome) == ("complete", 1, done.trials[0].genome)
    run("search", "--from", "r", "--time", "1h", "--trials", 1, "--out", "more")
    assert [trial.state for trial in evolve.load("more").trials[-2:]] == ["complete"] * 2


@pytest.mark.parametrize("workers", [2, 4])
def test_the_leader_waits_for_its_teacher_and_no_head_start_is_too_short_to_help(space, workers):
    history = simulate(space, workers, time=120.0, max_latency=1.0)
    trained = [trial for trial in history.trials.values() if trial.epochs]
    leader = next(trial for trial in trained if "until" in trial.notes)
    assert history.trials[leader.teacher].notes["teacher"]
    assert leader.seconds == max(trial.seconds for trial in trained)
    assert accuracy(leader) > max(map(accuracy, history.front)) - 1
    assert all(trial.epochs > 4 for trial in trained if "until" not in trial.notes)


def finalists(history):
    return [trial for trial in history.trials.values() if "until" in trial.notes]


@pytest.mark.parametrize("workers", [1, 2])
def test_under_a_limit_only_a_network_that_may_win_has_all_the_time(space, monkeypatch, workers):
    monkeypatch.setattr(tuning, "_HOPE", 0)
    leader, *others = finalists(simulate(space, workers, time=120.0, max_latency=3.0))
    assert leader.notes["until"] > 118
    assert all(trial.budget.seconds < 0.8 * leader.budget.seconds for trial in others)


def test_under_a_limit_a_close_second_of_another_size_has_all_the_time_too(space, monkeypatch):
    monkeypatch.setattr(tuning, "_HOPE", 0.5)
    first, second = finalists(simulate(space, time=120.0, max_latency=3.0))[:2]
    assert second.notes["until"] == pytest.approx(first.notes["until"], abs=0.1)
    assert first.genome["resolution"] != second.genome["resolution"]


def test_without_a_limit_a_lone_device_keeps_time_for_cheaper_networks(space):
    leader, *followers = finalists(simulate(space, workers=1))
    assert leader.notes["until"] < 280
    assert followers[0].metrics["latency_ms"] < leader.metrics["latency_ms"]


def test_the_best_finalists_weights_are_kept_although_a_probe_beats_it(space, monkeypatch):
    def no_gain(trial, problem, usual=finished):
        done = usual(trial, problem)
        lower = {"valid_acc": done.metrics.get("valid_acc", 0) - 30} if done.epochs else {}
        return replace(done, metrics=done.metrics | lower)

    monkeypatch.setitem(globals(), "finished", no_gain)
    history = simulate(space, max_latency=1.0, weight_init="xavier")
    best = max((t for t in finalists(history) if t.ranked), key=accuracy)
    assert best not in history.front
    assert best.id in history.stored


def test_the_time_that_quantising_takes_is_not_planned_for_training(space, monkeypatch):
    def slow_to_quantise(trial, problem, usual=finished):
        done = usual(trial, problem)
        return replace(done, details=done.details | {"int8": {"share": 1, "seconds": 40}})

    def promise():
        return finalists(simulate(space, time=120.0, max_latency=1.0))[0].notes["promise"]

    quick = promise()
    monkeypatch.setitem(globals(), "finished", slow_to_quantise)
    assert promise() > quick


class ProbeThenFinalist(Screening):
    def propose(self, history, rng):
        if not history.trials:
            return Proposal(self._candidates.genomes[-1], budget=Budget(0))
        return Proposal(self._candidates.genomes[0], budget=Budget(1), notes={"until": 9})


def test_a_best_trial_off_the_front_is_shown_exported_retrained_and_taken_over(here, monkeypatch):
    def train(trainer, job, context, usual=NetworkTrainer.train):
        outcome = usual(trainer, job, context)
        return replace(outcome, metrics=outcome.metrics | {"valid_acc": 80 - outcome.epochs})

    settings = GIVEN | {"models": timm_folder(here / "tiny", "test_resnet"), "data.limit": 100}
    settings |= {"pretrained.resolutions": 32, "objectives": "valid_acc", "tie_margin": 0}
    settings |= {"trials": 2, "executor": "inline", "workers": 1, "weight_init": "xavier"}
    monkeypatch.setattr(NetworkTrainer, "train", train)
    done = evolve.search(settings, strategy=f"{__name__}:ProbeThenFinalist", out="r")
    assert (done.best.id, [trial.id for trial in done.front]) == (1, [0])
    evolve.export("r", "model")
    assert evolve.load_model("model").card.trial == 1
    again = evolve.retrain("r", epochs=1, out="again", quiet=True)
    assert done.best.genome in [trial.genome for trial in again.trials]
    flags = ("--strategy", done.settings.strategy, "--time", "1h", "--trials", 1, "--out", "more")
    assert "The best trial, and the front:" in run("search", "--from", "r", *flags).err
    assert evolve.load("more").best.id == 1
