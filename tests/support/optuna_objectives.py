"""Objectives in the styles of Optuna's own examples. Nothing here knows of evolve."""

import functools
import math

import numpy as np
import optuna
from sklearn import datasets, ensemble, linear_model, model_selection, neural_network, svm


@functools.cache
def iris():
    return model_selection.train_test_split(*datasets.load_iris(return_X_y=True), random_state=0)


def quadratic(trial):
    x = trial.suggest_float("x", -100, 100)
    y = trial.suggest_categorical("y", [-1, 0, 1])
    return x**2 + y


def choice_of_classifier(trial):
    if trial.suggest_categorical("classifier", ["SVC", "RandomForest"]) == "SVC":
        model = svm.SVC(C=trial.suggest_float("svc_c", 1e-10, 1e10, log=True), gamma="auto")
    else:
        depth = trial.suggest_int("rf_max_depth", 2, 32, log=True)
        model = ensemble.RandomForestClassifier(3, max_depth=depth, random_state=0)
    x, _, y, _ = iris()
    return model_selection.cross_val_score(model, x, y, cv=2).mean()


def pruned_by_hand(trial):
    x, x_valid, y, y_valid = iris()
    alpha = trial.suggest_float("alpha", 1e-5, 1e3, log=True)
    model = linear_model.SGDClassifier(alpha=alpha, random_state=0)
    for step in range(7):
        model.partial_fit(x, y, classes=[0, 1, 2])
        trial.report(model.score(x_valid, y_valid), step)
        if trial.should_prune():
            raise optuna.TrialPruned()
    return model.score(x_valid, y_valid)


def define_network(trial):
    from torch import nn

    layers, width = [], 4
    for layer in range(trial.suggest_int("n_layers", 1, 3)):
        units = trial.suggest_int(f"n_units_l{layer}", 4, 32)
        dropout = trial.suggest_float(f"dropout_l{layer}", 0.2, 0.5, step=0.1)
        layers += [nn.Linear(width, units), nn.ReLU(), nn.Dropout(dropout)]
        width = units
    return nn.Sequential(*layers, nn.Linear(width, 3))


def pytorch_loop(trial):
    import torch

    model = define_network(trial)
    name = trial.suggest_categorical("optimizer", ["Adam", "RMSprop", "SGD"])
    rate = trial.suggest_float("lr", 1e-5, 1e-1, log=True)
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=rate)
    x, x_valid, y, y_valid = map(torch.tensor, iris())
    for epoch in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.train()(x.float()), y).backward()
        optimizer.step()
        accuracy = (model.eval()(x_valid.float()).argmax(1) == y_valid).float().mean()
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.exceptions.TrialPruned()
    return accuracy


def lightgbm_callback(trial):
    import lightgbm
    from optuna_integration import LightGBMPruningCallback

    x, x_valid, y, y_valid = iris()
    params = {
        "objective": "binary",
        "metric": "binary_logloss",
        "verbosity": -1,
        "num_threads": 1,
        "learning_rate": trial.suggest_float("learning_rate", 1e-3, 1, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 2, 16),
    }
    booster = lightgbm.train(
        params,
        lightgbm.Dataset(x, y == 1),
        num_boost_round=8,
        valid_sets=[lightgbm.Dataset(x_valid, y_valid == 1)],
        callbacks=[LightGBMPruningCallback(trial, "binary_logloss")],
    )
    return booster.best_score["valid_0"]["binary_logloss"]


def xgboost_callback(trial):
    import xgboost
    from optuna_integration import XGBoostPruningCallback

    x, x_valid, y, y_valid = iris()
    params = {"objective": "binary:logistic", "nthread": 1}
    params["booster"] = trial.suggest_categorical("booster", ["gbtree", "gblinear"])
    params["eta"] = trial.suggest_float("eta", 1e-3, 1, log=True)
    if params["booster"] == "gbtree":
        params["max_depth"] = trial.suggest_int("max_depth", 1, 9, step=2)
    scores = {}
    xgboost.train(
        params,
        xgboost.DMatrix(x, y == 1),
        8,
        evals=[(xgboost.DMatrix(x_valid, y_valid == 1), "validation")],
        evals_result=scores,
        verbose_eval=False,
        callbacks=[XGBoostPruningCallback(trial, "validation-logloss")],
    )
    return scores["validation"]["logloss"][-1]


def lightning_callback(trial):
    import lightning.pytorch as pl
    import torch
    from optuna_integration import PyTorchLightningPruningCallback

    class Classifier(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 3)

        def training_step(self, batch):
            return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val_loss", self.training_step(batch), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), trial.suggest_float("lr", 1e-4, 1, log=True))

    x, x_valid, y, y_valid = map(torch.tensor, iris())
    pruning = PyTorchLightningPruningCallback(trial, monitor="val_loss")
    silent = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=3, callbacks=[pruning], **dict.fromkeys(silent, False)
    )
    loaders = [
        torch.utils.data.DataLoader([(inputs.float(), labels)], batch_size=None)
        for inputs, labels in ((x, y), (x_valid, y_valid))
    ]
    trainer.fit(Classifier(), *loaders)
    pruning.check_pruned()
    return trainer.callback_metrics["val_loss"].item()


def binh_and_korn(trial):
    x, y = trial.suggest_float("x", -15, 30), trial.suggest_float("y", -15, 30)
    trial.set_constraint("near", (x - 5) ** 2 + y**2 - 100)
    return 4 * x**2 + 4 * y**2, (x - 5) ** 2 + (y - 5) ** 2


class WithData:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __call__(self, trial):
        model = neural_network.MLPClassifier(
            trial.suggest_categorical("hidden_layer_sizes", [(4,), (8,), (8, 4)]),
            shuffle=trial.suggest_categorical("shuffle", [True, False]),
            random_state=trial.suggest_categorical("random_state", [None, 0]),
            learning_rate_init=trial.suggest_float("rate", 1e-3, 1, log=True),
            max_iter=3,
        ).fit(self.x, self.y)
        trial.set_user_attr("accuracy", model.score(self.x, self.y))
        trial.set_user_attr("curve", np.array(model.loss_curve_))
        return model.loss_


def with_arguments(trial, low, high):
    shortest = trial.suggest_int("shortest", low, high)
    longest = trial.suggest_int("longest", shortest, high)
    scale = trial.suggest_float("scale", 0, 1 / shortest)
    return math.nan if longest == high else abs(longest - 2 * shortest) + abs(scale - 0.1)


EXAMPLES = {
    "quadratic": (quadratic, ["minimize"]),
    "conditional": (choice_of_classifier, ["maximize"]),
    "pruning": (pruned_by_hand, ["maximize"]),
    "pytorch": (pytorch_loop, ["maximize"]),
    "lightgbm": (lightgbm_callback, ["minimize"]),
    "xgboost": (xgboost_callback, ["minimize"]),
    "lightning": (lightning_callback, ["minimize"]),
    "constrained": (binh_and_korn, ["minimize", "minimize"]),
    "class": (WithData(iris()[0], iris()[2]), ["minimize"]),
    "partial": (functools.partial(with_arguments, low=1, high=20), ["minimize"]),
    "lambda": (lambda trial: with_arguments(trial, 2, 9), ["minimize"]),
}
"""Maps a name to an objective and its directions."""
