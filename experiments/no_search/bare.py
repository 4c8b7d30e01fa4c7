"""Training for a number of examples as the `timed` strategy does, without a run around it."""

from contextlib import closing

from evolve.core import Budget
from evolve.core.job import Placement
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan
from evolve_trainers.factory import TrainingFactory


def factory_for(dataset):
    plan = make_plan(Overrides().add({"dataset": dataset, "time": 96}))
    return TrainingFactory(plan.workload, Placement(plan.settings.stream)), plan.problem


def accuracy_after(factory, model, examples, seed, hold=0.0, recipe=None, **start):
    """Trains the model in place, and gives its validation accuracy."""
    budget = Budget(examples / factory.space.data.train_size, hold=hold)
    recipe = factory.settings.train.model_copy(update=recipe)
    with closing(factory.start(model, recipe, seed, budget=budget, **start)) as training:
        while not training.finished:
            training.step()
        return training.evaluate()["valid_acc"]
