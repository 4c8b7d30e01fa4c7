"""Sweep files, as `evolve sweep --dry-run` reads them."""

import codecs
import json

import numpy as np
import pytest
import yaml

import evolve
from commands import refused, run
from evolve.files.yaml import read_yaml
from evolve.settings.overrides import Overrides
from evolve.settings.sweeps.file import read_sweep
from sweeping import LOSS, dry_run, write

pytestmark = pytest.mark.usefixtures("here")
HEAD = "program: t.py\nmethod: random\nrun_cap: 3\n" + LOSS


def configs(text, *flags):
    return [trial["config"] for trial in dry_run(text, *flags)[0]]


def test_a_grid_sorts_names_keeps_values_in_order_and_varies_the_last_fastest():
    found = configs("""
        method: grid
        parameters:
          opt:
            parameters:
              lr: {values: [0.1, 1e-5]}
              inner: {parameters: {beta: {value: 0.9}}}
          a.b: {min: 1, max: 2}
    """)
    assert found == [
        {"a.b": n, "opt": {"inner": {"beta": 0.9}, "lr": lr}} for n in (1, 2) for lr in (0.1, 1e-5)
    ]


@pytest.mark.parametrize(
    ("low", "high", "q"), [(5, 20, 5), (0.1, 0.5, 0.1), (1, 4, 1.0), (3, 4, 2)]
)
def test_a_grid_steps_through_q_uniform_without_its_max(low, high, q):
    spec = f"{{distribution: q_uniform, min: {low}, max: {high}, q: {q}}}"
    found = [config["x"] for config in configs(f"method: grid\nparameters: {{x: {spec}}}")]
    expected = np.arange(low, high, q).tolist()
    assert found == pytest.approx(expected)
    assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    "parameters",
    [
        {f"p{n:02}": {"values": list(range(10))} for n in range(12)},
        {"p": {"min": 0, "max": 10**12}},
        {"p": {"distribution": "q_uniform", "min": 0, "max": 10**12, "q": 1}},
    ],
)
def test_a_vast_grid_is_never_listed(parameters):
    found = configs(json.dumps({"method": "grid", "parameters": parameters}), "--trials", 3)
    assert [list(config.values())[-1] for config in found] == [0, 1, 2]


def test_a_vast_grid_without_a_cap_is_warned_of():
    parameters = {f"p{n:02}": {"values": list(range(10))} for n in range(20)}
    text = json.dumps({"method": "grid", "parameters": parameters})
    assert "a grid of up to 1e+20 trials" in dry_run(text)[1]
    assert "a grid of" not in dry_run(text, "--trials", 3)[1]


@pytest.mark.parametrize("key", ["sweep_config", "evolve", "2024"])
def test_the_whole_sweep_may_lie_under_one_key(key):
    text = f"{key}:\n  method: grid\n  other: 1\n  parameters: {{x: {{values: [2, 1]}}}}"
    trials, said = dry_run(text)
    assert [trial["config"] for trial in trials] == [{"x": 2}, {"x": 1}]
    assert key == "2024" or "line 3: other means nothing" in said
    swept = evolve.sweep(lambda c: c["x"], "sweep.yaml", objectives="loss", executor="inline")
    assert (swept.settings.strategy, swept.best.genome) == ("grid", {"x": 1})


@pytest.mark.parametrize(
    "text",
    [
        "command: [t, --output, '${args}']",
        "command: [t, --output, --verbose]",
        "  y: {values: [1,2,3,4]}",
        "  y: {value: '64,128,256'}",
    ],
)
def test_an_ordinary_file_draws_no_warning(text):
    assert dry_run(HEAD + "parameters:\n  x: {value: 1}\n" + text)[1] == ""


def test_an_emoji_in_json_is_one_character():
    text = json.dumps({"method": "grid", "parameters": {"x": {"value": "\N{ROCKET}"}}})
    assert configs(text) == [{"x": "\N{ROCKET}"}]


@pytest.mark.parametrize(
    ("command", "files", "folder"),
    [
        ("[python, -m, pkg.train]", ["pkg/train.py"], "."),
        ("[python, -m, pkg]", ["pkg/__main__.py"], "."),
        ("[python, src/train.py]", ["src/train.py"], "."),
        ("[python, -m, torch.distributed.run, src/train.py]", ["src/train.py"], "."),
        ("[bash, -c, 'python src/train.py --fast']", ["src/train.py"], "."),
        ("[python, -m, '${program}']\nprogram: pkg.train", ["pkg/train.py"], "."),
        ("[python, t.py]", ["t.py", "configs/t.py"], "configs"),
        ("[python, -m, pkg.train]", ["pkg/train.py", "configs/pkg/train.py"], "configs"),
        ("[python, t.py, --plugin=other.py]", ["other.py", "configs/t.py"], "configs"),
        ("[python, -m, json.tool]", ["json/tool.py"], "configs"),
    ],
)
def test_a_command_runs_where_its_code_is(here, command, files, folder):
    for name in files:
        write(name, "")
    file = write("configs/sweep.yaml", f"{X}method: random\ncommand: {command}")
    read = read_sweep(read_yaml(file), file.parent, Overrides())
    assert read.given.values["sweep.folder"] == str(here / folder)


def test_trials_come_from_the_flag_then_run_cap_and_else_never_end():
    endless = "method: random\nparameters: {x: {values: [1, 2]}}\n" + LOSS
    assert len(configs(endless + "run_cap: 7")) == 7
    assert len(configs(endless + "run_cap: 7", "--trials", 30)) == 30
    assert "the first 10 trials" in dry_run(endless)[1]
    assert "until stopped" in dry_run(endless)[1]
    assert "until stopped" not in dry_run(endless, "--time", "1h")[1]


def test_a_dry_run_tells_of_a_command_that_lacks_its_program():
    text = "method: grid\nparameters: {x: {value: 1}}\ncommand: [python, '${program}']"
    assert "line 3: command has ${program}" in dry_run(text)[1]


def test_a_conditional_parameter_appears_only_when_its_condition_holds():
    found = configs("""
        method: grid
        parameters:
          beta: {values: [1, 2], when: {optimizer: adam}}
          optimizer: {values: [adam, sgd, lars]}
          heavy:
            when: {optimizer: [sgd, lars]}
            parameters:
              nesterov: {values: [true, false]}
              damping: {value: 0.1, when: {nesterov: false}}
    """)
    assert found == [
        {"beta": 1, "optimizer": "adam"},
        {"beta": 2, "optimizer": "adam"},
        *(
            {"heavy": heavy, "optimizer": optimizer}
            for optimizer in ("sgd", "lars")
            for heavy in ({"nesterov": True}, {"damping": 0.1, "nesterov": False})
        ),
    ]


CLEAN = """\
method: grid
parameters:
  a: &shared
    values: [1e-5, 15e-4, é]
  b:
    <<: *shared
  c: {values: [.inf, "1e-5", 2024-01-31, null]}
"""


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n".encode(),
    ],
)
def test_every_way_of_saving_reads_the_same(here, content):
    (here / "saved.yaml").write_bytes(content)
    lines = run("sweep", "saved.yaml", "--dry-run").out.splitlines()
    assert [json.loads(line)["config"] for line in lines] == [
        {"a": a, "b": b, "c": c}
        for a in (1e-5, 15e-4, "é")
        for b in (1e-5, 15e-4, "é")
        for c in (float("inf"), "1e-5", "2024-01-31", None)
    ]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("RUN: 10", "line 7: RUN means nothing"),
        ("  y: {min: 1, max: 2, step: 1}", "line 7: parameters.y.step means nothing"),
        ("  y: {distribution: log_uniform, min: 1e-4, max: 0.1}", "from 1.0001 to 1.1052"),
        ("  y: {values: [1, 2], probabilities: [1, 3]}", "adds up to 4"),
        ("  output_dir: {value: out}", "${trial_dir}"),
        ("command: [t, --save-dir, out]", "command.2 gives every trial the same output"),
        ("command: [t, '${arg}']", "Did you mean 'args'"),
        ("command: [t, '--x=${args}']", "an item of its own"),
        ("command: [t, '${envvar:NOT_SET_ANYWHERE}']", "NOT_SET_ANYWHERE, which is not set"),
        ("command: [t, '--x=${x}']", "line 7: command.1 is passed on as written"),
        ("  y: {distribution: q_log_uniform_values, min: 1e-5, max: 0.1}", "y is always 0.0"),
        ("command: [deepspeed, t.py]", "--master_port=${port}"),
        ("evolve: {strategy: pbt}", "all its 3 trials are first rounds"),
        ("early_terminate: {type: envelope}", "no trial is stopped"),
        ("  y:\n    value: 0,001", "line 7: parameters.y has '0,001', which is passed on as text"),
        ("  y:\n    values:\n    - 1,000.5", "has '1,000.5'"),
        ("  y: {values: [0,001, 0,01]}", "line 7: YAML reads 001 as a whole number"),
        ("  y: {values: [en, no]}", "line 7: YAML reads no as true or false"),
        ("  y: {values: [0,5, 0,9]}", "line 7: each comma parts two values, so there are 4"),
        ("  y: {value: {a: ['${envvar:HOME}/data']}}", "parameters.y holds ${envvar:...}"),
        ("evolve: {evolution.population: 4}", "population is not used by the strategy random"),
    ],
)
def test_a_doubtful_file_runs_with_a_warning(text, warning):
    clean = HEAD + "parameters:\n  x: {value: 1}\n"
    assert dry_run(clean)[1] == ""
    trials, said = dry_run(clean + text)
    assert len(trials) == 3
    assert warning in said


@pytest.mark.parametrize(
    ("spec", "fix"),
    [
        ("0.1", "x: {value: 0.1}"),
        ("[1, 2]", "x: {values: [1, 2]}"),
        ("{}", "Give it `value`"),
        ("{values: []}", "at least one"),
        ("{values: 3}", "use `value`"),
        ("{min: 2, max: 1}", "Swap"),
        ("{min: a, max: 1}", "finite number"),
        ("{min: 0, max: .inf}", "finite number"),
        ("{value: .nan}", "Give a number"),
        ("{distribution: loguniform, min: 1, max: 2}", "Did you mean 'log_uniform'"),
        ("{distribution: uniform, min: 1}", "no `max`"),
        ("{distribution: int_uniform, min: 0.5, max: 2}", "whole bounds"),
        ("{distribution: log_uniform_values, min: 0, max: 2}", "above 0"),
        ("{distribution: log_uniform, min: 32, max: 1024}", "write log_uniform_values"),
        ("{distribution: q_uniform, min: 0, max: 2, q: 0}", "above 0"),
        ("{distribution: normal, sigma: -1}", "`sigma` above 0"),
        ("{distribution: q_normal, q: 1e-320}", "a larger `q`"),
        ("{distribution: q_beta, q: 1e-30}", "a larger `q`"),
        ("{values: [1, 2], probabilities: [1]}", "2 numbers"),
        ("{min: 0, max: 100000000000000000000}", "Narrow"),
        ("{value: 1, when: {y: 1}}", "Unknown parameter 'y'"),
        ("{value: 1, when: {a: 5}}", "values that a can take"),
        ("{value: 1, when: {x: 1}}", "circle"),
        ("{parameters: {}}", "Add a parameter"),
    ],
)
def test_a_parameter_that_cannot_run_gets_its_file_line_key_and_fix(spec, fix):
    file = write("bad.yaml", HEAD + f"parameters:\n  a: {{values: [1, 2]}}\n  x: {spec}\n")
    said = refused("sweep", file, "--dry-run")
    assert "bad.yaml, line 7: parameters.x" in said
    assert fix in said


X = "parameters: {x: {min: 0.0, max: 1.0}}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
LONG_BOMB = f"a: &a {'x' * 10_000}\nb: [{'*a,' * 10_000}]"
KEY_BOMB = f"a: &a {{{'x' * 1000}: 1}}\nb: [{'*a,' * 10_000}]"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "is not a sweep"),
        ("method: grid", "no `parameters`"),
        ("method: grid\nparameter: {}", "line 2: parameter is not a key of a sweep"),
        (X, "no `method`"),
        (X + "method: bayesian", "line 2: method is wrong. Unknown method 'bayesian'. Did you"),
        (X + "method: grid", "line 1: parameters.x is uniform, whose values a grid cannot list"),
        (X + "method: bayes", "no `metric`"),
        (X + "method: bayes\nmetric: loss", "line 3: metric is 'loss'"),
        (X + "method: random\nrun_cap: 0", "line 3: run_cap is 0"),
        (X + "method: random\ncommand: python t.py", "line 3: command is 'python t.py'"),
        (X + HEAD + "early_terminate: {type: hyperband}", "line 6: early_terminate has no bands"),
        (X + HEAD + "evolve:\n  worker: 2", "line 7: Unknown setting 'worker'"),
        (X + HEAD + "evolve: {space: micro}", "line 2: program cannot be swept together"),
        (X + HEAD + "evolve: {epochs: 2}", "line 6: train.epochs is a setting of the built-in"),
        (X + HEAD + "method: grid", "line 6: the key 'method' is already set on line 3"),
        pytest.param(X + HEAD + BOMB, "more than 100,000 values", id="aliases"),
        pytest.param(X + HEAD + LONG_BOMB, "more than 2,000,000 characters", id="long aliases"),
        pytest.param(X + HEAD + KEY_BOMB, "more than 2,000,000 characters", id="long keys"),
        (X + HEAD + 'name: "\\ud800"', "half a character"),
        (X + HEAD + "evolve:\n\xa0 seed: 1", "line 7 has a no-break space"),
        (X + HEAD + "name: \xa01", "line 6 has a no-break space"),
        (X + HEAD + "---\nname: x", "line 6: expected a single document"),
        ('{\n\t"method": "grid"}', "Indent with spaces, not tabs"),
        (X + HEAD + "name: !!bool maybe", "does not fit its type"),
        pytest.param(X + HEAD + "#" * 300_000, "limit of 256,000 bytes", id="size"),
        (X + HEAD + "name: !!python/object/apply:os.getpid []", "line 6"),
    ],
)
def test_a_file_that_cannot_run_is_refused(text, fault):
    assert fault in refused("sweep", write("bad.yaml", text), "--dry-run")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "no `program`"),
        ("program: gone.py", "gone.py is not in"),
        ("command: [t, '${envvar:NOT_SET_ANYWHERE}']", "NOT_SET_ANYWHERE. Set it"),
    ],
)
def test_a_script_that_cannot_start_leaves_no_run(here, text, fault):
    assert fault in refused("sweep", write("s.yaml", X + "method: random\n" + LOSS + text))
    assert [path.name for path in here.iterdir()] == ["s.yaml"]


@pytest.mark.parametrize("strategy", ["surrogate", "nsga2", "optuna:tpe", "pbt"])
def test_every_strategy_takes_every_kind_of_parameter(strategy):
    parameters = yaml.safe_load("""
        a: {distribution: q_log_normal, q: 2}
        b: {distribution: beta, a: 2, b: 5}
        c: {distribution: q_uniform, min: 0, max: 4, q: 1}
        d: {distribution: log_uniform_values, min: 1e-5, max: 1e-1}
        e: {values: [[1, 2], {k: 1}, null, true, 1]}
        f: {distribution: normal, when: {e: true}}
        g: {value: .inf}
    """)

    def train(config, trial):
        trial.save(trial.load())
        return config["b"]

    swept = evolve.sweep(
        train,
        parameters=parameters,
        objectives="loss",
        strategy=strategy,
        evolution={"population": 4},
        trials=14,
        executor="inline",
        quiet=True,
    )
    assert [trial.state for trial in swept.trials] == ["complete"] * 14
    assert all(("f" in t.genome) == (t.genome["e"] is True) for t in swept.trials)


@pytest.mark.parametrize(
    ("metric", "fault"),
    [
        ("{name: val_acc}", "the lowest val_acc would win"),
        ("{name: score, goal: highest}", "Write minimize or maximize"),
    ],
)
def test_a_goal_that_would_crown_the_worst_trial_is_refused(here, metric, fault):
    text = f"{X}method: random\nprogram: t.py\nmetric: {metric}"
    assert fault in refused("sweep", write("s.yaml", text), "--dry-run")
