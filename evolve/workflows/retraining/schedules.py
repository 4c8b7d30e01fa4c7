"""Turns a trial's lineage into the schedule or the settings that a retraining uses."""

from __future__ import annotations

import math
from collections.abc import Sequence

from evolve.core.genes import Gene, Genome, assemble, same_value
from evolve.core.objectives import Objective
from evolve.core.trial import DIFFERENCE, WEIGHT_CHANGE, Trial
from evolve.runs.run import Run
from evolve.strategies.retraining import Stage, rescaled
from evolve.sweeps.inheritance import COSTS

_GENTLE = 0.2
"""A trial counts as fine-tuning if its weight change is under this share of the largest."""
_FINE_TUNING_SHARE = 0.12
"""The share of a condensed schedule that goes to fine-tuning, if the lineage gained most by it."""
_SAME_OUTPUTS = 1e-3
RATE = "train.lr"


def schedule_for(run: Run, trial: Trial, epochs: int | None) -> tuple[Stage, ...]:
    """Return the stages that retrain a trial, or none if it has no ancestors.

    The trial's own values, such as a low learning rate, suit only weights that its ancestors have
    trained. So each ancestor is a stage. With `epochs` the stages share that many in all, and if
    that is less than the lineage had, the schedule is condensed.
    """
    lineage = run.schedule(trial.id)
    stages = list(run.settings.retrain.schedule_of(trial.id)) or [*map(_stage_of, lineage)]
    if len(stages) == 1 and not run.settings.retrain.schedule_of(trial.id):
        return ()
    if epochs is None:
        return tuple(stages)
    measured = len(lineage) > 1 and all(WEIGHT_CHANGE in member.details for member in lineage)
    if epochs < trial.lineage_epochs and measured and not stages[-1].continues:
        stages = _condensed(run, lineage)
    return tuple(rescaled(stages, epochs))


def settings_from_scratch(run: Run, trial: Trial) -> tuple[Trial, Genome]:
    """Return the ancestor whose searched training settings suit a fresh network, and those.

    This is for the built-in trainer, whose own schedule lowers the rate, so that one stage does.
    The ancestor is the one that learnt fastest, among those whose rate was not for fine-tuning.
    """
    if RATE not in trial.genome:
        return trial, {}
    lineage = [member for member in run.schedule(trial.id) if RATE in member.genome]
    least = _GENTLE * max(member.genome[RATE] for member in lineage)
    forceful = [member for member in lineage if member.genome[RATE] >= least]
    objective = next((o for o in run.objectives if o.name not in COSTS), run.objectives[0])
    ancestor = max(forceful, key=lambda member: _learning_slope(run, member, objective))
    names = (name for name in trial.genome if name.startswith("train.") and name != "train.epochs")
    return ancestor, {name: ancestor.genome[name] for name in names if name in ancestor.genome}


def _stage_of(trial: Trial) -> Stage:
    return Stage(
        trial=trial.id,
        genome=trial.genome,
        epochs=trial.epochs,
        budget=trial.budget.epochs if trial.budget else None,
        continues=trial.start_mode == "continue",
    )


def _condensed(run: Run, lineage: Sequence[Trial]) -> list[Stage]:
    """Return a short schedule: the winner's network, with its lineage's fastest settings.

    Squeezing every ancestor into a few epochs would restart the optimiser and its schedule again
    and again, and spend most of the training on other networks. Settings that only fine-tuned
    cannot train from scratch, so they follow the fastest of those that can.
    """
    winner = lineage[-1]
    by_slope = sorted(lineage, key=lambda trial: -_learning_slope(run, trial, run.objectives[0]))
    least = _GENTLE * max(trial.details[WEIGHT_CHANGE] for trial in lineage)
    forceful = next(trial for trial in by_slope if trial.details[WEIGHT_CHANGE] >= least)
    shares = [(forceful, 1 - _FINE_TUNING_SHARE)]
    if by_slope[0] is not forceful:  # as when a loop has no schedule, and a lower rate stood in
        shares.append((by_slope[0], _FINE_TUNING_SHARE))
    return [
        Stage(trial=trial.id, genome=_with_settings_of(trial, winner, run), epochs=share)
        for trial, share in shares
    ]


def _learning_slope(run: Run, trial: Trial, objective: Objective) -> float:
    """Return the fall in the loss for each factor of e in the training behind the weights.

    Learning curves are roughly straight on such a scale, so early and late trials compare. A trial
    without a donor is measured over the second half of its own curve.
    """
    curve = trial.curves.get(objective.name, [])
    before, growth = curve[len(curve) // 2 - 1] if len(curve) > 1 else None, 2.0
    if trial.donor is not None and trial.prior_epochs:
        before = run.trials[trial.donor].metrics.get(objective.name)
        growth = trial.lineage_epochs / trial.prior_epochs
    after = trial.metrics.get(objective.name)
    if before is None or after is None or growth <= 1:
        return 0.0
    before, after = objective.loss(before), objective.loss(after)
    fall = math.log(before / after) if min(before, after) > 0 else before - after
    return fall / math.log(growth)


def _with_settings_of(ancestor: Trial, winner: Trial, run: Run) -> Genome:
    """Return the winner's genome, with the ancestor's values for the genes that shape no network.

    Those are the genes that some child changed without a change in its cost or its outputs.
    """
    settings: set[str] = set()
    for child in run.trials:
        if child.donor is None or child.details.get(DIFFERENCE, 1) > _SAME_OUTPUTS:
            continue
        donor = run.trials[child.donor]
        if all(child.metrics.get(name) == donor.metrics.get(name) for name in COSTS):
            genome = child.genome
            settings.update(n for n in genome if not same_value(genome[n], donor.genome.get(n)))
    known = ancestor.genome | winner.genome
    known |= {name: value for name, value in ancestor.genome.items() if name in settings}

    def value_of(gene: Gene) -> object:
        return known.get(gene.name, gene.from_unit(0.5))

    genes = run.settings.declared_genes()
    return assemble(genes, value_of) if genes else known  # an Optuna objective declares none
