"""Output paths that a sweep gives to all its trials."""

from pathlib import Path

import pytest

import evolve
from evolve.sweeps.outputs import OwnOutputs
from sweeping import LOSS, sweep_script, write

pytestmark = pytest.mark.usefixtures("here")
RESUMES = """
    import argparse, pathlib
    parser = argparse.ArgumentParser()
    for name in ("--x", "--output_dir", "--save-path"):
        parser.add_argument(name)
    args = parser.parse_args()
    checkpoint = pathlib.Path(args.output_dir, "checkpoint")
    if not checkpoint.exists():
        checkpoint.write_text(args.x)
    pathlib.Path(args.save_path).write_text(args.x)
    print(f"loss={checkpoint.read_text()}")
"""


@pytest.mark.parametrize(("separate", "losses"), [("true", [1, 2]), ("false", [1, 1])])
def test_a_script_neither_resumes_from_nor_overwrites_another_trial(separate, losses):
    write("project/out/notes.txt", "")
    sweep = "method: grid\nparameters: {x: {values: [1, 2]}, output_dir: {value: out}}\n" + LOSS
    sweep += "command: [python, train.py, --save-path, model.pt, '${args}']"
    flags = ("--executor", "inline", "--set", f"sweep.separate_outputs={separate}")
    swept, said = sweep_script(RESUMES, sweep, *flags)
    assert [trial.metrics["loss"] for trial in swept.trials] == losses
    assert len(list(Path("project").glob("model*.pt"))) == len(set(losses))
    assert ("same output path" in said) == (separate == "true")


def test_a_functions_trials_get_their_own_folders():
    def train(config):
        return Path(config["log"]["out_dir"], "loss").write_text("written")

    parameters = {"x": {"values": [1, 2]}, "log": {"parameters": {"out_dir": {"value": "logs"}}}}
    evolve.sweep(train, parameters=parameters, method="grid", objectives="loss", executor="inline")
    assert len(list(Path("logs").glob("trial-*/loss"))) == 2


def test_inputs_formats_and_swept_paths_stay_as_they_are():
    write("teacher/model.pt", "")
    config = {"checkpoint_dir": "teacher", "teacher_output_dir": "teacher", "output": "json"}
    config |= {"out_file": "/dev/null", "log_dir": "${trial_dir}/logs", "save_dir": "a"}
    assert OwnOutputs(0, Path, Path()).config(config, ["save_dir"]) == config
