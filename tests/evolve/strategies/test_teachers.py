"""Both schedulers choose a teacher for the unlabelled examples, on a machine with its own clock."""

import math
from dataclasses import replace

import pytest
from scipy.special import expit

from evolve.control.ledger import judge
from evolve.control.proposer import Proposer
from evolve.core import Blob, DataInfo, Outcome
from evolve.core.history import History
from evolve.core.job import Result
from evolve.core.problem import Problem
from evolve.presets.resolve import resolve
from evolve.settings.components import make_space, strategy_class
from evolve.settings.overrides import Overrides
from training import bert_folder

pytestmark = pytest.mark.slow
MORE = {"unlabeled_size": 5000, "unlabeled_fingerprint": "abc"}
IMAGES = DataInfo(height=64, width=64, train_size=1200, valid_size=300, **MORE)
TEXTS = DataInfo(channels=0, height=0, width=0, train_size=6000, valid_size=1500)
PRETRAINED = {"space": "pretrained", "pretrained.resolutions": [32, 64, 128]}
PRETRAINED |= {"models": ["mobilenetv3_small_100.lamb_in1k", "resnet18.a1_in1k"]}


def space_of(data, **given):
    settings = resolve(Overrides().add({"time": 300, "stream": "cpu"} | given), False).settings
    return make_space(settings, data)


@pytest.fixture(scope="module", params=["pretrained", "scratch"])
def space(request):
    if request.param == "scratch":
        return space_of(IMAGES, max_flops="300k")
    return space_of(IMAGES, **PRETRAINED, max_flops="10M")


def finished(trial, problem, flops_per_second):
    """Error falls with FLOPs and with training, and time grows with both."""
    data, budget, flops = problem.space.data, trial.budget, problem.flops(trial.genome)
    pace = 1e-4 + flops / flops_per_second
    labelled = min(data.unlabeled_size, int(0.3 * budget.seconds / pace)) * trial.pseudo_labels
    epoch = 4 * pace * data.train_size
    epochs = min(budget.epochs, (budget.seconds - labelled * pace) / epoch)
    seconds = labelled * pace + (epochs * epoch or min(pace * data.train_size, budget.seconds))
    behind = epochs + trial.prior_epochs / 2
    error = expit(2 - 0.2 * math.log(flops)) * (1 - 0.4 * behind / (behind + 1))
    details = {"probes": {}, "examples": data.train_size, "pass_seconds": pace * data.train_size}
    details |= {} if data.channels else {"token_counts": [10, 20, 30]}
    details |= {"pseudo_labeled": labelled} if labelled else {}
    details |= {"pseudo_labels_used": 1} if trial.teacher is not None else {}
    kinds = ["weights"] + ["logits"] * trial.teaches + [data.pseudo_labels_blob] * bool(labelled)
    outcome = Outcome({"valid_acc": 100 - 100 * error, "valid_loss": error}, epochs, None, details)
    blobs = dict.fromkeys(kinds, Blob(str(trial.id), "", 0))
    done = judge(trial, Result("complete", outcome, blobs, bool(trial.parents)), problem)
    return replace(done, seconds=seconds + 0.2)


def simulate(space, workers=2, history=None, time=300.0, flops_per_second=3e10, fails=()):
    changed = object.__new__(type(space))
    vars(changed).update(vars(space), settings=space.settings.model_copy(update={"time": time}))
    source, ends = Proposer(strategy_class(space.settings.strategy)(Problem(changed))), {}
    history = history or History(source.problem.objectives)
    history.workers = history.devices = workers
    while True:
        if len(history.pending) < workers and (trial := source.next_trial(history)):
            history.put(trial)
            done = finished(trial, source.problem, flops_per_second)
            if trial.pseudo_labels and len(labelers(history)) in fails:
                done = replace(done, state="failed", blobs={}, details={}, seconds=1.0)
            ends[trial.id] = replace(done, finished_at=history.seconds + done.seconds)
        elif not history.pending:
            return history
        else:
            done = min((ends[number] for number in history.pending), key=lambda t: t.finished_at)
            history.seconds = done.finished_at
            history.put(replace(done, order=len(history.finished)))
            history.stored &= source.needed(history)


def labelers(history):
    return [trial for trial in history.trials.values() if trial.pseudo_labels]


def best(history):
    return max(history.front, key=lambda trial: trial.metrics["valid_acc"])


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_one_teacher_over_the_limit_labels_and_the_winner_learns_from_it(space, workers):
    history = simulate(space, workers)
    (teacher,) = labelers(history)
    assert teacher.over_limit and teacher.finished_at < 0.7 * 300
    assert not any(trial.over_limit for trial in history.front)
    assert best(history).teacher == teacher.id
    assert history.seconds <= 301
    assert sum(trial.seconds for trial in history.finished) > 0.75 * 300 * workers


def test_more_time_keeps_the_labels_of_a_teacher_that_nothing_beats(space):
    history = simulate(space)
    before = len(history)
    simulate(space, history=history, time=450.0)
    (teacher,) = labelers(history)
    assert any(trial.teacher == teacher.id for trial in history.finished[before:])


def test_a_teacher_that_fails_is_replaced_once_and_then_done_without(space):
    assert best(history := simulate(space, fails=[1])).teacher == labelers(history)[1].id
    history = simulate(space, fails=[1, 2, 3])
    assert len(labelers(history)) == 2
    assert best(history).epochs


@pytest.mark.parametrize("unlabeled", [{}, MORE])
def test_a_text_teacher_is_the_whole_model_fine_tuned_and_gives_its_weights(tmp_path, unlabeled):
    data = replace(TEXTS, **unlabeled)
    space = space_of(data, space="text", models=bert_folder(tmp_path), max_flops="90k")
    history = simulate(space, workers=1, flops_per_second=2e8)
    (teacher,) = (trial for trial in history.finished if trial.exempt)
    assert teacher.genome.items() >= {"depth": 2, "length": 32}.items()
    assert teacher.epochs and teacher.over_limit and teacher.pseudo_labels == bool(unlabeled)
    assert any(trial.teacher == teacher.id for trial in history.front)
    assert any(trial.donor == teacher.id for trial in history.finished)


def test_a_text_teacher_that_could_hardly_train_is_a_probe_until_a_finalist_beats_it(tmp_path):
    data = replace(TEXTS, train_size=400, valid_size=100, folds=3, **MORE)
    space = space_of(data, space="text", models=bert_folder(tmp_path), max_flops="90k")
    first, second = labelers(history := simulate(space, flops_per_second=3e7))
    assert first.over_limit and not first.epochs
    assert second.metrics["valid_acc"] > first.metrics["valid_acc"] + 5
    assert best(history).teacher == second.id
