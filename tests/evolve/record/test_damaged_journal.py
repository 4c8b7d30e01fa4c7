"""Whatever a journal holds, reading it gives a run or says what is wrong."""

import json
import os
import random
from pathlib import Path

import pytest

import evolve
import toy
from commands import run
from evolve.errors import EvolveError
from evolve.record.study import Record

CASES = int(os.environ.get("EVOLVE_FUZZ_CASES", 400))
ODD = [None, True, -1, 0, 1, 99, 10**400, 0.5, float("nan"), float("inf"), "", "3", "\ud800"]
ODD += [[], [[]], [99], ["a"], {}, {"a": None}, {"a": {}}]
LINES = [b"", b"null", b"[]", b"{}", b"\0" * 64, b"\xff\xfe", b"[" * 10**5, b'{"op_code":77}']


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole") / "r"
    settings = {"space": "toy:Toy", "executor": "inline", "strategy": "aging", "workers": 1}
    evolve.search(**settings, trials=4, evolution={"population": 2}, out=folder, quiet=True)
    return (folder / "study.journal").read_bytes().splitlines()


def write(lines):
    Path("r").mkdir(exist_ok=True)
    Path("r/evolve.json").write_text('{"format": 1}')
    Path("r/study.journal").write_bytes(b"".join(line + b"\n" for line in lines))


def alter(value, rng):
    """Replace or remove one part of a JSON object or array, at any depth."""
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    nested = [k for k in ("user_attr", "user_attrs") if isinstance(value, dict) and k in value]
    key = rng.choice([key, *nested * 3])
    if isinstance(value[key], dict | list) and value[key] and rng.random() < 0.85:
        alter(value[key], rng)
    elif rng.random() < 0.2:
        del value[key]
    else:
        value[key] = rng.choice(ODD)


def damaged(original, rng):
    lines, at = list(original), rng.randrange(len(original))
    line, middle = lines[at], rng.randrange(len(lines[at]))
    entry = json.loads(line)
    alter(entry, rng)
    flipped = line[:middle] + rng.randbytes(1) + line[middle + 1 :]
    choices = [[], [line, line], [line[:middle]], [flipped], [rng.choice(LINES)]]
    lines[at : at + 1] = rng.choice([*choices, *[[json.dumps(entry).encode()]] * 10])
    return lines[: at + rng.randrange(2)] if rng.random() < 0.1 else lines


def read_everything():
    found = evolve.load("r")
    found.leaderboard(all=True), found.leaderboard(), found.seconds, found.settings, found.data
    for trial in found.trials:
        assert len(found.schedule(trial.id)) <= len(found.trials)
    Record.take_over(Path("r/study.journal")).trials()


def test_each_damaged_journal_gives_a_run_or_a_clear_error(here, original):
    refusals = 0
    for seed in range(CASES):
        write(damaged(original, random.Random(seed)))
        try:
            read_everything()
        except EvolveError as error:
            assert "study.journal is damaged" in str(error), seed
            refusals += 1
    assert CASES / 4 < refusals < CASES


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_the_damaged_line_is_named(here, original, line):
    write([*original[:6], line, *original[7:]])
    assert "damaged at line 7" in run("leaderboard", "r", code=1).err


def test_a_trial_that_is_its_own_donor_is_refused(here, original):
    write([line.replace(b'"donor":null', b'"donor":0') for line in original])
    with pytest.raises(evolve.RunError, match="trial 0"):
        evolve.load("r")


def test_a_journal_with_windows_line_ends_reads_the_same(here, original):
    write(original)
    expected = evolve.load("r").trials
    write([line + b"\r" for line in original])
    assert evolve.load("r").trials == expected


@pytest.mark.parametrize("cost", [10**17 + 1, True, None])
def test_an_unusual_cost_is_no_damage(here, monkeypatch, cost):
    monkeypatch.setattr(toy.Toy, "cost", lambda *_: {"flops": 1, "odd": cost})
    evolve.search(space="toy:Toy", executor="inline", strategy="random", trials=1, out="r")
    assert evolve.load("r").best.metrics.get("odd") == cost
