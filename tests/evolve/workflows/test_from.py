"""`--from`: a new run that knows another's trials."""

import itertools
import shlex
import shutil
from pathlib import Path

import optuna
import pytest

import evolve
from commands import refused, run
from evolve.settings import Settings
from pages import TOY
from sweeping import write

pytestmark = pytest.mark.usefixtures("here")


def table(name, top, shift=0):
    rows = (
        f"{a},{b},{c},{shift + 90 - (a - 8) ** 2 - (b - 2) ** 2 + c},{a + b + c + 1},{a * b}"
        for a, b, c in itertools.product(range(top), range(5), range(4))
    )
    Path(name).write_text("\n".join(["x_a,x_b,x_c,valid_acc,flops,loss", *rows]))
    return f"table:{name}"


def first_run(top=6, **settings):
    settings = {"strategy": "nsga2", "trials": 30, "quiet": True} | settings
    return evolve.search(space=table("first.csv", top), out="first", **settings)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def own(found):
    return [trial for trial in found.trials if not trial.imported]


@pytest.mark.parametrize("strategy", ["surrogate", "aging", "random", "grid", "optuna:tpe"])
def test_a_wider_range_repeats_nothing_and_has_all_its_trials(strategy, caplog):
    first = first_run()
    flags = ("--from", "first", "--strategy", strategy, "--trials", 5, "--out", "second")
    ran = run("search", "--space", table("wide.csv", 12), *flags)
    second = evolve.load("second")
    assert "Took 30 of the 30 trials" in caplog.text
    assert "[5/5 " in ran.err
    assert [t.metrics for t in second.trials[:30]] == [t.metrics for t in first.trials]
    assert len({trial.key for trial in second.trials}) == len(second.trials) == 35
    rows = run("leaderboard", "second", "--all", "--format", "json").json()
    assert [row["imported"] and row["imported"]["trial"] for row in rows] == [
        *range(30),
        *[None] * 5,
    ]
    assert run("leaderboard", "second").out.count("imported") == 30
    assert len(second.study.get_trials(states=[optuna.trial.TrialState.COMPLETE])) == 35


def test_a_narrower_range_and_other_objectives(caplog):
    first = first_run(top=12)
    fit = [trial.genome for trial in first.trials if trial.genome["x_a"] < 6]
    flags = ("--from", "first", "--objectives", "loss", "--trials", 3, "--out", "second")
    run("search", "--space", table("narrow.csv", 6), *flags)
    second = evolve.load("second")
    assert f"Left out: {30 - len(fit)} because x_a is out of range" in caplog.text
    assert [trial.genome for trial in second.trials if trial.imported] == fit
    assert second.settings.strategy == "nsga2"
    assert second.best.metrics["loss"] == min(trial.metrics["loss"] for trial in second.trials)


def test_on_other_data_trials_only_guide(caplog):
    first = first_run(top=2)
    flags = ("--from", "first", "--trials", 40, "--out", "second")
    run("search", "--space", table("harder.csv", 2, shift=-20), *flags)
    second = evolve.load("second")
    assert "30 because the data differs" in caplog.text
    assert own(second)[0].parents
    assert {trial.key for trial in first.trials} < {trial.key for trial in own(second)}
    assert second.front
    assert not any(trial.imported for trial in second.front)
    assert {trial.number for trial in second.study.best_trials} == {t.id for t in second.front}
    assert len(second.leaderboard()) == 40


def test_weights_are_inherited_and_the_first_run_is_neither_changed_nor_needed():
    first = evolve.search(**TOY, strategy="aging", evolution={"population": 4}, trials=8, out="a")
    before = files("a")
    second = evolve.search(from_run="a", trials=1, out="b", quiet=True)
    assert files("a") == before
    (child,) = own(second)
    assert child.details["lineage"][-1] == child.donor
    assert child.prior_epochs == first.trials[child.donor].lineage_epochs

    shutil.rmtree("a")
    run("resume", "b", "--trials", 4)
    later = own(evolve.load("b"))
    assert len(later) == 4
    assert all(trial.details["lineage"] for trial in later)
    run("repeat", "b", "--out", "c")
    assert [t.genome for t in evolve.load("c").trials] == [
        t.genome for t in evolve.load("b").trials
    ]


def test_lost_weights_are_told_and_the_trial_is_kept(caplog):
    evolve.search(**TOY, strategy="aging", trials=3, out="a")
    shutil.rmtree("a/blobs")
    second = evolve.search(from_run="a", trials=1, out="b", quiet=True)
    assert "imported without its weights" in caplog.text
    assert [bool(trial.blobs) for trial in second.trials] == [False, False, False, True]


def test_a_new_gene_and_a_removed_one():
    evolve.search(**TOY, strategy="random", trials=6, out="a")
    usual = Settings().train.momentum
    new = evolve.search(from_run="a", genes={"train.momentum": [0.5, usual]}, out="b", quiet=True)
    assert [(t.genome["train.momentum"], t.guide) for t in new.trials[:6]] == [(usual, False)] * 6

    beyond = evolve.search(from_run="a", genes={"train.momentum": [0.1, 0.2]}, out="c", quiet=True)
    assert [(t.genome["train.momentum"], t.guide) for t in beyond.trials[:6]] == [(0.2, True)] * 6

    run("search", "--from", "b", "--set", "genes.train.momentum=null", "--out", "d")
    removed = evolve.load("d").trials
    assert not any("train.momentum" in trial.genome for trial in removed)
    differed = [trial.genome["train.momentum"] != usual for trial in new.trials]
    assert [trial.guide for trial in removed[:12]] == differed
    assert any(differed)


def test_a_refused_resume_gives_the_command_that_works():
    first_run()
    said = refused("resume", "first", "--trials", 2, "--set", "objectives=loss")
    program, *words = shlex.split(said.splitlines()[-1])
    assert [program, *words[:1], *words[-2:]] == ["evolve", "search", "--from", "first"]
    run(*words, "--out", "second")
    assert len(evolve.load("second").trials) == 32


def test_a_sweep_with_a_widened_file_is_offered_and_takes_the_old_trials():
    write("train.py", "import sys, evolve; evolve.log({'loss': int(sys.argv[1][-1])})")
    text = "program: train.py\nmethod: grid\nmetric: {name: loss}\nparameters: {x: {values: %s}}"
    command = ("sweep", "sweep.yaml", "--executor", "inline", "--out", "first", "--resume")
    write("sweep.yaml", text % [1, 2])
    run(*command)
    write("sweep.yaml", text % [0, 1, 2])
    offer = refused(*command).splitlines()[-1].strip()
    assert offer == "evolve sweep sweep.yaml --executor inline --from first"
    run(*offer.split()[1:], "--out", "second")
    assert [trial.genome for trial in own(evolve.load("second"))] == [{"x": 0}]


@pytest.mark.parametrize(
    "source",
    [
        "sqlite:///study.db",
        "sqlite:///study.db?timeout=10#mine",
        "sqlite+pysqlite:///file:study.db?mode=ro&uri=true",
        "study.db#mine",
        "study.log",
    ],
)
def test_an_optuna_study(source):
    def objective(trial):
        x = trial.suggest_float("x", 0, 2)
        trial.report(x + 1, 0)
        return x

    journal = optuna.storages.journal.JournalFileBackend
    file = Path("study.db" if ".db" in source else "study.log")
    storage = (
        f"sqlite:///{file}"
        if ".db" in source
        else optuna.storages.JournalStorage(journal(str(file)))
    )
    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(storage=storage, study_name="mine", sampler=sampler)
    study.optimize(objective, 8)
    before = file.read_bytes()

    def sweep(source, goal="minimize"):
        return evolve.sweep(
            lambda config: {"loss": config["x"]},
            parameters={"x": {"min": 0.0, "max": 1.2}},
            metric={"name": "loss", "goal": goal},
            from_run=source,
            trials=2,
            executor="inline",
            quiet=True,
        )

    fit = [trial.value for trial in study.trials if trial.value <= 1.2]
    found = sweep(source)
    assert [t.metrics["loss"] for t in found.trials if t.imported] == fit
    assert found.trials[0].curves == {"loss": [fit[0] + 1]}
    assert len(own(found)) == 2
    assert file.read_bytes() == before
    with pytest.raises(evolve.UsageError, match="do not match the objectives"):
        sweep(source, "maximize")
    with pytest.raises(evolve.UsageError, match="Choose from: mine"):
        sweep(f"{file}#other")


def study_of_sizes(sizes, objective, **keys):
    study = optuna.create_study(storage="sqlite:///old.db", **keys)
    for size in sizes:
        study.enqueue_trial({"size": size})
    study.optimize(objective, len(sizes))
    return study


def sweep_from_study(size, objectives="loss"):
    keys = {"trials": 2, "from_run": "old.db", "executor": "inline", "quiet": True}
    return evolve.sweep(
        lambda config: 2.0, parameters={"size": size}, objectives=objectives, **keys
    )


def test_a_trial_that_broke_a_studys_constraint_stays_off_the_front(caplog):
    def objective(trial):
        size = trial.suggest_float("size", 0, 1)
        trial.set_constraint("memory", size - 0.6)
        return 1 - size

    study = study_of_sizes([0.2, 0.55, 0.95], objective)
    found = sweep_from_study({"min": 0.0, "max": 1.0})
    assert found.best.genome == study.best_params == {"size": 0.55}
    assert "1 broke the study's constraints" in caplog.text


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_named_value_of_a_study_with_the_other_direction_is_refused():
    study = study_of_sizes([0.2], lambda t: t.suggest_float("size", 0, 1), direction="maximize")
    study.set_metric_names(["loss"])
    with pytest.raises(evolve.UsageError, match=r"maximises loss.* loss:max"):
        sweep_from_study({"min": 0.0, "max": 1.0})


def test_a_studys_stepped_values_fit_a_quantised_parameter():
    study_of_sizes([0.3, 0.4, 0.5, 0.7], lambda trial: trial.suggest_float("size", 0, 1))
    found = sweep_from_study({"distribution": "q_uniform", "min": 0.3, "max": 0.7, "q": 0.1})
    assert [round(t.genome["size"], 6) for t in found.trials] == [0.3, 0.4, 0.5, 0.7, 0.6]


def test_the_trials_of_a_sweep_with_another_command_only_guide(caplog):
    write("train.py", "import sys; print(f'loss={sys.argv[1]}')")
    text = "command: [python, train.py, %d]\nmetric: {name: loss}\nparameters: {x: {values: [1]}}"
    command = ("sweep", "sweep.yaml", "--executor", "inline", "--strategy", "grid", "--out")
    write("sweep.yaml", text % 1)
    run(*command, "first")
    write("sweep.yaml", text % 5)
    run(*command, "second", "--from", "first")
    assert "1 because the command differs" in caplog.text
    assert evolve.load("second").best.metrics["loss"] == 5


def test_what_cannot_be_a_source_is_refused_before_anything_is_written():
    first_run()
    search = ("search", "--space", "toy:Toy", "--out", "second")
    assert "none of its genes" in refused(*search, "--from", "first")
    assert "as an Optuna storage" in refused(*search, "--from", "sqlite:///missing.db")
    assert "as an Optuna storage" in refused(*search, "--from", "first.csv")
    assert "--start-from" in refused(*search, "--from", "first", "--strategy", "pbt")
    assert "guide_only" in refused(*search, "--set", "guide_only=true")
    assert sorted(path.name for path in Path().iterdir()) == ["first", "first.csv"]
    assert Settings(from_run="mysql://me:p@ss@db/x").from_run == "mysql://me:***@db/x"


@pytest.mark.slow
def test_the_first_child_of_networks_inherits_even_at_another_width():
    small = {"epochs": 1, "init_channels": 4, "network.blocks": 1, "data.limit": 150}
    first = evolve.search(
        **small,
        space="micro",
        strategy="surrogate",
        executor="inline",
        trials=4,
        out="a",
        quiet=True,
    )
    for out, changes in (("b", {}), ("c", {"init_channels": 6})):
        second = evolve.search(from_run="a", trials=1, out=out, quiet=True, **changes)
        (child,) = own(second)
        assert child.state == "complete"
        assert child.inherited > 0.1
        assert child.prior_epochs == first.trials[child.donor].lineage_epochs
        assert second.trials[0].guide == bool(changes)

    other = evolve.search(from_run="a", trials=1, out="d", quiet=True, data={"limit": 120})
    assert [(t.guide, bool(t.blobs)) for t in other.trials] == [(True, False)] * 4 + [(False, True)]
    assert other.front == own(other)

    guide = next(trial for trial in second.trials if trial.guide and trial.blobs)
    assert "only guides" in refused("export", "c", "--trial", guide.id, "--out", "model")
    onward = evolve.retrain("c", [guide.id], onward=True, epochs=1, quiet=True)
    assert 0.1 < onward.best.inherited < 1
