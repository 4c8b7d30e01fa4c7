"""Trainables and search spaces as Ray Tune's users write them. None of them knows of evolve."""

import json
import os
import tempfile

import numpy as np
from ray import tune

# 1. A function that returns its score.


def returning(config):
    return {"score": config["a"] ** 2 + config["b"]}


RETURNING = {"a": tune.grid_search([0.001, 0.01, 0.1, 1.0]), "b": tune.choice([1, 2, 3])}

# 2. A loop without an end, which Tune's `stop` or its scheduler ends.


def endless(config):
    step = 0
    while True:
        step += 1
        loss = abs(config["momentum"] - 0.9) + config["lr"] + 1 / step
        tune.report({"mean_loss": loss, "iterations": step})


ENDLESS = {"lr": tune.loguniform(1e-4, 1), "momentum": tune.quniform(0.1, 0.9, 0.1)}

# 3. A PyTorch loop that is given its data, and writes a checkpoint in its working folder.


def with_torch(config, data=None, log_dir=None):
    import torch
    from torch import nn

    assert log_dir is None
    x, y = map(torch.tensor, data)
    hidden = config["hidden"]
    net = nn.Sequential(nn.Linear(2, hidden), nn.ReLU(), nn.Linear(hidden, 1))
    optimizer = torch.optim.Adam(net.parameters(), config["lr"], config["betas"])
    start = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            start, weights, moments = torch.load(os.path.join(folder, "checkpoint.pt"))
        net.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    for epoch in range(start, config["epochs"]):
        loss = nn.functional.mse_loss(net(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        os.makedirs("my_model", exist_ok=True)
        torch.save((epoch + 1, net.state_dict(), optimizer.state_dict()), "my_model/checkpoint.pt")
        tune.report({"loss": loss.item()}, checkpoint=tune.Checkpoint.from_directory("my_model"))


def wrapped_torch():
    x = np.random.default_rng(0).normal(size=(32, 2)).astype("float32")
    given = tune.with_parameters(with_torch, data=(x, x.sum(1, keepdims=True)))
    return tune.with_resources(given, resources={"cpu": 1, "gpu": 0})


WITH_TORCH = {
    "hidden": tune.sample_from(lambda _: 2 ** np.random.randint(2, 6)),
    "lr": tune.loguniform(1e-3, 1e-2),
    "betas": (0.9, 0.99),
    "epochs": 3,
}

# 4. A trainable for population-based training, which goes on from whatever checkpoint it is given.


def climbing(config):
    step, accuracy = 0, 0.0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder, open(os.path.join(folder, "state.json")) as file:
            step, accuracy = json.load(file)
    while True:
        step, accuracy = step + 1, accuracy + config["lr"]
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, "state.json"), "w") as file:
                json.dump([step, accuracy], file)
            metrics = {"mean_accuracy": accuracy, "step": step, "done": accuracy >= 100}
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


CLIMBING = {"lr": tune.uniform(0.1, 1)}

# 5. A generator over a nested space, with lists, objects and a dependent value.


def yielding(config):
    model, optimiser = config["model"], config["optimiser"]
    assert type(model["widths"]) is list and model["head"] == 2 * model["widths"][0]
    assert ("momentum" in optimiser) == (optimiser["name"] == "sgd")
    for step in range(1, 4):
        loss = float(model["activation"](sum(model["widths"]))) + 1 / step
        yield {"valid": {"loss": loss}, "trial": len(tune.get_context().get_trial_id())}


YIELDING = {
    "model": {
        "widths": [tune.qrandint(8, 32, 8), tune.lograndint(2, 64), 4],
        "activation": tune.choice([np.tanh, np.sqrt]),
        "head": tune.sample_from(lambda config: 2 * config["model"]["widths"][0]),
    },
    "optimiser": tune.choice([{"name": "sgd", "momentum": tune.uniform(0, 1)}, {"name": "adam"}]),
}

# 6. Lightning, with Tune's own callback.


def with_lightning(config):
    from ray.tune.integration.pytorch_lightning import TuneReportCheckpointCallback

    from fitting import Regression, batches, lightning_trainer

    callback = TuneReportCheckpointCallback({"loss": "val_loss"})
    lightning_trainer(callback).fit(Regression(config), batches(), batches())


WITH_LIGHTNING = {"width": tune.choice([4, 8]), "lr": tune.loguniform(1e-3, 1e-2)}
