from pathlib import Path

import pytest
import yaml

from commands import refused, run
from evolve.core.problem import Problem
from evolve.errors import UsageError
from evolve.settings.overrides import Overrides, known_keys
from evolve_spaces.micro import MicroSpace
from networks import make

TOY = ("search", "--space", "toy:Toy", "--executor", "inline")
CONFIG = "trials: 7\nseed: 3  # café\ntrain:\n  lr: 1e-2\n  epochs: 4\n"


def read(content):
    Path("c.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Overrides().add_file(Path("c.yaml")).settings({})


def test_flags_override_set_which_overrides_the_file_which_overrides_the_preset(here):
    Path("c.yaml").write_text(CONFIG + "preset: quick\n")
    more = ("--set", "seed=4", "--set", "trials=8", "--trials", 9)
    shown = yaml.safe_load(run(*TOY, "--config", "c.yaml", *more, "--dry-run").out)
    assert (shown["trials"], shown["seed"], shown["train"]["epochs"]) == (9, 4, 4)
    assert (shown["train"]["lr"], shown["network"]["layers"]) == (0.01, 3)


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.encode("cp1252"),
        CONFIG.replace("\n", "\r\n"),
        f"---\n{CONFIG}...\n",
        "trials: 7\nseed: '3'\ntrain.lr: 0.01\nepochs: 4",
        '{\n  "trials": 7, "seed": 3, "train": {"lr": 1e-2, "epochs": 4}\n}',
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(here, content):
    assert read(content) == read(CONFIG)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\ntrails: 5", r"c.yaml, line 2: Unknown setting 'trails'. Did you mean 'trials'"),
        ("lr: 0.1", r"Did you mean 'train.lr'"),
        ("train:\n  lr: -1", r"line 2: train.lr cannot be -1: it should be greater than 0"),
        ("seed: 1\nseed: 2", r"line 2: the key 'seed' is already set on line 1"),
        ("epochs: 1\ntrain: {epochs: 2}", r"train.epochs is set twice"),
        ("train:\n\tlr: 1", r"line 2.*spaces, not tabs"),
        ("train:\n\xa0\xa0lr: 1", r"line 2 has a no-break space"),
        ("time: soon", r"such as 90s, 30m, 8h"),
        ("max_flops: lots", r"such as 50M"),
        ("- 1", r"`key: value`"),
        ("#" * 300_000, r"larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_gets_its_line_cause_and_fix(here, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_built_in_names_are_read_in_any_case_and_an_empty_config_changes_nothing(here):
    Path("c.yaml").write_text("stream: CPU\nstrategy: GRID\nexecutor: Inline")
    settings = Overrides().add_file(Path("c.yaml")).settings({})
    assert (settings.stream, settings.strategy, settings.executor) == ("cpu", "grid", "inline")
    assert read("") == read("# nothing\n---\n") == Overrides().settings({})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stream: cpus", "Unknown stream 'cpus'. Did you mean 'cpu'"),
        ("strategy: gird", "Unknown strategy 'gird'. Did you mean 'grid'"),
        ("weight_init: Xavier", "weight_init cannot be 'Xavier': it should be 'lamarckian', 'xav"),
        ("time: 1 30m", "time cannot be '1 30m'"),
        (f"time: {'111s' * 40}!", "time cannot be"),
    ],
)
def test_a_wrong_name_gets_its_line_and_the_right_spelling(here, line, message):
    Path("c.yaml").write_text(f"seed: 1\n{line}")
    assert f"c.yaml, line 2: {message}" in refused(*TOY, "--config", "c.yaml")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("8h", 28800), ("1h30m", 5400), ("1 h 30 min", 5400), ("01:00:30", 3630)],
)
def test_durations(text, seconds):
    assert Overrides().add({"time": text}).settings({}).time == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--strategy", "nsga"), "Did you mean 'nsga2'"),
        (("--space", "mikro"), "Did you mean 'micro'"),
        (("--space", "nowhere:Space"), "Cannot load the space"),
        (("--trials", "0"), "trials cannot be '0'"),
        (("--objectives", "score"), "score:max or score:min"),
        (("--set", "seed"), "has no value"),
        (("--resume",), "needs --out"),
        (("--config", "absent.yaml"), "Cannot read absent.yaml"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(here, arguments, message):
    assert message in refused(*TOY, *arguments)
    assert not list(here.iterdir())


def test_settings_become_genes_that_obey_the_settings_own_rules():
    def problem(genes):
        return Problem(make(MicroSpace, genes=genes))

    rate = {"min": 0.01, "max": 0.1, "log": True}
    lr, batch, layers = problem(
        {"train": {"lr": rate, "batch_size": [64, 32]}, "network.layers": {"min": 2, "max": 4}}
    ).genes[-3:]
    assert lr.from_unit(0.5) == pytest.approx(0.001**0.5)
    assert (list(batch.levels), list(layers.levels)) == ([32, 64], [2, 3, 4])
    with pytest.raises(UsageError, match=r"train\.lr cannot be -1"):
        problem({"train.lr": [-1, 1]})
    with pytest.raises(UsageError, match=r"Did you mean 'train\.lr'"):
        problem({"train.lrr": [1]})


def test_every_setting_is_documented():
    text = (Path(__file__).parents[3] / "docs/reference/settings.md").read_text()
    assert [key for key in known_keys() if f"| `{key}` |" not in text] == []
