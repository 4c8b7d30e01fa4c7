"""Fit a linear classification head in closed form, by ridge regression."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_PENALTIES = 2.0 ** torch.arange(-8, 5)
"""The ridge penalties that are tried, as multiples of the features' mean eigenvalue."""
_SHARPNESS = (2, 4, 6, 8, 11, 16, 22)
_JUDGED = 2000
"""The most examples on which the penalty and the logits' scale are chosen."""


class Head(NamedTuple):
    weight: Tensor
    """The head's weight matrix, of shape classes × features."""
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return functional.linear(features, self.weight, self.bias)


def fit_head(features: Tensor, labels: Tensor, classes: int) -> Head:
    """Fit a linear head by ridge regression on one-hot labels, scaled to give logits.

    `labels` has a class for each example, or a row of the classes' probabilities.

    The penalty and the scale are those with the least leave-one-out cross-entropy, which one
    eigendecomposition gives for all of them. So no validation example is spent on tuning.
    """
    features = features.nan_to_num(0, 0, 0)
    mean, variance = features.mean(dim=0), features.var(dim=0, correction=0)
    scale = (variance + variance.mean()).sqrt().clamp(min=1e-12)  # a dead feature stays small
    inputs = (features - mean) / scale
    targets = functional.one_hot(labels, classes).float() if labels.dim() == 1 else labels
    prior = targets.mean(dim=0)
    targets = targets - prior
    values, axes = _principal_axes(inputs)
    projected = inputs @ axes
    pulls, judged = projected.T @ targets, projected[:_JUDGED]
    choices = []
    for penalty in _PENALTIES * values.mean().clamp(min=1e-12):
        solution = pulls / (values + penalty)[:, None]
        leverage = judged.square() @ (1 / (values + penalty)) + 1 / len(inputs)
        misses = (targets[:_JUDGED] - judged @ solution) / (1 - leverage).clamp(min=1e-6)[:, None]
        left_out = targets[:_JUDGED] - misses + prior
        for sharpness in _SHARPNESS:
            loss = float(functional.cross_entropy(sharpness * left_out, labels[:_JUDGED]))
            choices.append((loss, sharpness, solution))
    _, sharpness, solution = min(choices, key=lambda choice: choice[0])
    weight = sharpness * (axes @ solution).T / scale
    return Head(weight, sharpness * prior - weight @ mean)


def _principal_axes(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the eigenvalues and eigenvectors of `inputs.T @ inputs`, without null ones."""
    wide = inputs.shape[1] > len(inputs)
    values, vectors = torch.linalg.eigh(inputs @ inputs.T if wide else inputs.T @ inputs)
    kept = values > 1e-6 * values[-1].clamp(min=1e-12)
    kept[-1] = True
    values, vectors = values[kept].clamp(min=1e-12), vectors[:, kept]
    return values, inputs.T @ vectors / values.sqrt() if wide else vectors
