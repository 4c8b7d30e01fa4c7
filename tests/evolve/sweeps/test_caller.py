"""A swept function in a worker's process: what it sees of its caller, and what it leaves behind."""

import io
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import evolve
from commands import alive, refused, run, started, until
from sweeping import LOSS, write

pytestmark = pytest.mark.usefixtures("here")
KEYS = {"method": "grid", "objectives": "loss", "workers": 1, "quiet": True}

MODEL = """
    import argparse, dataclasses, pathlib

    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=int, default=1)
    ARGS = parser.parse_args()
    OFFSET, TABLE, HANDLE = 0, {"a": 0}, None
    ALIAS = [TABLE]

    class Limits:
        top = 0

    def train(config):
        read = int(pathlib.Path("number.txt").read_text())
        seen = {"offset": OFFSET, "table": ALIAS[0]["a"], "top": Limits.top, "read": read}
        return {"loss": config["x"] * ARGS.scale, **seen}
"""
TUNE = f"""
    import evolve, model, threading

    if __name__ == "__main__":
        model.OFFSET, model.TABLE["a"], model.Limits.top = 3, 4, 5
        model.HANDLE = threading.Lock()
        x = {{"x": {{"values": [2, 3]}}}}
        evolve.sweep(model.train, parameters=x, trials=1, out="../run", **{KEYS})
"""


@pytest.mark.slow
def test_a_function_sees_its_callers_arguments_folder_and_variables_or_is_told():
    write("code/model.py", MODEL)
    write("code/tune.py", TUNE)
    write("code/number.txt", "6")
    subprocess.run([sys.executable, "tune.py", "--scale", "100"], cwd="code", check=True)
    said = refused("resume", "run", "--trials", 2)
    assert "model.OFFSET, model.TABLE, model.HANDLE" in said and "resume=True" in said
    run("resume", "run", "--set", "sweep.variables=null")

    first, second = evolve.load("run").trials
    assert first.metrics == {"loss": 200, "offset": 3, "table": 4, "top": 5, "read": 6}
    (warning,) = first.details["warnings"]
    assert "the caller's model.HANDLE cannot be carried over" in warning
    assert (second.metrics["loss"], second.metrics["read"]) == (300, 6)


@pytest.mark.slow
def test_a_scripts_function_has_its_helpers_logging_and_torchs_switches():
    script = f"""
        import logging, multiprocessing, evolve, torch

        def double(x):
            return 2 * x

        def train(config):
            logging.info("said")
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.apply(double, [torch.ones(1).element_size()])

        logging.basicConfig(level=logging.INFO)
        torch.set_default_dtype(torch.float64)
        evolve.sweep(train, parameters={{"x": {{"value": 1}}}}, out="run", **{KEYS})
    """
    subprocess.run([sys.executable, write("tune.py", script)], check=True)
    assert evolve.load("run").best.metrics == {"loss": 16}
    assert "said" in Path("run/logs/trial-0.log").read_text()


@pytest.mark.parametrize("executor", ["inline", pytest.param("local", marks=pytest.mark.slow)])
def test_a_function_that_closes_its_output_harms_no_later_trial(executor, monkeypatch):
    def train(config):
        print("trial", config["x"])
        sys.stdout.close()
        return config["x"]

    monkeypatch.setattr(sys, "stdout", io.StringIO())
    swept = evolve.sweep(train, parameters={"x": {"values": [1, 2]}}, executor=executor, **KEYS)
    assert [(trial.state, trial.attempt) for trial in swept.trials] == [("complete", 0)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_no_daemon_of_a_function_outlives_the_run(here, crash):
    def train(config):
        start = "setsid sleep 600 & echo $! > execed"
        subprocess.run(start, shell=True, check=True)
        if (child := os.fork()) == 0:
            os.setsid()
            if daemon := os.fork():
                Path("forked").write_text(str(daemon))
            else:
                time.sleep(600)
            os._exit(0)
        os.waitpid(child, 0)
        return os._exit(1) if crash and config["x"] == 2 else 1

    evolve.sweep(train, parameters={"x": {"values": [1, 2]}}, retries=0, **KEYS)
    pids = [int(Path(name).read_text()) for name in ("execed", "forked")]
    until(lambda: not living(pids), 20)


def living(pids):
    return alive(process for process in psutil.process_iter() if process.pid in pids)


@pytest.mark.slow
def test_no_child_that_a_script_starts_as_the_controller_is_killed_outlives_it(here):
    script = """
        import os, time
        for _ in range(300):
            if os.fork() == 0:
                os.setsid()
                open(f"pids/{os.getpid()}", "w").close()
                os.execvp("sleep", ["sleep", "600"])
            time.sleep(0.002)
        time.sleep(600)
    """
    (pids := here / "pids").mkdir()
    write("train.py", script)
    file = write("s.yaml", "program: train.py\nmethod: grid\nparameters: {x: {value: 0}}\n" + LOSS)
    with started("sweep", file, log=here / "log"):
        until(lambda: len(os.listdir(pids)) > 20)
    until(lambda: not living({int(name) for name in os.listdir(pids)}), 20)


@pytest.mark.slow
def test_a_secret_argument_reaches_the_function_and_no_file():
    script = f"""
        import sys, evolve

        def train(config):
            return sum("hunter22" in word for word in sys.argv)

        if __name__ == "__main__":
            x = {{"x": {{"values": [1, 2]}}}}
            evolve.sweep(train, parameters=x, trials=1, out="run", **{KEYS})
    """
    secrets = ["--api-key", "hunter22", "--hf_token=hunter22", "db.password=hunter22"]
    plain = ["--tokenizer", "bert-base", "--no-key", "--max-tokens", "100000"]
    subprocess.run([sys.executable, write("tune.py", script), *secrets, *plain], check=True)
    run("resume", "run", "--trials", 2)

    swept = evolve.load("run")
    assert swept.trials[0].metrics == {"loss": 3}
    assert "looked like a secret" in swept.trials[1].details["warnings"][0]
    assert list(swept.settings.sweep.argv[-5:]) == plain
    assert not [p for p in Path("run").rglob("*") if p.is_file() and b"hunter22" in p.read_bytes()]


@pytest.mark.slow
def test_a_scripts_cached_helpers_reach_the_workers():
    script = f"""
        import functools, evolve.core

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def train(config):
            return {{"loss": fibonacci(config["x"]), "misses": fibonacci.cache_info().misses}}

        class Space(evolve.core.Space):
            genes = [evolve.core.Categorical("x", [30])]

        evolve.sweep(train, parameters={{"x": {{"value": 30}}}}, out="swept", **{KEYS})
        keys = dict(objectives="loss", workers=1, out="found")
        evolve.search(space=Space, trainer=lambda job, _: train(job.genome), **keys)
    """
    subprocess.run([sys.executable, write("tune.py", script)], check=True)
    for folder in ("swept", "found"):
        assert evolve.load(folder).best.metrics == {"loss": 832040, "misses": 31}


@pytest.mark.slow
def test_a_failed_functions_traceback_has_its_file_and_source_line():
    def train(config):
        def inner():
            return config["x"] / 0  # the faulty line

        return inner() if config["x"] else 1

    swept = evolve.sweep(train, parameters={"x": {"values": [0, 1]}}, **KEYS)
    assert f'File "{__file__}", line {train.__code__.co_firstlineno + 2}' in swept.trials[1].log
    assert 'return config["x"] / 0  # the faulty line' in swept.trials[1].log


@pytest.mark.slow
def test_a_variable_that_a_helper_uses_and_a_worker_would_lack_is_refused():
    model = """
        SOURCE = None

        class Data:
            def scale(self):
                return 1 if SOURCE is None else 2

        def train(config):
            return Data().scale()
    """
    script = """
        import evolve, model, sys, threading

        if __name__ == "__main__":
            model.SOURCE = threading.Lock()
            evolve.sweep(
                model.train, parameters={"x": {"value": 1}}, method="grid", objectives="loss",
                workers=1, out=sys.argv[1], **{"sweep.imports_may_differ": sys.argv[1] == "allowed"}
            )
    """
    write("model.py", model)
    command = [sys.executable, write("tune.py", script)]
    said = subprocess.run([*command, "run"], capture_output=True, text=True, check=False).stderr
    assert "uses model.SOURCE" in said and "sweep.imports_may_differ=true" in said
    subprocess.run([*command, "allowed"], check=True)
    assert evolve.load("allowed").best.metrics["loss"] == 1
