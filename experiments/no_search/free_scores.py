"""Whether training-free scores predict accuracy beyond what FLOPs and parameters do.

python experiments/no_search/free_scores.py fashion-mnist cifar10_small.npz

Each line is the leave-one-out error of a linear fit to random `stages` networks' accuracies, from
their log costs and one thing more, with the seconds that this takes for one network.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import torch
from bare import accuracy_after, factory_for
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from torch import nn

NETWORKS, MOST_FLOPS, EXAMPLES = 30, 2e6, 50_000


def batches(factory, count):
    task, recipe = factory.task, factory.settings.train
    for fetched in task.fetch(task.train_draws(recipe, 0)[:count], recipe):
        yield task.batch(list(map(factory.device.send, fetched)), recipe)


@torch.no_grad()
def naswot(factory, model):
    """How distinct the inputs' patterns of active units are (Mellor et al., 2021)."""
    agreements = []

    def note(_, __, output):
        signs = output.flatten(1).sign()
        agreements.append((signs @ signs.T + signs.shape[1]) / 2)

    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):  # the activations follow these
            module.register_forward_hook(note)
    model(next(batches(factory, 1)).inputs)
    return float(sum(agreements).double().slogdet()[1])


def zico(factory, model):
    """How well batches agree on each layer's gradients (Li et al., 2023)."""
    weights, sizes = [p for p in model.parameters() if p.dim() > 1], []
    for batch in batches(factory, 2):
        loss = factory.task.loss(model(batch.inputs), batch, factory.settings.train)
        sizes.append(torch.autograd.grad(loss, weights))
    layers = map(torch.stack, zip(*sizes, strict=True))
    ratios = ((g.abs().mean(0) / g.std(0)).nan_to_num(0, 0, 0) for g in layers)
    return sum(float(ratio.sum().log()) for ratio in ratios if ratio.any())


def probe(factory, model):
    """For comparison: a tenth of the training."""
    return accuracy_after(factory, model, EXAMPLES / 10, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    for dataset in parser.parse_args().datasets:
        factory, problem = factory_for(dataset)
        rng, costs, accuracies = np.random.default_rng(0), [], []
        scores, seconds = defaultdict(list), defaultdict(float)
        while len(costs) < NETWORKS:
            cost = problem.cost(genome := problem.sample(rng))
            if cost["flops"] > MOST_FLOPS:
                continue
            costs.append(np.log([cost["flops"], cost["params"]]))
            accuracies.append(accuracy_after(factory, factory.network(genome, 0), EXAMPLES, 0))
            for score in (naswot, zico, probe):
                model, began = factory.device.place(factory.network(genome, 1)), time.monotonic()
                scores[score.__name__].append(score(factory, model))
                seconds[score.__name__] += (time.monotonic() - began) / NETWORKS
        print(f"{dataset}: accuracies spread by {np.std(accuracies):.2f}")
        for name, more in {"costs alone": np.zeros(NETWORKS), **scores}.items():
            inputs = np.column_stack([costs, more])
            guesses = cross_val_predict(LinearRegression(), inputs, accuracies, cv=LeaveOneOut())
            error = np.sqrt(np.mean((guesses - accuracies) ** 2))
            print(f"  {name}: {error:.2f} points, {seconds[name]:.2f} s", flush=True)


if __name__ == "__main__":
    main()
