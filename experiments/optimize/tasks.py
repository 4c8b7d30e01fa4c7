"""Three Optuna objectives that train real models, each in a tenth of a second or less.

The data and every model's seed are fixed, so a score depends on the params alone. All are
minimised.
"""

import warnings
from functools import cache

import numpy as np
from sklearn.datasets import load_digits, make_friedman1
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

warnings.filterwarnings("ignore", category=ConvergenceWarning)


@cache
def friedman():
    x, y = make_friedman1(5000, n_features=12, noise=0.5, random_state=0)
    return train_test_split(x, y, train_size=3000, random_state=0)


@cache
def digits(rows, split=0):
    x, y = load_digits(return_X_y=True)
    return train_test_split(x / 16, y, train_size=rows, stratify=y, random_state=split)


def boosting(trial):
    """The validation RMSE of 150 rounds of gradient boosting on Friedman's first function."""
    model = HistGradientBoostingRegressor(
        max_iter=150,
        learning_rate=trial.suggest_float("learning_rate", 0.01, 1, log=True),
        max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 2, 64, log=True),
        max_depth=trial.suggest_int("max_depth", 1, 10),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 1, 200, log=True),
        l2_regularization=trial.suggest_float("l2_regularization", 1e-3, 1e3, log=True),
        max_features=trial.suggest_float("max_features", 0.1, 1),
        max_bins=trial.suggest_int("max_bins", 4, 255, log=True),
        random_state=0,
    )
    x, x_valid, y, y_valid = friedman()
    return root_mean_squared_error(y_valid, model.fit(x, y).predict(x_valid))


def mlp(trial):
    """The validation log loss of a perceptron of one to three layers, after 25 epochs of digits."""
    layers = trial.suggest_int("layers", 1, 3)
    model = MLPClassifier(
        [trial.suggest_int(f"units_{layer}", 8, 128, log=True) for layer in range(layers)],
        activation=trial.suggest_categorical("activation", ["relu", "tanh", "logistic"]),
        learning_rate_init=trial.suggest_float("learning_rate", 1e-4, 0.3, log=True),
        alpha=trial.suggest_float("alpha", 1e-6, 1, log=True),
        batch_size=trial.suggest_categorical("batch_size", [32, 64, 128, 256]),
        beta_1=trial.suggest_float("beta_1", 0.5, 0.99),
        max_iter=25,
        random_state=0,
    )
    x, x_valid, y, y_valid = digits(900)
    return log_loss(y_valid, model.fit(x, y).predict_proba(x_valid))


def classifiers(trial):
    """The error in percent of one of four classifiers after PCA, on five splits of the digits."""
    reduce = PCA(
        trial.suggest_int("components", 4, 60, log=True),
        whiten=trial.suggest_categorical("whiten", [False, True]),
        random_state=0,
    )
    kind = trial.suggest_categorical("classifier", ["svm", "trees", "neighbours", "logistic"])
    if kind == "svm":
        model = SVC(
            C=trial.suggest_float("svm_c", 1e-2, 1e3, log=True),
            gamma=trial.suggest_float("svm_gamma", 1e-4, 10, log=True),
        )
    elif kind == "trees":
        model = ExtraTreesClassifier(
            40,
            max_depth=trial.suggest_int("trees_depth", 2, 32, log=True),
            max_features=trial.suggest_float("trees_features", 0.05, 1),
            random_state=0,
        )
    elif kind == "neighbours":
        model = KNeighborsClassifier(
            trial.suggest_int("neighbours", 1, 30, log=True),
            weights=trial.suggest_categorical("weights", ["uniform", "distance"]),
        )
    else:
        model = LogisticRegression(C=trial.suggest_float("logistic_c", 1e-3, 1e3, log=True))
    splits = (digits(300, split) for split in range(5))
    pipeline = make_pipeline(reduce, model)
    scores = [pipeline.fit(x, y).score(x_valid, y_valid) for x, x_valid, y, y_valid in splits]
    return 100 * (1 - np.mean(scores))


TASKS = {task.__name__: task for task in (boosting, mlp, classifiers)}
