"""On imbalanced classes, a network that always names the largest one is not the best."""

import numpy as np
import pytest

import evolve
from commands import run
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from training import STAGES, timm_folder

pytestmark = pytest.mark.slow


def dataset(*counts):
    pixels = np.random.default_rng(0).integers(256, size=(sum(counts), 8, 8), dtype=np.uint8)
    np.savez("a.npz", x=pixels, y=np.repeat(range(len(counts)), counts))
    return "a.npz"


def objectives(**values):
    return [objective.name for objective in make_plan(Overrides().add(values)).problem.objectives]


@pytest.mark.parametrize(
    ("counts", "given", "first"),
    [
        ((95, 5), {}, "balanced_acc"),
        ((95, 5), {"time": "1m"}, "balanced_acc"),
        ((60, 60, 15), {}, "balanced_acc"),
        ((95, 5), {"objectives": "valid_acc,flops"}, "valid_acc"),
        ((60, 40), {}, "valid_acc"),
    ],
)
def test_classes_count_alike_unless_the_user_names_valid_acc(here, counts, given, first):
    assert objectives(dataset=dataset(*counts), **given) == [first, "flops"]


def test_a_screening_for_latency_counts_classes_alike(here):
    models = timm_folder(here / "resnet", "test_resnet")
    given = {"space": "pretrained", "models": models, "time": "1m", "max_latency": "1s"}
    assert objectives(dataset=dataset(95, 5), **given) == ["balanced_acc", "latency_ms"]


def test_a_constant_network_scores_50_and_the_objective_survives_a_resume(here):
    options = STAGES | {"dataset": dataset(95, 5), "executor": "inline"}
    evolve.search(options, trials=1, out="r", quiet=True)
    ran = run("resume", "r", "--trials", 2)
    assert ": balanced_acc 50.0" in ran.out + ran.err
    assert evolve.load("r").objectives[0].name == "balanced_acc"
    assert evolve.load("r").trials[0].metrics["valid_acc"] == 95


def test_a_sweep_of_a_space_counts_classes_alike_and_resumes(here):
    options = STAGES | {"dataset": dataset(95, 5), "executor": "inline"}
    (here / "s.yaml").write_text("method: random\nparameters: {train.lr: {values: [0.1, 0.2]}}\n")
    flags = [part for name, value in options.items() for part in ("--set", f"{name}={value}")]
    for trials in (1, 2):
        run("sweep", "s.yaml", *flags, "--trials", trials, "--out", "r", "--resume")
    assert [objective.name for objective in evolve.load("r").objectives] == ["balanced_acc"]
