import importlib
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from evolve.core.problem import Problem
from evolve_spaces.micro import MicroSpace
from networks import SMALL, as_if_trained, images, make

SPEED = Path(__file__).parents[2] / "experiments" / "speed"
SCALE = {"errors": (0, 100), "flops": (1, 100)}


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(SPEED)
    yield importlib.import_module
    for file in SPEED.glob("*.py"):
        sys.modules.pop(file.stem, None)


def trial(at, flops, valid, test):
    return {"at": at, "flops": flops, "valid_acc": valid, "test_acc": test}


def test_the_baseline_trains_the_same_network(script):
    space = make(MicroSpace, layers=4)
    genome = space.parse("nsganet")
    ours, plain = as_if_trained(space, genome), script("plain").Network(space.build(genome))
    plain.load_state_dict(ours.state_dict())
    torch.testing.assert_close(plain.eval()(images(SMALL)), ours(images(SMALL)))


def test_the_baseline_breeds_from_whole_generations_and_improves(script):
    baseline, trials = script("baseline"), []
    problem = Problem(make(MicroSpace, evolution={"population": 8}))
    for number in range(80):
        genome = baseline.propose(problem, trials, np.random.default_rng(number))
        score = list(genome.values()).count("skip_connect")
        trials.append({"genome": genome, "key": problem.key(genome), "valid_acc": score})
        trials[-1] |= problem.cost(genome)
    assert len({t["key"] for t in trials}) == 80
    assert baseline.parents(trials[:15], 8) == baseline.parents(trials[:12], 8)
    first, last = trials[:8], baseline.parents(trials, 8)
    assert max(t["valid_acc"] for t in last) > max(t["valid_acc"] for t in first)
    assert min(t["flops"] for t in last) < min(t["flops"] for t in first)


def test_validation_chooses_a_front_and_the_test_split_judges_it(script):
    fronts = script("fronts")
    lucky, better = trial(1, 10, valid=90, test=50), trial(2, 10, valid=80, test=80)
    assert fronts.front([lucky, better]) == fronts.entrants([lucky, better]) == [lucky]
    assert fronts.hypervolume([lucky], "test_acc", SCALE) == pytest.approx(0.6 * 0.6)


def test_a_front_counts_as_matched_only_from_when_it_stays_so(script):
    fronts, theirs = script("fronts"), [trial(100, 10, 70, 70)]
    ours = [trial(1, 10, 60, 71), trial(2, 10, 65, 69), trial(3, 10, 70, 70), trial(4, 10, 75, 75)]
    assert fronts.time_to_match(ours, theirs, "test_acc", SCALE) == 3
    assert fronts.time_to_match(ours[:2], theirs, "test_acc", SCALE) == math.inf


def test_a_cheap_network_adds_hypervolume_but_covers_no_better_one(script):
    fronts, theirs, ours = script("fronts"), [trial(9, 50, 70, 70)], [trial(1, 2, 60, 60)]
    assert fronts.time_to_match(ours, theirs, "test_acc", SCALE) == 1
    assert fronts.time_to_cover(ours, theirs, "test_acc") == math.inf
    assert fronts.time_to_cover([*ours, trial(2, 50, 70, 70)], theirs, "test_acc") == 2


def test_a_side_with_no_trial_in_time_is_a_miss(script):
    late = [trial(50, 10, 70, 70) | {"retrained_acc": 70}]
    results = {"dataset": "d", "scale": SCALE, "equal_time": 10}
    results["seeds"] = {"1": {"baseline": late, "evolve": late}}
    assert "| d, evolve | 0 | 0.00 | none | miss | miss |" in script("front_report").tables(
        [results]
    )


@pytest.mark.slow
def test_a_search_that_ended_unrecorded_keeps_its_times(script, tmp_path):
    sides, store = script("sides"), script("store")
    settings = {"preset": "quick", "trials": 2, "epochs": 1, "data.limit": 150, "time": 600}
    settings |= {"init_channels": 4, "network.blocks": 1, "workers": 1, "cpus_per_trial": 1}
    trials = sides.ours(settings, tmp_path)
    store.write(tmp_path / "clock.json", store.read(tmp_path / "clock.json") | {"time": 0})
    assert sides.ours(settings, tmp_path) == trials
    assert 0 < trials[0]["at"] <= trials[1]["at"]


def test_the_documented_tables_are_those_of_the_recorded_results():
    results = sorted((SPEED / "results").glob("*.json"))
    command = [sys.executable, SPEED / "front_report.py", *results]
    tables = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    page = (SPEED.parents[1] / "docs/benchmarks/time-to-front.md").read_text()
    for table in tables.strip().split("\n\n"):
        assert table in page


@pytest.mark.slow
def test_the_gpus_benchmark_gives_every_column_when_rehearsed_on_the_cpu(tmp_path):
    labels = np.arange(40) % 2
    pixels = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
    np.savez(data := tmp_path / "d.npz", x_train=pixels, y_train=labels)
    command = [sys.executable, SPEED / "accelerator.py", data, "--results", tmp_path / "r.jsonl"]
    for part in ("evolve", "eager"):
        subprocess.run([*command, "--part", part], check=True, capture_output=True)
    rows = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    for column in ("start_up_seconds", "validation", "eager", "1 × 4", "2 × 8"):
        assert len([row for row in rows if row.get(column, 0) > 0]) == 6
