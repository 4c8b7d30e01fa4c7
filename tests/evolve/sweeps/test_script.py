"""Real scripts, with the real W&B client."""

import json
import math
import os
from pathlib import Path

import psutil
import pytest

import evolve
from cluster import ray_cluster
from commands import alive, run, started, until
from sweeping import LOSS, WANDB_SCRIPT, WANDB_SWEEP, printed_values, sweep_script, write

pytestmark = pytest.mark.usefixtures("here")
ONE = "method: grid\nparameters: {lr: {value: 0.1}}\n" + LOSS


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("epoch=3 val/loss=1e-3, acc = 91.5%", {"epoch": 3, "val/loss": 1e-3, "acc": 91.5}),
        ("\x1b[32mloss=tensor(-0.25, grad_fn=<X>)\x1b[0m\r", {"loss": -0.25}),
        ("10%| loss=0.9]\r100%| loss=0.4]", {"loss": 0.4}),
        ("Done with loss=2.", {"loss": 2.0}),
        ("loss=1,234.5, n=12,345,678 a=1,b=2", {"loss": 1234.5, "n": 12345678, "a": 1, "b": 2}),
        ("loss=np.float64(−0.5) epoch=1 100%|", {"loss": -0.5, "epoch": 1}),
        ("a=1,234 b=0,25 c=1.234,5 d=1'234.5 e=1.2k f=3/4 g=1:30 h=1_000 i=1 234.5", {}),
        ("a=1 234.5 b=1\u202f234 c=1.5 e-3 d=1.5 x 10^-3 e=tensor([0.1, 0.2]) f=2", {"f": 2}),
        ("a=tensor([0.5], device='cuda:0') b=2 x=3 c=4 epochs", {"a": 0.5, "b": 2, "x": 3, "c": 4}),
        ("--lr=0.1 model=3b version=1.2.3 mode=inference a==1", {}),
    ],
)
def test_printed_values(line, values):
    assert printed_values(line) == values


def check_wandb_sweep(swept, trials):
    assert len(swept.trials) == trials
    assert {trial.state for trial in swept.trials} == {"complete", "pruned"}
    for trial in swept.trials:
        base = 7 + abs(math.log10(trial.genome["lr"]) + 2)
        epochs = range(1, 5) if trial.state == "complete" else range(1, int(trial.epochs) + 1)
        assert trial.curves["val.loss"] == pytest.approx([base + 1 / epoch for epoch in epochs])
        assert trial.state == "complete" or trial.epochs in (1, 3)
        assert ("done" in trial.metrics) == (trial.state == "complete")
        assert not trial.details


def kill_and_resume(here, trials, *flags):
    """Kill the controller while trial 2 is under way, and finish from the record alone."""
    write("project/train.py", WANDB_SCRIPT)
    write("project/offset.txt", "7")
    file, hold = write("project/sweep.yaml", WANDB_SWEEP), here / "hold"
    write(f"{hold}-2", "")
    flags = ("--out", "run", "--trials", trials, "--workers", 1, "--seed", 3, *flags)
    with started("sweep", file, *flags, log=here / "log", env={"HOLD": str(hold)}) as controller:
        pid = until(lambda: controller.poll() is not None or (hold.exists() and hold.read_text()))
        assert controller.poll() is None, (here / "log").read_text()
        script = psutil.Process(int(pid))
        tree = [script, *script.children(recursive=True)]
        before = evolve.load("run").trials[:2]
    until(lambda: not alive(tree))
    Path(f"{hold}-2").unlink()
    file.unlink()
    run("resume", "run")

    swept = evolve.load("run")
    assert swept.trials[:2] == before
    assert swept.trials[2].attempt == 1
    check_wandb_sweep(swept, trials)


@pytest.mark.slow
def test_a_wandb_script_runs_bayes_with_hyperband_and_survives_a_kill(here):
    kill_and_resume(here, 11)
    assert sorted(os.listdir("project")) == ["offset.txt", "train.py"]


@pytest.mark.slow
def test_it_does_so_on_ray_from_a_copy_of_its_folder(here, monkeypatch):
    monkeypatch.setenv("HOLD", str(here / "hold"))
    with ray_cluster(here / "cluster", CPU=1) as cluster:
        kill_and_resume(here, 4, "--ray-address", cluster.address)
    assert list(here.glob("cluster/head/tmp/**/offset.txt"))


@pytest.mark.slow
def test_torchrun_gets_its_port_and_each_value_counts_once():
    script = """
        import os, evolve
        evolve.log(loss=1 + int(os.environ["RANK"]), port=int(os.environ["MASTER_PORT"]))
        print("loss=5")
        if os.environ["RANK"] == "1":
            evolve.log({"late": 4})
        evolve.log(given=int(__import__("sys").argv[1]))
    """
    launcher = "[torchrun, --nproc_per_node=2, '${program}', '${port}']"
    swept, _ = sweep_script(script, f"{ONE}command: {launcher}", "--objectives", "loss,late:min")
    (trial,) = swept.trials
    assert (trial.curves["loss"], trial.curves["late"]) == ([1], [4])
    assert trial.metrics["port"] == trial.metrics["given"] != 29500


@pytest.mark.slow
def test_a_contradicted_setting_is_warned_of_and_wandb_gets_one_run(here):
    script = """
        import wandb
        run = wandb.init(mode="disabled", config={"lr": 0.5, "depth": 1, "opt": {"beta": 0}})
        assert dict(run.config["opt"]) == {"beta": 0.9}
        wandb.config.width = 3
        for step in range(2):
            wandb.log({"loss": run.config.depth, "decay": 0.5**step, "batch": 64})
        open(run.dir + "/model.pt", "w").close()
    """
    values = {"lr": 1e-05, "depth": 4, "width": 8, "decay": 0.9, "batch": 32}
    parameters = {name: {"value": value} for name, value in values.items()}
    parameters["opt"] = {"parameters": {"beta": {"value": 0.9}}}
    sweep = f"method: grid\n{LOSS}parameters: {json.dumps(parameters)}"
    swept, said = sweep_script(script, sweep, "--wandb", "mine")

    assert swept.best.metrics["loss"] == 4
    warned = {line.split()[5] for line in said.splitlines() if "changes nothing" in line}
    assert warned == {"lr", "width", "batch"}
    assert not list(here.glob("run/trials/**/*.wandb"))
    assert (here / "run/trials/0/wandb-files/model.pt").exists()


@pytest.mark.slow
def test_a_script_that_cannot_be_listened_to_is_read_afterwards():
    script = """
        import wandb
        with wandb.init() as run:
            for step in range(300):
                run.log({"val": {"loss": run.config.lr + step}, "pad": "x" * 500})
            run.summary["best"] = 3
    """
    command = "command: ['${interpreter}', -I, '${program}']"
    swept, said = sweep_script(script, ONE + command, "--objectives", "val.loss")
    assert swept.best.curves["val.loss"] == [0.1 + step for step in range(300)]
    assert swept.best.metrics["best"] == 3
    assert "read only when it ends" in said


def test_values_arrive_as_arguments_and_each_trial_has_its_own_folder_and_log(here, monkeypatch):
    write("site/sitecustomize.py", "import builtins; builtins.CUSTOMISED = 1")
    monkeypatch.setenv("PYTHONPATH", str(here / "site"))
    monkeypatch.setenv("DATA", "a b")
    script = """
        import json, os, sys
        saved = [sys.argv[2:], json.load(open(sys.argv[1])), os.getcwd()]
        json.dump(saved, open(os.environ["EVOLVE_TRIAL_DIR"] + "/seen", "w"))
        print("trial", os.environ["EVOLVE_TRIAL"], f"loss={CUSTOMISED}", end="", file=sys.stderr)
    """
    texts = ["$(touch x); 'y' `z`", "two\nlines é"]
    command = ["${interpreter}", "${program}", "${args_json_file}", "${envvar:DATA}", "${args}"]
    sweep = f"method: grid\n{LOSS}command: {json.dumps(command)}\n"
    swept, _ = sweep_script(script, sweep + f"parameters: {{t: {{values: {json.dumps(texts)}}}}}")

    for number, text in enumerate(texts):
        seen = json.loads(Path(f"run/trials/{number}/seen").read_text())
        assert seen == [["a b", f"--t={text}"], {"t": text}, str(here / "project")]
        assert Path(f"run/logs/trial-{number}.log").read_text() == f"trial {number} loss=1"
        assert swept.trials[number].metrics == {"loss": 1}
    assert "a b" not in Path("run/study.journal").read_text()


def test_a_printed_setting_may_be_rounded_but_not_wrong():
    values = "{lr: {value: 0.0123456}, beta: {value: 0.995}, loss: {value: mse}}"
    script = "print('lr=1.23e-02 beta=0.999 loss=4')"
    swept, said = sweep_script(script, f"method: grid\nparameters: {values}\n{LOSS}")
    assert swept.best.metrics == {"loss": 4}
    assert said.count("changes nothing") == 1
    assert "logged beta as 0.999" in said


def test_each_way_of_failing_is_explained():
    script = """
        import os, sys
        act = sys.argv[1].partition("=")[2]
        print("accuracy=0.5 val_loss=0.2")
        if act == "raise": raise ValueError("bad luck")
        if act == "die": os.kill(os.getpid(), 9)
        if act == "diverge": print("loss=nan")
    """
    sweep = "method: grid\nparameters: {act: {values: [mute, raise, die, diverge]}}\n" + LOSS
    swept, _ = sweep_script(script, sweep, code=1)
    assert [trial.error for trial in swept.trials] == [
        "loss was never reported; the trial gave: accuracy, val_loss",
        "the script exited with code 1: ValueError: bad luck",
        "the script was killed (SIGKILL), perhaps for running out of memory: "
        "accuracy=0.5 val_loss=0.2",
        "diverged: loss is not finite",
    ]


def test_a_printed_number_that_is_in_doubt_fails_its_trial():
    script = "import sys; print('loss=0.1'); print('loss=' + sys.argv[1][4:])"
    sweep = "method: grid\nparameters: {x: {values: ['1,234.5', '7', '1,234', '2k']}}\n" + LOSS
    swept, _ = sweep_script(script, sweep, "--executor", "inline")
    assert [t.metrics["loss"] for t in swept.trials[:2]] == [1234.5, 7]
    assert [t.error[:26] for t in swept.trials[2:]] == [
        "loss was given as '1,234',",
        "loss was given as '2k', wh",
    ]


def test_the_cause_of_a_failure_is_its_exception():
    script = """
        import subprocess, sys
        act = sys.argv[1].partition("=")[2]
        if act == "lines": raise ValueError("sizes differ:\\n  a is 3\\n  ^^^^")
        if act == "syntax": compile("x = = 1", "model.py", "exec")
        if act == "surrogate": raise OSError("no file \\udcff")
        if act == "child": subprocess.run([sys.executable, __file__, "=syntax"], check=True)
    """
    sweep = "method: grid\nparameters: {act: {values: [lines, syntax, surrogate, child]}}\n"
    swept, _ = sweep_script(script, sweep + LOSS, "--executor", "inline", code=1)
    assert [t.error.removeprefix("the script exited with code 1: ") for t in swept.trials] == [
        "ValueError: sizes differ:\n  a is 3\n  ^^^^",
        "SyntaxError: invalid syntax",
        "OSError: no file \\udcff",
        "SyntaxError: invalid syntax",
    ]


@pytest.mark.parametrize(
    ("option", "code", "said"),
    [
        ("'--flag', action='store_true'", 1, "pass ${args_no_boolean_flags} in `command`"),
        ("'--flag', type=bool", 0, "evolve set --flag to False"),
        ("'--mark'", 0, "read flag, so the sweep may have no effect"),
    ],
)
def test_an_argument_that_does_not_arrive_is_explained(option, code, said):
    script = f"""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument({option})
        parser.parse_known_args()
        print("loss=1")
    """
    sweep = "method: grid\nparameters: {flag: {value: false}}\n" + LOSS
    assert said in sweep_script(script, sweep, "--executor", "inline", code=code)[1]


def test_without_a_metric_trials_are_timed_and_a_long_curve_is_thinned():
    script = "for step in range(20000): print(f'step={step}')"
    swept, _ = sweep_script(script, "method: grid\nparameters: {x: {value: 1}}")
    assert swept.best.metrics["step"] == 19999
    assert swept.best.metrics["seconds"] > 0
    assert swept.best.curves["step"][:500] == list(range(500))
    assert len(swept.best.curves["step"]) < 2000


LEAVES_A_DAEMON = """
    import os, sys, time
    x, pids = int(sys.argv[1][4:]), os.environ["PIDS"]
    ready, done = os.pipe()
    if os.fork() == 0:
        os.setsid()
        if os.fork() == 0:
            open(f"{pids}/{os.getpid()}", "w").close()
            os.write(done, b"x")
            time.sleep(600)
        os._exit(0)
    os.read(ready, 1)
    open(f"{pids}/{os.getpid()}", "w").close()
    print(f"loss={x}")
    if x == 2:
        time.sleep(600)
    if x == 0:
        open(f"{pids}/../worker", "w").write(str(__import__("psutil").Process().parent().ppid()))
        time.sleep(600)
    print(f"loss={x}")
"""


def survivors(pids):
    names = [int(path.name) for path in pids.iterdir()]
    return alive(psutil.Process(pid) for pid in names if psutil.pid_exists(pid))


def test_nothing_outlives_a_trial_that_ends_or_is_stopped(here, monkeypatch):
    (pids := here / "pids").mkdir()
    monkeypatch.setenv("PIDS", str(pids))
    sweep = "method: grid\nparameters: {x: {values: [1, 2]}}\nearly_terminate: {min_iter: 1}\n"
    swept, _ = sweep_script(LEAVES_A_DAEMON, sweep + LOSS, "--executor", "inline")
    assert [trial.state for trial in swept.trials] == ["complete", "pruned"]
    assert len(list(pids.iterdir())) == 4
    assert not survivors(pids)


@pytest.mark.slow
def test_nothing_outlives_a_worker_that_is_killed_with_its_controller(here):
    (pids := here / "pids").mkdir()
    write("train.py", LEAVES_A_DAEMON)
    file = write("s.yaml", "program: train.py\nmethod: grid\nparameters: {x: {value: 0}}\n" + LOSS)
    with started("sweep", file, log=here / "log", env={"PIDS": str(pids)}) as controller:
        worker = until(lambda: (here / "worker").exists() and (here / "worker").read_text())
        assert len(survivors(pids)) == 2
        psutil.Process(controller.pid).suspend()
        psutil.Process(int(worker)).kill()
    until(lambda: not survivors(pids))


def test_under_pbt_a_trials_folder_starts_as_its_parents():
    script = """
        import json, os, sys
        path = os.environ["EVOLVE_TRIAL_DIR"] + "/deep/state.json"
        seen = json.load(open(path)) if os.path.exists(path) else []
        seen.append(float(sys.argv[1][4:]))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        json.dump(seen, open(path, "w"))
        print(f"loss={-sum(seen)}")
    """
    sweep = "method: bayes\nparameters: {x: {min: 0.0, max: 1.0}}\n" + LOSS
    flags = ("--strategy", "pbt", "--trials", 6, "--set", "evolution.population=2")
    swept, said = sweep_script(script, sweep, *flags)

    schedule = run("leaderboard", "run", "--schedule", "--format", "json").json()
    assert [row["generation"] for row in schedule] == [0, 1, 2]
    seen = json.loads(Path(f"run/trials/{swept.best.id}/deep/state.json").read_text())
    assert seen == [row["genome"]["x"] for row in schedule]
    assert "The best trial's schedule" in said


@pytest.mark.parametrize(
    ("macro", "values"), [("args", "[false, true]"), ("args_no_equals", "[0, 1]")]
)
def test_an_option_of_type_bool_gets_false_as_false(macro, values):
    script = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--use-norm", type=bool, dest="norm", default=True)
        print(f"loss={parser.parse_args().norm:d}")
    """
    sweep = f"method: grid\nparameters: {{use-norm: {{values: {values}}}}}\n{LOSS}"
    sweep += f"command: [python, train.py, '${{{macro}}}']"
    swept, _ = sweep_script(script, sweep, "--executor", "inline")
    assert [trial.metrics["loss"] for trial in swept.trials] == [0, 1]
