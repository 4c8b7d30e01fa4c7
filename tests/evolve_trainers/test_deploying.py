"""Latency as deployed, and int8."""

import itertools
import json
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import evolve
from commands import refused, run, until
from evolve.core import Budget, Job
from evolve.core.config import LatencySettings
from evolve.core.quantised import Comparison, Figures
from evolve.runs.migrations import migrate_settings
from evolve_trainers import latency
from evolve_trainers.devices.cores import Cores
from evolve_trainers.export import onnx as exporting
from evolve_trainers.export import timing
from evolve_trainers.weights.examples import tensors_in
from training import STAGES, TINY, Rig, bert_folder, digits_folder, reviews, timm_folder


def test_trials_stand_still_during_a_measurement_and_then_go_on(tmp_path):
    cores, steps, done = Cores(str(tmp_path)), [0, 0], threading.Event()

    def train(number):
        with cores.shared():
            while not done.wait(0.001):
                steps[number] += 1
                cores.give_way()

    threads = [threading.Thread(target=train, args=[number]) for number in range(2)]
    for thread in threads:
        thread.start()
    try:
        with cores.shared():
            for _ in range(3):
                before = list(steps)
                until(lambda before=before: all(np.greater(steps, before)))
                with cores.alone():
                    still = list(steps)
                    done.wait(0.05)
                    assert steps == still
    finally:
        done.set()
        for thread in threads:
            thread.join()


def test_a_wait_for_a_core_is_no_part_of_a_latency_on_one_thread_of_onnx_runtime(monkeypatch):
    readings = itertools.count()
    monkeypatch.setattr(timing.time, "thread_time_ns", lambda: next(readings))
    monkeypatch.setattr(timing.time, "thread_time", lambda: next(readings) / 1000)
    wait = partial(time.sleep, 0.003)
    assert timing.latency_ms(wait, LatencySettings(runtime="onnx")) == 1
    assert timing.latency_ms(wait, LatencySettings(runtime="onnx", threads=2)) >= 3
    monkeypatch.setattr(timing.time, "thread_time_ns", lambda: 0)  # a clock that counts in ticks
    assert timing.latency_ms(wait, LatencySettings(runtime="onnx")) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["torch", "onnx"])
@pytest.mark.parametrize(("stored", "tokens"), [(False, 12), (True, 3)])
def test_a_text_is_timed_at_full_length_unless_an_older_run_began_otherwise(
    here, monkeypatch, runtime, stored, tokens
):
    Path("r.csv").write_text("text,label\n" + "".join(f"{a},{b}\n" for a, b in reviews()))
    settings = {"space": "text", "models": bert_folder(here / "m"), "dataset": "r.csv"}
    settings |= {"pretrained": {"max_length": 12}, "latency_runtime": runtime}
    if stored:
        settings["pretrained"] = migrate_settings(settings, {"channels": 0})["pretrained"]
    rig, name = Rig(here, base={}, **settings), "onnx_pass" if runtime == "onnx" else "_torch_pass"
    timed, real = [], getattr(latency, name)
    monkeypatch.setattr(latency, name, lambda *given: timed.append(given[1]) or real(*given))
    assert latency.latency_of(rig.trainer.factory, Job(0, 0, rig.genome, 0)) > 0
    assert tensors_in(timed)[0].shape[:2] == (1, tokens)


@pytest.mark.slow
def test_the_graph_that_is_timed_is_the_one_that_is_exported(here, monkeypatch):
    timed, real = [], latency.onnx_pass
    monkeypatch.setattr(latency, "onnx_pass", lambda *given: timed.append(given) or real(*given))
    settings = {"space": "pretrained", "models": timm_folder(here / "m", "test_vit"), "epochs": 1}
    settings |= {"pretrained.resolutions": 32, "latency_runtime": "onnx", "executor": "inline"}
    evolve.export(evolve.search(STAGES | settings, trials=1, out="r"), "m.onnx")
    graphs = timed[0][0].graph, onnx.load("m.onnx").graph
    operators = [[n.op_type for n in graph.node if n.op_type != "Identity"] for graph in graphs]
    assert operators[0] == operators[1]


@pytest.mark.slow
@pytest.mark.parametrize("space", ["micro", "macro", "stages", "pretrained"])
def test_onnx_runtime_times_the_stated_threads_and_batch(tmp_path, monkeypatch, space):
    seen, call = [], exporting.Session.bound

    def spy(session, inputs):
        seen.append((session._session.get_session_options().intra_op_num_threads, len(*inputs)))
        return call(session, inputs)

    monkeypatch.setattr(exporting.Session, "bound", spy)
    settings = {
        "space": space,
        "epochs": 1,
        "latency": {"runtime": "onnx", "threads": 2, "batch_size": 3},
    }
    if space == "pretrained":
        settings |= {
            "models": [timm_folder(tmp_path / "m", "test_vit")],
            "pretrained.resolutions": 32,
        }
    rig = Rig(tmp_path, base=TINY if space == "micro" else STAGES, **settings)
    assert rig.train().outcome.metrics["latency_ms"] > 0
    assert seen[-1] == (2, 3)  # any before it checked the conversion
    count = len(seen)
    assert rig.train(latency_ms=1.5).outcome.metrics["latency_ms"] == 1.5
    assert len(seen) == count


@pytest.mark.slow
@pytest.mark.parametrize(("now", "recorded"), [(1.0, 1.0), (2.0, 1.5)])
def test_a_long_training_is_timed_again_and_the_lower_latency_counts(
    tmp_path, monkeypatch, now, recorded
):
    monkeypatch.setattr("evolve_trainers.trainer.latency_of", lambda factory, job: now)
    rig = Rig(tmp_path, base=STAGES, max_latency="5ms")
    for seconds, expected in (5, 1.5), (60, recorded):
        trained = rig.train(latency_ms=1.5, budget=Budget(1, seconds))
        assert trained.outcome.metrics["latency_ms"] == expected


@pytest.mark.slow
def test_networks_over_the_limit_cost_no_trials_and_are_soon_not_even_measured(here, monkeypatch):
    def latency(factory, job):
        return (factory.space.cost(job.genome)["flops"] / 1e5) ** 0.8

    monkeypatch.setattr("evolve_trainers.trainer.latency_of", latency)
    settings = STAGES | {"epochs": 1, "strategy": "random", "executor": "inline", "workers": 1}
    done = evolve.search(settings, max_latency="1ms", trials=8, out="r")
    trained = [trial for trial in done.trials if trial.state == "complete"]
    assert len(trained) == 8
    assert all(trial.metrics["latency_ms"] <= 1 for trial in trained)
    over = [trial for trial in done.trials if trial.over_limit]
    assert 0 < len(over) == len(done.trials) - 8 < 25
    assert not any(trial.epochs or trial.blobs for trial in over)
    assert "8 trials are done" in run("resume", "r").err


@pytest.mark.slow
def test_a_limit_that_nothing_meets_ends_the_run(here, monkeypatch):
    monkeypatch.setattr("evolve_trainers.trainer.latency_of", lambda *_: 1.01)
    settings = STAGES | {"strategy": "random", "executor": "inline", "workers": 1}
    done = evolve.search(settings, max_latency="1ms", trials=2)
    assert done.best is None
    assert len(done.trials) <= 25


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--latency-runtime", "tensorrt"), "'torch' or 'onnx'"),
        (("--set", "trainer=toy:train", "--latency-runtime", "onnx"), "Remove latency.runtime"),
        (("--set", "train.distill=0.5"), "chooses no teachers"),
        (("--set", "train.fit_head=true"), "is for --space pretrained"),
        (("--set", "tie_margin=1", "--objectives", "valid_loss"), "tie_margin needs valid_acc"),
        (("--set", "data.min_valid=99", "--set", "data.folds=2"), "both set the folds"),
        (("--strategy", "screening", "--time", "1m"), "--space pretrained"),
    ],
)
def test_a_setting_that_cannot_act_is_refused(here, flags, message):
    assert message in refused("search", "--space", "stages", *flags)


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    photos = digits_folder(folder / "photos", train=60)
    settings = STAGES | {"dataset": photos, "epochs": 20, "genome": "resnet8"}
    return evolve.search(settings, trials=1, executor="inline", out=folder / "r", quiet=True)


@pytest.mark.slow
def test_int8_is_smaller_as_accurate_as_it_says_and_predicts(here, searched):
    ran = run("export", searched.folder, "--out", "m.onnx", "--int8")
    _, before, after = (line.split() for line in ran.out.splitlines())
    assert float(before[1]) == pytest.approx(searched.best.metrics["valid_acc"], abs=0.01)
    assert float(after[1]) > 90
    assert float(after[3]) == pytest.approx(Path("m.onnx").stat().st_size / 1e6, abs=0.01)
    assert float(after[3]) < float(before[3]) / 2
    model = onnx.load("m.onnx")
    assert onnx.TensorProto.INT8 in {tensor.data_type for tensor in model.graph.initializer}
    card = json.loads(model.metadata_props[0].value)
    assert card["metrics"]["valid_acc"] == pytest.approx(float(after[1]), abs=0.01)
    rows = run("predict", "m.onnx", searched.settings.dataset + "/train/one").out.splitlines()[1:]
    assert sum(row.split(",")[1] == "one" for row in rows) > 50
    assert exporting.Session(Path("m.onnx").read_bytes())(torch.rand(5, 1, 16, 16)).shape == (5, 3)


@pytest.mark.slow
def test_int8_is_refused_where_it_cannot_be_had_and_leaves_nothing(here, searched):
    assert "ends in .onnx" in refused("export", searched.folder, "--out", "m", "--int8")
    image = next(Path(searched.settings.dataset).rglob("*.png"))
    moved = image.rename(here / "moved.png")
    try:
        assert "has changed" in refused("export", searched.folder, "--out", "m.onnx", "--int8")
    finally:
        moved.rename(image)
    assert not list(here.iterdir())


@pytest.mark.parametrize(("lost", "slow"), list(itertools.product([False, True], repeat=2)))
def test_int8_warns_of_lost_accuracy_and_of_no_gain_in_speed(lost, slow):
    after = Figures(88.0 if lost else 89.5, 1.95 if slow else 1.0, 1)
    said = " ".join(Comparison(Figures(90.0, 2.0, 4), after, "", 200).warnings())
    assert "lost" not in " ".join(Comparison(Figures(90.0, 2.0, 4), after, "", 50).warnings())
    assert ("lost 2.0 points" in said, "no speed" in said) == (lost, slow)
