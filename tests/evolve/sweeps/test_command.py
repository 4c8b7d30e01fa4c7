"""Command macros, against the code of the installed W&B agent."""

import json
import os
from pathlib import Path
from unittest.mock import Mock, patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.sweeps.command import DEFAULT, Workspace, expand
from sweeping import dry_run

EVERY_MACRO = [
    *DEFAULT,
    *("${args_no_hyphens}", "${args_no_boolean_flags}", "${args_no_equals}", "${args_json}"),
    *("${args_append_hydra}", "${args_override_hydra}", "${unknown}", "--x=${args}"),
    *("--data=${envvar:DATA}/${envvar:DATA}", "${envvar:DATA}", "a${envvar:NOT_SET_ANYWHERE}"),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab"), inner, max_size=2),
    max_leaves=4,
)


def agents_command(config, folder):
    """What the real agent would start. Only the starting is intercepted."""
    from wandb import wandb_agent

    agent = Mock(_sweep_command=EVERY_MACRO.copy(), _function=None, _run_processes={})
    agent._in_jupyter = False
    arguments = {name: {"value": value} for name, value in config.items()}
    with (
        patch.dict(os.environ, DATA="/my data", WANDB_DIR=str(folder)),
        patch.object(wandb_agent, "AgentProcess") as process,
    ):
        wandb_agent.Agent._command_run(agent, {"run_id": "r", "program": "t.py", "args": arguments})
    return process.call_args.kwargs["command"]


@pytest.mark.slow
@given(st.dictionaries(st.text("abc._-", min_size=1, max_size=4), VALUES, max_size=4))
def test_macros_give_what_the_agent_gives(tmp_path_factory, config):
    ours = expand(EVERY_MACRO, "t.py", config, Workspace(Path("0"), 1), {"DATA": "/my data"})
    assert ours == agents_command(config, tmp_path_factory.getbasetemp())


def test_our_macros_are_filled_in_items_and_values_and_values_hold_no_others(here, monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    sweep = {
        "method": "grid",
        "command": ["t", "--to=${trial_dir}/x", "${port}", "${args_no_equals}"],
        "parameters": {
            "output_dir": {"value": "${trial_dir}"},
            "text": {"values": ["${envvar:SECRET}", "${args}"]},
        },
    }
    trials, said = dry_run(json.dumps(sweep), "--out", "run", "--objectives", "loss")

    (warning,) = said.splitlines()
    assert "parameters.text holds ${envvar:...}, which stays as it is written" in warning
    for number, text in enumerate(sweep["parameters"]["text"]["values"]):
        folder, command = str(here / "run/trials" / str(number)), trials[number]["command"]
        assert 1024 < int(command.pop(2)) < 65536
        assert command == ["t", f"--to={folder}/x", "--output_dir", folder, "--text", text]
    assert not (here / "run").exists()
