"""The callbacks for Lightning and Hugging Face's Trainer, in real trainings.

Each training runs in a worker or a script, since these libraries change the process that they are
imported into. One sweep covers several cases, since the imports take most of the time.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import evolve
from evolve.integrations.callbacks import Reporter
from sweeping import sweep_script, write

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
LOCAL = {"executor": "local", "stream": "cpu", "workers": 1, "look_ahead": "never", "quiet": True}
STOPPING = {"early_terminate": {"min_iter": 1, "eta": 4}}
NO_XLA = {"USE_TORCH_XLA": "0", "TPU_ACCELERATOR_TYPE": "v4-8"}
"""Without the second, Lightning has torch_xla look for a TPU, even to train on a CPU."""


@pytest.fixture(autouse=True)
def without_xla(monkeypatch):
    for name, value in NO_XLA.items():
        monkeypatch.setenv(name, value)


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


INLINE = """
    import sys

    import evolve, evolve.integrations.callbacks

    assert "torch" not in sys.modules
    import lit
    from evolve.integrations.lightning import EvolveCallback
    from fitting import X, Regression, batches, lightning_trainer

    inline = {"executor": "inline", "look_ahead": "never"}
    rates = {"parameters": {"lr": {"values": [0.01, 0.02]}}, "method": "grid", **inline}
    lit.train({"lr": 0.1})
    evolve.sweep(lit.train, objectives="val_loss", trials=1, out="guide", **rates)

    def objective(trial):
        model = Regression({"width": 4, "lr": trial.suggest_float("lr", 0.01, 0.02)})
        if trial.number == 2:
            model.loss = lambda x: model(x).sum() * 0 + 99
        trainer = lightning_trainer(EvolveCallback("val_loss" if trial.number else "typo"))
        trainer.fit(model, batches(), batches())
        trial.set_user_attr("epochs_trained", trainer.current_epoch)
        return trainer.callback_metrics["val_loss"].item()

    evolve.optimize(objective, trials=3, early_terminate={"min_iter": 1}, out="optuna", **inline)

    trainer = lightning_trainer(EvolveCallback(inherit=True), max_epochs=1)
    trainer.fit(saved := Regression({"width": 4, "lr": 0.01}), batches(), batches())
    trainer.save_checkpoint("saved.ckpt")

    def resuming(config):
        model, callback = Regression(config | {"width": 4}), EvolveCallback(inherit=True)
        lightning_trainer(callback).fit(model, batches(), ckpt_path="saved.ckpt")
        moved = [model.loss_at_start - saved.loss(X).item(), model.loss(X).item()]
        lightning_trainer(callback).fit(model, batches())  # a second stage
        return {"moved": abs(moved[0]) + abs(moved[1] - model.loss_at_start)}

    evolve.sweep(resuming, objectives="train_loss", out="resumed", **rates)
"""


@pytest.fixture(scope="module")
def inline_runs(tmp_path_factory):
    """The folder of several runs with Lightning, which one process makes to share its imports."""
    folder = tmp_path_factory.mktemp("lightning")
    guide = (Path(__file__).parents[3] / "docs/guides/sweeps.md").read_text()
    write(folder / "lit.py", re.search(r"```python\n(# lit.py\n.*?)```", guide, re.S)[1])
    command = [sys.executable, write(folder / "inline.py", INLINE)]
    subprocess.run(command, check=True, cwd=folder, env=os.environ | NO_XLA)
    return folder


def test_the_guides_lightning_example_runs_alone_and_in_a_sweep(inline_runs):
    assert len(evolve.load(inline_runs / "guide").best.curves["val_loss"]) == 5


def test_the_callback_prunes_an_optuna_objective_and_warns_of_a_wrong_monitor(inline_runs):
    wrong, good, poor = evolve.load(inline_runs / "optuna").trials
    assert "monitors typo, which was not logged" in wrong.details["warnings"][0]
    assert good.state == "complete" and good.curves["value"] == good.curves["val_loss"]
    assert (poor.state, poor.metrics["epochs_trained"]) == ("pruned", 1)


def test_inheriting_replaces_neither_a_checkpoints_weights_nor_an_earlier_stages(inline_runs):
    first, child = evolve.load(inline_runs / "resumed").trials
    assert (child.donor, first.metrics["moved"], child.metrics["moved"]) == (0, 0, 0)


@pytest.mark.parametrize(("early_stopping", "warnings"), [(True, 1), (False, 0)])
def test_a_callback_that_never_sees_the_objective_says_that_it_stops_no_trial(
    early_stopping, warnings, here, caplog
):
    def objective(trial):
        reporter = Reporter(monitor=None)
        reporter.report({"val_loss": trial.suggest_float("x", 0, 1)})
        reporter.end_training()
        return 0

    evolve.optimize(
        objective, trials=2, executor="inline", quiet=True, early_stopping=early_stopping
    )
    assert caplog.text.count("Give it monitor=, with one of: val_loss") == warnings
