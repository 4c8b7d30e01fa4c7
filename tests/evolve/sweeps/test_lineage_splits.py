"""A lineage never validates on rows that it has trained on."""

import os
import random
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.model_selection import KFold, train_test_split
from torch import nn
from torch.utils.data import random_split

import evolve
from evolve.sweeps.parameters import read_parameters
from evolve.sweeps.place import Place
from evolve.sweeps.splits import chooses_split
from looping import EXAMPLE, WIDTHS, age, build
from sweeping import sweep_script, write

pytestmark = pytest.mark.usefixtures("here")
sweep = partial(evolve.sweep, objectives="rounds:max", executor="inline", quiet=True)
grid = partial(sweep, parameters=WIDTHS, method="grid")
ROWS = range(40)

SPLITS = {
    "randperm": lambda _: torch.randperm(40)[:10],
    "mask": lambda _: (torch.rand(40) < 0.3).nonzero().flatten(),
    "random_split": lambda _: random_split(ROWS, [10, 30])[0].indices,
    "sklearn": lambda _: train_test_split(ROWS)[1],
    "kfold": lambda _: next(KFold(4, shuffle=True).split(ROWS))[1],
    "python": lambda _: random.sample(ROWS, 10),
    "default_rng": lambda _: np.random.default_rng().permutation(40)[:10],
    "own generator": lambda trial: np.random.default_rng(trial.seed).permutation(40)[:10],
    "randint": lambda _: torch.randint(5, (40,)),
    "multinomial": lambda _: torch.ones(40).multinomial(10),
    "unseeded Random": lambda _: random.Random().sample(ROWS, 10),
    "Random by id": lambda trial: random.Random(trial.id).sample(ROWS, 10),
    "python by clock": lambda _: random.seed(time.time()) or random.sample(ROWS, 10),
    "numpy by id": lambda trial: np.random.seed(trial.id) or np.random.permutation(40),
    "default_rng by clock": lambda _: np.random.default_rng(time.time_ns()).permutation(40),
    "sklearn by id": lambda trial: train_test_split(ROWS, random_state=trial.id)[1],
    "generator by id": lambda trial: torch.randperm(
        40, generator=torch.Generator().manual_seed(trial.id)
    ),
}


def step(model):
    torch.optim.SGD(model.parameters(), 0.1).step()


def splits_of_a_lineage(split, place, seed):
    seen = []

    def train(config, trial):
        def reach(here):
            if here == place:
                seen.append(tuple(map(int, split(trial))))

        if seed is not None:
            torch.manual_seed(trial.seed if seed == "trial" else seed)
        reach("before building")
        model = build(config)
        reach("before inherit")
        trial.inherit(model, EXAMPLE)
        reach("after inherit")
        step(model)
        return age(model)

    assert [trial.donor for trial in grid(train).trials] == [None, 0, 1]
    return seen


@pytest.mark.parametrize("place", ["before building", "before inherit", "after inherit"])
@pytest.mark.parametrize("split", SPLITS)
def test_a_lineage_draws_one_split_without_seeding(split, place):
    assert len(set(splits_of_a_lineage(SPLITS[split], place, None))) == 1


@pytest.mark.parametrize("place", ["before building", "before inherit", "after inherit"])
@pytest.mark.parametrize("seed", ["trial", 7])
def test_a_lineage_draws_one_split_after_seeding_torch_itself(seed, place):
    assert len(set(splits_of_a_lineage(SPLITS["random_split"], place, seed))) == 1


def test_a_first_trial_draws_what_the_code_would_draw_alone():
    def draws(config, trial=None):
        torch.manual_seed(7)
        model, before = build(config), [torch.randperm(9), torch.rand(9, dtype=torch.float64)]
        before += [torch.randint(9, (9,)), torch.randint(3, 9, (2, 3), dtype=torch.uint8)]
        before += [torch.ones(9).multinomial(4), torch.ones(2, 9).multinomial(12, True)]
        before += [np.random.RandomState(seed=1).rand(), random.Random(1).random()]
        evolve.inherit(model, EXAMPLE)
        seen.append([*before, torch.rand(2, 3), torch.randperm(5, dtype=torch.int32)])
        return 1

    seen = []
    draws({"width": 2})
    grid(draws, trials=1)
    torch.testing.assert_close(*seen, rtol=0, atol=0)


@pytest.mark.parametrize(("split", "warns"), [("sklearn by id", True), ("unseeded Random", False)])
def test_a_child_says_when_a_seed_that_its_code_chose_was_replaced(split, warns):
    def train(config, trial):
        SPLITS[split](trial)
        trial.inherit(model := build(config), EXAMPLE)
        return age(model)

    before = np.random.RandomState, np.random.seed, random.Random.seed, random.seed
    assert ["warnings" in trial.details for trial in grid(train).trials] == [False, warns, warns]
    assert before == (np.random.RandomState, np.random.seed, random.Random.seed, random.seed)


def test_a_data_set_that_seeds_each_example_keeps_those_seeds():
    class Synthetic:
        def __getitem__(self, row):
            return np.random.default_rng(row).random()

    def train(config, trial):
        trial.inherit(model := build(config), EXAMPLE)
        seen.append(Synthetic()[trial.id])
        return age(model)

    seen = []
    grid(train)
    assert seen == [Synthetic()[row] for row in range(3)]


def test_random_labels_stay_at_chance():
    generator = torch.Generator().manual_seed(0)
    x, y = torch.randn(200, 64, generator=generator), torch.randint(2, (200,), generator=generator)

    def train(config, trial):
        torch.manual_seed(trial.seed)
        valid, rows = torch.randperm(200).split([100, 100])
        model = nn.Sequential(nn.Linear(64, config["w"]), nn.ReLU(), nn.Linear(config["w"], 2))
        trial.inherit(model, x[:2])
        optimiser = torch.optim.Adam(model.parameters(), 0.003)
        for _ in range(40):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimiser.step()
        return (model(x[valid]).argmax(1) == y[valid]).float().mean()

    run = grid(train, parameters={"w": {"values": [*range(64, 70)]}}, objectives="acc")
    assert run.trials[-1].lineage_epochs == 6
    assert max(trial.metrics["acc"] for trial in run.trials) < 0.62


def test_each_fold_keeps_its_split_and_each_trial_draws_its_own_batches():
    splits, batches = [], []

    def train(config, trial):
        for fold in range(2):
            splits.append((fold, *torch.randperm(40).tolist()))
            trial.inherit(model := build(config), EXAMPLE)
            step(model)
            batches.append(tuple(torch.randint(1000, (config["width"] + 4,))[:4].tolist()))
        return age(model)

    grid(train)
    assert (len(set(splits)), len(set(batches))) == (2, 6)


def test_onward_training_and_imported_lineages_keep_the_split():
    seen = []

    def train(config, trial):
        seen.append((trial.seed, random.random(), *torch.randperm(9).tolist()))
        trial.inherit(model := build(config), EXAMPLE)
        return age(model)

    first = grid(train)
    evolve.retrain(first, function=train, onward=True, quiet=True)
    wider = {"width": {"values": [2, 3, 4, 5]}}
    second = grid(train, parameters=wider, from_run=str(first.folder), seed=9)
    assert second.best.metrics["rounds"] == 4
    assert (len(seen), len(set(seen))) == (5, 1)


def test_population_training_keeps_each_lineages_seed_and_fold():
    def train(config, trial):
        own = [trial.seed, config["fold"], random.random()]
        assert trial.load() in (None, own)
        trial.save(own)
        return config["lr"]

    parameters = {"lr": {"min": 0.0, "max": 1.0}, "fold": {"min": 0, "max": 9}}
    run = sweep(
        train, parameters=parameters, strategy="pbt", trials=24, evolution={"population": 4}
    )
    assert {trial.state for trial in run.trials} == {"complete"}


@pytest.mark.parametrize(("name", "more"), [("fold", {}), ("site", {"inherit": False})])
def test_a_swept_split_keeps_lineages_apart(name, more):
    def train(config, trial):
        trial.inherit(model := build(config), EXAMPLE)
        return age(model)

    run = grid(train, parameters=WIDTHS | {name: {"values": [0, 1], **more}})
    for value in (0, 1):
        assert [t.metrics["rounds"] for t in run.trials if t.genome[name] == value] == [1, 2, 3]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("seed dataSeed SEED fold_idx kfold data.split random_state val_frac test_size", True),
        ("n_train held_out_subject dataset data_path cv repeat train.samples", True),
        ("lr width batch_size val_batch_size num_train_epochs max_train_steps unfold", False),
    ],
)
def test_parameters_that_choose_a_split_are_known_by_name(names, expected):
    parameters = read_parameters({name: {"value": 1} for name in names.split()}, Place(), False)
    assert [p.gene.name for p in parameters if chooses_split(p) != expected] == []


SCRIPT = """
    import random, sys
    import numpy as np, torch, evolve, looping

    early = [random.random(), np.random.rand(), np.random.default_rng().random(), hash("id")]
    early += [random.Random().random(), np.random.RandomState(int(sys.argv[1][-1])).rand()]
    model = looping.build({"width": int(sys.argv[1][-1])})
    between = torch.utils.data.random_split(range(40), [10, 30])[0].indices
    evolve.inherit(model, looping.EXAMPLE)
    print(early, between, torch.randn(3), file=open("../splits", "a"))
    evolve.log(rounds=looping.age(model))
"""


@pytest.mark.slow
def test_an_unseeded_script_draws_one_split(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(build.__code__.co_filename), os.pathsep)
    file = "method: grid\nparameters: {width: {values: [2, 3]}}"
    run, _ = sweep_script(SCRIPT, file, "--objectives", "rounds:max", "--executor", "inline")
    assert run.best.metrics["rounds"] == 2
    with open("splits") as lines:
        first, second = lines
    assert first == second


def test_a_scripts_processes_draw_unlike_each_other():
    script = """
        import subprocess, sys
        draw = [sys.executable, "-c", "import random; print(random.random())"]
        print(f"kinds={len({subprocess.check_output(draw) for _ in range(3)})}")
    """
    file = "method: grid\nparameters: {width: {value: 2}}"
    run, _ = sweep_script(script, file, "--objectives", "kinds:max", "--executor", "inline")
    assert run.best.metrics["kinds"] == 3


def test_workers_order_a_set_alike(monkeypatch):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    local = {"executor": "local", "stream": "cpu", "workers": 1, "trials": 1}
    runs = [grid(lambda _: hash("patient") % 10**9, out=out, **local) for out in "ab"]
    assert runs[0].best.metrics == runs[1].best.metrics


MODULE = """
    import torch, looping

    ROWS = torch.randperm(400)

    def train(config, trial):
        trial.inherit(model := looping.build(config), looping.EXAMPLE)
        return {"rounds": looping.age(model), "rows": ROWS[:9].double().square().sum()}
"""


def test_a_split_drawn_at_import_is_not_inherited_across_two_draws(monkeypatch):
    write("drawn_at_import.py", MODULE)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "drawn_at_import", raising=False)
    import drawn_at_import

    grid(drawn_at_import.train, trials=2, out="run")
    drawn_at_import.ROWS = torch.randperm(400)  # as when the program is started again
    run = grid(drawn_at_import.train, trials=3, out="run", resume=True)
    assert [trial.metrics["rounds"] for trial in run.trials] == [1, 2, 1]
    assert "ROWS" in run.trials[2].details["warnings"][0]


def test_no_weights_cross_an_edit_of_the_code_which_may_have_changed_the_split(monkeypatch):
    write("edited_between_runs.py", MODULE)
    monkeypatch.syspath_prepend(".")
    from edited_between_runs import train

    grid(train, trials=2, out="run")
    write("edited_between_runs.py", MODULE.replace(":9", ":99"))
    run = grid(train, trials=3, out="run", resume=True)
    assert [trial.metrics["rounds"] for trial in run.trials[:3]] == [1, 2, 1]


def test_a_trials_own_seed_is_never_replaced_by_its_donors():
    def train(config, trial):
        trial.save((trial.load() or 0) + 1)
        return {"loss": config["lr"], "draw": np.random.default_rng(trial.own_seed).random()}

    keys = {"strategy": "pbt", "trials": 6, "evolution.population": 2, "executor": "inline"}
    parameters = {"lr": {"min": 0.1, "max": 1.0}}
    trials = evolve.sweep(train, parameters=parameters, objectives="loss:min", **keys).trials
    assert any(trial.donor is not None for trial in trials)
    assert len({trial.metrics["draw"] for trial in trials}) == 6
