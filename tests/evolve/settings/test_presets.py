"""One table chooses the preset, and then each setting changes only itself."""

import typing

import pytest
import yaml

from commands import refused, run
from evolve.errors import UsageError
from evolve.presets import CHOICES, PRESETS
from evolve.presets.resolve import resolve
from evolve.settings import Settings
from evolve.settings.overrides import Overrides, flat, known_keys
from evolve.workflows.dispatch import make_plan

TIMED = {"dataset": "digits", "time": "2m"}
PHOTOS = {"space": "pretrained", "dataset": "digits"}
CHOOSING = {
    "quick": {},
    "standard": {"dataset": "digits"},
    "nsganet": {"preset": "nsganet"},
    "timed": TIMED,
    "timed-micro": TIMED | {"space": "micro"},
    "timed-macro": TIMED | {"space": "macro"},
    "fine-tuning": PHOTOS,
    "screening": PHOTOS | TIMED,
    "screening-latency": PHOTOS | TIMED | {"latency_runtime": "onnx"},
    "screening-limit": PHOTOS | TIMED | {"max_latency": "5ms"},
    "screening-text": TIMED | {"space": "text"},
    "screening-text-latency": TIMED | {"space": "text", "latency_runtime": "onnx"},
    "screening-text-limit": TIMED | {"space": "text", "max_latency": "5ms"},
}
"""The least that gets each preset."""
OTHER_VALUES = {
    "genome": "resnet8",
    "data.encoding": "cp1251",
    "objectives": ["valid_loss"],
    "sweep.parameters": None,  # which makes the run a sweep
    "retrain.sources": None,  # which only `evolve retrain` gives
}
CANDIDATES = (True, False, 0.25, 2, 7, 4096, "x", ["x"], [7], {"x": 2}, {"x": "x"})
TABLE_COLUMNS = (
    "time",
    "train.epochs",
    "dataset",
    "parallel",
    "max_latency",
    "latency",
    "quantize",
)


def resolved(values):
    return flat(resolve(Overrides().add(values), accelerated=False).settings.model_dump())


def other_value(name, usual):
    """A valid value for the setting, other than its usual one."""
    if name in OTHER_VALUES:
        return OTHER_VALUES[name]
    section, _, key = name.rpartition(".")
    model = Settings.model_fields[section].annotation if section else Settings
    kinds = [kind := model.model_fields[key].annotation, *typing.get_args(kind)]
    literals = [v for k in kinds if typing.get_origin(k) is typing.Literal for v in k.__args__]
    for value in (*literals, *CANDIDATES):
        try:
            if flat(Overrides({name: value}).settings({}).model_dump())[name] != usual:
                return value
        except UsageError:
            continue
    raise AssertionError(f"{name} needs an entry in OTHER_VALUES")


@pytest.mark.parametrize("preset", PRESETS)
def test_each_setting_changes_only_itself_or_is_refused_with_a_reason(preset):
    before, changed = resolved(CHOOSING[preset]), 0
    assert before["preset"] == preset
    for name in sorted(set(known_keys()) - {"preset", "space", "strategy", "genes"}):
        if (value := other_value(name, before[name])) is None:
            continue
        chooses = name in TABLE_COLUMNS or name.startswith("latency.")
        try:
            after = resolved(
                CHOOSING[preset] | {name: value} | {"preset": preset}
                if chooses
                else CHOOSING[preset] | {name: value}
            )
        except UsageError as error:
            assert name in str(error)
            continue
        differences = {key for key in before | after if before.get(key) != after.get(key)}
        fixed_genes = {key for key in before if key.startswith("genes.") and key not in after}
        assert name == "genome" or fixed_genes <= {f"genes.{name}"}
        if name != "deadline.adapts":  # the scheduler stops adapting a setting that is given
            fixed = set(before["deadline.adapts"]) - set(after["deadline.adapts"])
            assert {f"train.{one}" for one in fixed} <= {name}
            differences.discard("deadline.adapts")
        assert differences - fixed_genes - {"trials" if name == "time" else ""} == {name}
        changed += 1
    assert changed > 130


@pytest.mark.parametrize(
    "given",
    [
        {"trial_timeout": "1h"},
        {"train.lr": 0.05},
        {"trials": 9},
        {"start_from": ["resnet8"]},
        {"train.weight_decay": 0.01},
        {"early_stopping.enabled": True},
    ],
    ids=lambda given: next(iter(given)),
)
def test_a_whole_plan_differs_only_in_the_setting_that_was_given(given):
    before, after = (make_plan(Overrides().add(TIMED | more)).settings for more in ({}, given))
    before, after = flat(before.model_dump()), flat(after.model_dump())
    adapted = before.pop("deadline.adapts")
    assert after["deadline.adapts"] == tuple(n for n in adapted if f"train.{n}" not in given)
    assert {name for name in before if before[name] != after[name]} == given.keys()
    assert (after["strategy"], after["space"], after["train.optimizer"]) == (
        "timed",
        "stages",
        "muon",
    )


@pytest.mark.parametrize(
    ("given", "preset"),
    [
        (TIMED | {"epochs": 3}, "standard"),
        (TIMED | {"strategy": "surrogate"}, "standard"),
        (TIMED | {"strategy": "timed"}, "timed"),
        (TIMED | {"space": "training:Dense"}, "standard"),
        ({"time": "2m"}, "timed"),
        ({"space": "table:any.csv"}, "standard"),
        (PHOTOS | {"strategy": "surrogate"}, "standard"),
        (PHOTOS | TIMED | {"parallel": "ddp"}, "standard"),
        (PHOTOS | TIMED | {"epochs": 3}, "fine-tuning"),
        (PHOTOS | TIMED | {"latency_runtime": "onnx"}, "screening-latency"),
        (PHOTOS | TIMED | {"quantize": "int8", "max_latency": "5ms"}, "screening-limit"),
    ],
)
def test_the_table_chooses_the_preset(given, preset):
    assert resolved(given)["preset"] == preset


def test_an_accelerator_without_a_data_set_searches_cifar_with_the_standard_preset():
    settings = resolve(Overrides(), accelerated=True).settings
    assert (settings.preset, settings.dataset) == ("standard", "cifar10")


def test_the_setting_and_the_table_know_the_same_presets():
    assert set(typing.get_args(Settings.model_fields["preset"].annotation)) == PRESETS.keys()
    assert {choice.preset for choice in CHOICES} <= PRESETS.keys()


def test_a_null_gene_removes_the_presets():
    given = CHOOSING["timed-micro"] | {"genes.network.layers": None}
    assert [name for name in resolved(given) if "genes." in name] == ["genes.network.init_channels"]


def test_a_dry_run_gives_each_values_origin_and_reads_back_as_a_config_file(here):
    (here / "c.yaml").write_text("dataset: digits\ntrain:\n  cutout: 2\n")
    flags = ("--space", "micro", "--time", "2m", "--set", "seed=3", "--dry-run")
    printed = run("search", "--config", "c.yaml", *flags).out
    origins = dict(line.strip().split("  # ") for line in printed.splitlines() if "  # " in line)
    assert origins["preset: timed-micro"] == "the table of presets"
    assert origins["optimizer: muon"] == "the preset timed-micro"
    assert origins["cutout: 2"].startswith("c.yaml")
    assert origins["seed: 3"] == "given"
    assert origins["stream: cpu"] == "this machine"
    assert origins["mixup: 0.0"] == "default"
    (here / "all.yaml").write_text(printed)
    again = run("search", "--config", "all.yaml", "--dry-run").out
    assert yaml.safe_load(again) == yaml.safe_load(printed)


def test_a_refusal_says_which_value_came_from_the_preset(here):
    message = refused("search", "--time", "1m", "--parallel", "deepspeed")
    assert "train.optimizer comes from the preset timed" in message
    assert "choose another --space" in refused("search", "--time", "1m", "--layers", 3)
