"""The callbacks for Lightning and Hugging Face's Trainer, in real trainings.

Each training runs in a worker or a script, since these libraries change the process that they are
imported into. One sweep covers several cases, since the imports take most of the time.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import evolve
from sweeping import sweep_script, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
LOCAL = {"executor": "local", "stream": "cpu", "workers": 1, "look_ahead": "never", "quiet": True}
STOPPING = {"early_terminate": {"min_iter": 1, "eta": 4}}


@pytest.fixture(autouse=True)
def without_xla(monkeypatch):
    monkeypatch.setenv("USE_TORCH_XLA", "0")
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v4-8")  # Lightning asks torch_xla, even for a CPU


def with_lightning(config, trial):
    from evolve.integrations.lightning import EvolveCallback
    from fitting import Regression, batches, lightning_trainer

    model = Regression(config | {"width": 4})
    if config["lr"] == 0:
        model.loss = lambda x: model(x).sum() * 0 + 99
    trainer = lightning_trainer(EvolveCallback("val_loss", inherit=True))
    trainer.fit(model, batches(), batches())
    write(trial.folder / "facts", f"{trainer.current_epoch} {model.loss_at_start}")
    trainer.test(model, batches(shift=9), verbose=False)


def with_hugging_face(config, trial):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    from evolve.integrations.transformers import EvolveCallback

    tokens = torch.arange(12).view(2, 6) % 5
    rows = [{"input_ids": row, "labels": row} for row in tokens]
    model = GPT2LMHeadModel(GPT2Config(vocab_size=5, n_embd=8, n_head=2, n_layer=1))
    options = {"eval_strategy": "epoch", "save_strategy": "epoch", "logging_strategy": "epoch"}
    options |= {"load_best_model_at_end": True, "report_to": "none", "disable_tqdm": True}
    options |= {"learning_rate": config["lr"], "greater_is_better": config["lr"] == 0.011}
    arguments = TrainingArguments(str(trial.folder), use_cpu=True, **options)
    before = []

    class Watching(EvolveCallback):
        def on_train_begin(self, *arguments, **more):
            super().on_train_begin(*arguments, **more)
            before.append(model.eval()(tokens, labels=tokens, num_items_in_batch=12).loss.item())

    callbacks = [Watching("eval_loss", inherit=True)]
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=callbacks)
    trainer.train()
    write(trial.folder / "facts", f"{trainer.state.epoch} {before[0]}")
    other = [{"input_ids": row, "labels": row.flip(0)} for row in tokens]
    trainer.evaluate(other)
    trainer.evaluate(other, metric_key_prefix="test")


def sweep_rates(function, rates):
    """The trials of a grid, and the epochs that each trained for and its loss before them."""
    keys = {"parameters": {"lr": {"values": rates}}, "method": "grid", "objectives": "score:min"}
    trials = evolve.sweep(function, **keys, **STOPPING, **LOCAL, out="run").trials
    assert not any(trial.state == "failed" for trial in trials), [t.log for t in trials]
    facts = [Path(f"run/trials/{trial.id}/facts").read_text().split() for trial in trials]
    return trials, *zip(*(map(float, each) for each in facts), strict=True)


def test_lightning_reports_each_epoch_once_inherits_and_stops_early():
    (first, child, poor), epochs, before = sweep_rates(with_lightning, [0.01, 0.011, 0])
    assert first.curves["epochs_done"] == [1, 2, 3] and first.curves["val_flat"] == [1, 1, 1]
    assert len(first.curves["train_loss"]) == 3  # with no point from the sanity check
    assert first.curves["score"] == first.curves["val_loss"] == sorted(first.curves["score"])[::-1]
    assert len(first.curves["score"]) == 3 and first.metrics["test_loss"] != first.metrics["score"]
    assert child.details["transfer"] == "traced" and child.metrics["params"] == 17
    assert before[1] == pytest.approx(first.metrics["score"], rel=1e-4)
    assert (poor.state, epochs) == ("pruned", (3, 3, 1))


def test_hugging_faces_trainer_reports_inherits_and_stops_early():
    (first, child, poor), epochs, before = sweep_rates(with_hugging_face, [0.01, 0.011, 50])
    assert first.curves["score"] == first.curves["eval_loss"]
    assert len(first.curves["score"]) == len(first.curves["loss"]) == 3
    assert first.metrics["test_loss"] != first.metrics["score"]
    assert child.details["transfer"] == "traced"
    assert before[1] == pytest.approx(first.metrics["score"], rel=1e-4)
    # The child takes its highest loss for its best, and so loads its first epoch's weights.
    assert child.metrics["score"] == child.curves["score"][0] != child.curves["score"][2]
    assert (poor.state, epochs) == ("pruned", (3, 3, 1))


def test_only_rank_zero_of_a_lightning_script_reports():
    script = """
        from evolve.integrations.lightning import EvolveCallback
        from fitting import Regression, batches, lightning_trainer

        trainer = lightning_trainer(EvolveCallback("val_loss"), strategy="ddp_fork", devices=2)
        trainer.fit(Regression({"width": 4, "lr": 0.01}), batches(), batches())
    """
    sweep = "method: grid\nmetric: {name: score, goal: minimize}\nparameters: {x: {value: 1}}"
    (trial,) = sweep_script(script, sweep)[0].trials
    assert len(trial.curves["score"]) == len(trial.curves["train_loss"]) == 3, trial.log
    assert not trial.details.get("warnings")


def test_the_guides_lightning_example_runs_alone_and_in_a_sweep():
    guide = (Path(__file__).parents[3] / "docs/guides/sweeps.md").read_text()
    write("lit.py", re.search(r"```python\n(# lit.py\n.*?)```", guide, re.S)[1])
    code = """
        import sys, evolve, evolve.integrations.callbacks
        assert "torch" not in sys.modules
        import lit

        lit.train({"lr": 0.1})
        keys = {"parameters": {"lr": {"value": 0.1}}, "objectives": "val_loss", "trials": 1}
        evolve.sweep(lit.train, **keys, executor="inline", out="run")
    """
    subprocess.run([sys.executable, write("both.py", code)], check=True)
    assert len(evolve.load("run").best.curves["val_loss"]) == 5
