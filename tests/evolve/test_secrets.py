"""Secrets reach the user's code, and nothing that evolve writes, shows or sends."""

import json
import os
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evolve
from commands import refused, run
from evolve.executors.logs import LogMasker, tail
from evolve.files.secrets import arguments_without_secrets, without_secrets
from sweeping import LOSS, dry_run, write
from wandb_files import offline_runs

pytestmark = pytest.mark.usefixtures("here")
# Every secret holds this mark, at both ends, so that half of one is found too.
MARK = "zq9x"
SECRETS = {
    name: f"{MARK}-{name}-{MARK}"
    for name in ("unused", "named", "plain", "argument", "parameter", "address", "mirror")
}
SCRIPT = """
    import os, sys
    told = f"{sys.argv[1:]} {os.environ['AWS_SECRET_ACCESS_KEY']}"
    open("seen.txt", "w").write(told)
    print("starting with", told)
    if "--x=1" in sys.argv:
        raise PermissionError(f"401 for {told}")
    print("loss=1")
"""
SWEEP = f"""
program: train.py
method: grid
{LOSS}
command:
  - ${{interpreter}}
  - ${{program}}
  - --token=${{envvar:HF_TOKEN}}
  - --api-key=${{envvar:MINE}}
  - --password
  - {SECRETS["argument"]}
  - --db=postgresql://me:{SECRETS["address"]}@db/x
  - ${{args}}
parameters:
  x: {{values: [1, 2, 3]}}
  hub_token: {{value: {SECRETS["parameter"]}}}
"""


@pytest.fixture(autouse=True)
def planted():
    names = {"AWS_SECRET_ACCESS_KEY": "unused", "HF_TOKEN": "named", "MINE": "plain"}
    with patch.dict(os.environ, {name: SECRETS[kind] for name, kind in names.items()}):
        yield


def leaks(folder="."):
    files = (p for p in Path(folder).rglob("*") if p.is_file() and "project" not in p.parts)
    return [path for path in files if MARK.encode() in path.read_bytes()]


def sweep(*flags):
    write("project/train.py", SCRIPT)
    return run("sweep", write("project/sweep.yaml", SWEEP), "--out", "run", "--workers", 1, *flags)


@pytest.mark.slow
def test_a_script_fails_with_secrets_and_no_file_output_or_wandb_run_has_them():
    mirror = f"data.mirror=https://me:{SECRETS['mirror']}@127.0.0.1:9/files"
    outputs = [
        sweep("--wandb", "secrets", "--trials", 2),
        run("report", "run", "--out", "report.html"),
        run("leaderboard", "run", "--all"),
        run("leaderboard", "run", "--all", "--format", "csv"),
        run("inspect", "run", "--trial", 0),
        run("rerun", "run", 0, code=1),
        run("repeat", "run", "--dry-run"),
        run("search", "--space", "toy:Toy", "--trials", 1, "--set", mirror, "--out", "search"),
        run("report", "search", "--out", "search.html"),
    ]
    seen = Path("project/seen.txt").read_text()
    assert [name for name, secret in SECRETS.items() if secret not in seen] == ["mirror"]
    assert "PermissionError: 401 for ['--token=***'" in evolve.load("run").trials[0].error
    assert "starting with" in Path("run/logs/trial-1.log").read_text()
    (summary,) = (r for name, r in offline_runs("run").items() if name.endswith("summary"))
    assert "401 for" in summary.table("leaderboard")[0]["error"]
    assert not leaks()
    assert not [ran for ran in outputs if MARK in ran.out + ran.err]
    assert "401 for" in Path("report.html").read_text()


@pytest.mark.slow
def test_a_resume_asks_for_a_secret_that_the_sweep_file_spelled_out():
    with patch.dict(os.environ):
        sweep("--trials", 2)
    assert "Set EVOLVE_SECRET_PASSWORD to it" in refused("resume", "run", "--trials", 3)
    sweep("--trials", 3, "--resume")
    assert evolve.load("run").trials[2].state == "complete"
    assert SECRETS["parameter"] in Path("project/seen.txt").read_text()


@pytest.mark.parametrize("executor", ["inline", pytest.param("local", marks=pytest.mark.slow)])
def test_a_function_gets_its_secret_and_the_run_does_not_keep_it(executor):
    def train(config):
        if config["x"] == 1:
            # The message is cut after 1,000 characters, which is inside the secret.
            raise ValueError("." * 990 + config["api_key"])
        return {"loss": len(config["api_key"]), "note": os.environ["HF_TOKEN"]}

    parameters = {"x": {"values": [1, 2]}, "api_key": {"value": SECRETS["parameter"]}}
    keys = {"method": "grid", "objectives": "loss", "executor": executor, "workers": 1}
    found = evolve.sweep(train, parameters=parameters, out="run", quiet=True, **keys)
    assert found.trials[0].error.endswith(".***")
    assert found.best.metrics["loss"] == len(SECRETS["parameter"])
    assert not leaks()


def test_a_dry_run_prints_no_secret():
    write("train.py", "")
    trials, said = dry_run(SWEEP)
    assert "--token=***" in trials[0]["command"]
    assert MARK not in json.dumps(trials) + said
    flag = f"data.mirror=https://me:{SECRETS['mirror']}@127.0.0.1:9"
    assert MARK not in run("search", "--space", "toy:Toy", "--dry-run", "--set", flag).out


def test_a_failed_download_names_its_mirror_without_the_password(monkeypatch):
    monkeypatch.setenv("EVOLVE_CACHE", str(Path("cache").absolute()))
    with pytest.raises(evolve.UsageError, match=r"me:\*\*\*@") as error:
        evolve.search(dataset="mnist", data={"mirror": f"file://me:{SECRETS['mirror']}@/none"})
    assert MARK not in str(error.value)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("mysql://me:p@ss/1@db/x", "mysql://me:***@db/x"),
        ("https://0123456789abcdefgh@host/x", "https://***@host/x"),
        (
            "https://host/x?a=1&X-Amz-Signature=abc&b=2",
            "https://host/x?a=1&X-Amz-Signature=***&b=2",
        ),
        (f"Invalid token hf_{'a1' * 17}.", "Invalid token ***."),
        ("Client(api_key=args.openai_api_key)", "Client(api_key=args.openai_api_key)"),
        ("http://host:8000/data@v1 git@host:x", "http://host:8000/data@v1 git@host:x"),
    ],
)
def test_a_secret_is_recognised_by_its_place_or_shape(text, masked):
    assert without_secrets(text) == masked


def test_ordinary_values_with_names_like_a_secrets_stay(monkeypatch):
    monkeypatch.setenv("TOKENIZER", "bert-base")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(write("key.json", "{}")))
    words = ["bert-base", "key.json", "--eos_token=<|endoftext|>", "--sort-key", "length"]
    assert arguments_without_secrets(words) == words


@given(st.binary(max_size=20), st.integers(0, 60))
def test_a_log_is_masked_wherever_a_write_or_its_tail_cuts_the_secret(tmp_path_factory, noise, cut):
    log, secret = tmp_path_factory.mktemp("logs") / "log", SECRETS["named"].encode()
    content, masker = noise + secret + b"." * (4000 - cut), LogMasker()
    for part in (content[:cut], content[cut:]):
        with log.open("ab") as file:
            file.write(part)
        end = tail(log)
        masker.mask(log)
    assert MARK not in end
    assert log.read_bytes() == content.replace(secret, b"*" * len(secret))


@pytest.mark.parametrize(
    "word",
    [
        *("--obs_key=observation", "--reward-key=episode_return", "--key=val/accuracy"),
        *("--dataset_key=cifar10", "--use_auth=disabled", "--max_token=100000"),
        *("--new_token=<my-cat>", "docker://ubuntu:22.04@sha256:abc"),
        "abfss://my-training-container@account.example/x",
        "runs/task-0123456789abcdef0123456789abcdef",
    ],
)
def test_an_ordinary_argument_is_not_masked(word):
    assert arguments_without_secrets([word]) == [word]


@pytest.mark.parametrize(
    "word",
    [
        *("--key=X", "X-Api-Key: X", '--config={"api_key": "X"}', "Authorization: Basic X"),
        *("AccountName=a;AccountKey=X;b=c", "sk-proj-X", "github_pat_X", "PGPASS=X"),
        *("HF_TOKEN_WRITE=X", "https://hooks.slack.com/services/T0/B0/X"),
    ],
)
def test_a_secret_in_a_header_json_or_connection_string_is_masked(word):
    head, _, tail = word.rpartition("X")
    (masked,) = arguments_without_secrets([head + "q7Zp" * 8 + tail])
    assert "q7Zp" not in masked and "***" in masked
