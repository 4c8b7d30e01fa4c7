"""Which W&B run is the trial's, and W&B's idioms, with the real client."""

import json
import os

import pytest

import evolve
from sweeping import LOSS, sweep_script

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.slow]
EARLY = {"early_terminate": {"min_iter": 1}}


def sweep(function, values=(1,), **more):
    keys = {"parameters": {"x": {"values": list(values)}}, "method": "grid", "objectives": "loss"}
    return evolve.sweep(function, **keys | more, executor="inline", quiet=True)


@pytest.fixture
def wandb():
    import wandb

    return wandb


def work(run, *losses, exit_code=0):
    for loss in losses:
        run.log({"loss": loss})
    run.finish(exit_code=exit_code)


def nested(wandb, score, other):
    main = wandb.init()
    work(wandb.init(reinit="create_new"), other)
    work(main, score, score)


def disabled_beside(wandb, score, other):
    main = wandb.init()
    wandb.init(mode="disabled")
    wandb.log({"loss": other})
    work(main, score, score)


def disabled_first(wandb, score, other):
    work(wandb.init(mode="disabled"), other)
    work(wandb.init(name="real"), score, score)


def folds_first(wandb, score, other):
    for fold in range(2):
        work(wandb.init(name=f"fold-{fold}"), other)
    work(wandb.init(), score, score)


def evaluation_after(wandb, score, other):
    work(wandb.init(), score, score)
    work(wandb.init(job_type="eval"), other, exit_code=1)


def reopened(wandb, score, other):
    main = wandb.init()
    work(main, score)
    del os.environ["WANDB_RUN_ID"]
    wandb.teardown()
    work(wandb.init(), other)
    work(wandb.init(id=main.id, resume="must"), score)


def settled(wandb, score, other):
    for fold in range(2):
        work(wandb.init(group="folds", name=str(fold)), other)
    evolve.log(loss=score)
    evolve.log(loss=score)


@pytest.mark.parametrize(
    "shape",
    [nested, disabled_beside, disabled_first, folds_first, evaluation_after, reopened, settled],
)
def test_other_runs_neither_score_nor_stop_a_trial(wandb, shape):
    trials = iter([(0.5, -9), (0.1, 9)])
    swept = sweep(lambda: shape(wandb, *next(trials)), (1, 2), **EARLY)
    assert [(t.state, t.metrics, t.curves) for t in swept.trials] == [
        ("complete", {"loss": score}, {"loss": [score, score]}) for score in (0.5, 0.1)
    ]


def test_a_lone_run_with_a_name_is_stopped_early_once_a_trial_has_shown_it_to_be_alone(wandb):
    def train():
        run = wandb.init(name="mine", mode="disabled")
        for _ in range(3):
            logged.append(run.config.x)
            run.log({"loss": run.config.x})

    logged = []
    assert [t.state for t in sweep(train, (1, 2), **EARLY).trials] == ["complete", "pruned"]
    assert logged == [1, 1, 1, 2]


def test_a_score_that_is_in_doubt_or_comes_from_a_failed_run_fails_its_trial(wandb):
    def only_folds():
        for fold in range(2):
            work(wandb.init(name=str(fold)), fold)

    def only_nested():
        with wandb.init():
            work(wandb.init(reinit="create_new"), 0)

    acts = [
        lambda: work(wandb.init(), 5),
        lambda: work(wandb.init(), 0, exit_code=1),
        only_folds,
        only_nested,
    ]
    swept = sweep(lambda: acts.pop(0)(), range(4))
    assert swept.best.id == 0
    assert [trial.error.partition(". ")[0] for trial in swept.trials[1:]] == [
        "its W&B run was finished with exit_code=1",
        "2 W&B runs logged loss, and which is the trial's own is not clear",
        "loss was not logged by the trial's own W&B run",
    ]


def test_wandbs_idioms(wandb, here):
    def train(epochs=3, resume_from=None):
        run = wandb.init(dir=".", config={"lr": 1})
        seen.update(name=run.name, project=run.project, entity=run.entity, lr=run.config.lr)
        run.define_metric("val/*", summary="max,mean")
        for accuracy in (0.2, 0.9, 0.4)[:epochs]:
            wandb.log({"val/acc": accuracy})
        assert resume_from is None

    seen = {}
    file = {"project": "mine", "entity": "us", "method": "grid"}
    swept = sweep(train, (1, 2), config=file, objectives="val/acc.max", trials=1)
    assert swept.best.metrics == {"val/acc": 0.4, "val/acc.max": 0.9, "val/acc.mean": 0.5}
    assert seen.pop("name").startswith("trial-0-")
    assert seen == {"project": "mine", "entity": "us", "lr": 1}
    assert not (here / "wandb").exists()
    (warning,) = swept.best.details["warnings"]
    assert "not seen to read x," in warning and "It read lr," in warning


SCRIPT = """
    import os, subprocess, sys, wandb

    def other(environment, **options):
        if os.fork() == 0:
            os.environ.update(environment)
            run = wandb.init(**options)
            run.log({"loss": 9})
            run.finish()
            os._exit(0)
        assert os.wait()[1] == 0

    if os.environ["EVOLVE_TRIAL"] == "1":
        wandb.init().log({"loss": 0})
        wandb.finish(exit_code=1)
        sys.exit(0)
    other({}, mode="disabled")
    other({"RANK": "1"})
    other({})
    with wandb.init(config={"lr": 0.1}) as run:
        run.log({"loss": run.config.lr})
        other({}, mode="disabled")
        if os.fork() == 0:
            os.environ["RANK"] = "1"
            run.log({"loss": 9})
            os._exit(0)
        os.wait()
        second = "import wandb; wandb.init().log({'loss': 9})"
        subprocess.run([sys.executable, "-c", second], check=True)
        sys.exit(0)
"""


def test_a_scripts_other_processes_do_not_count_and_a_failed_run_does_not_win():
    swept, said = sweep_script(
        SCRIPT, "method: grid\nparameters: {learning_rate: {values: [1, 2]}}\n" + LOSS
    )
    assert [trial.state for trial in swept.trials] == ["complete", "failed"]
    assert (swept.best.metrics, swept.best.curves) == ({"loss": 0.1}, {"loss": [0.1]})
    assert "not seen to read learning_rate" in said and "It read lr," in said


def test_the_same_holds_for_a_script_that_is_read_afterwards():
    script = """
        import wandb
        run = wandb.init()
        run.define_metric("loss", summary="min")
        for loss in (3, 1, 2):
            run.log({"loss": loss})
        run.finish(exit_code=run.config.code)
        run = wandb.init(job_type="eval")
        run.define_metric("loss", summary="min")
        run.log({"loss": 0})
    """
    file = {
        "method": "grid",
        "parameters": {"code": {"values": [0, 1]}},
        "command": ["${interpreter}", "-I", "${program}"],
    }
    text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in file.items())
    swept, _ = sweep_script(script, text, "--objectives", "loss.min")
    assert [trial.state for trial in swept.trials] == ["complete", "failed"]
    assert swept.best.metrics == {"loss": 2, "loss.min": 1}
