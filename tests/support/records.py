"""Run folders written straight from trials, for tests of what reads them."""

from dataclasses import asdict, replace
from pathlib import Path

from evolve.core import Trial
from evolve.core.objectives import Objective
from evolve.record.folder import FORMAT, RunFolder
from evolve.record.study import Record
from evolve.settings import Settings


def done(genome, metrics, **fields):
    """A trial for `write_run`, which numbers it. It is complete unless `state` says otherwise."""
    fields = {"state": "complete", "seconds": 2.0, "worker": "cpu-0"} | fields
    return Trial(0, genome, "key", metrics=metrics, **fields)


def write_run(path, objectives, trials, /, data=None, facts=None, **settings):
    """The trials finish in order, three seconds apart."""
    folder = RunFolder(path)
    folder.path.mkdir(parents=True)
    folder.stamp()
    header = {"format": FORMAT, "id": "id", "objectives": objectives, "seeds": []}
    stored = {
        "run": header | {"data": data and asdict(data)},
        "settings": Settings(**{"space": "toy:Toy"} | settings).model_dump(mode="json"),
    }
    Record.create(folder.journal, list(map(Objective.parse, objectives)), stored | (facts or {}))
    record = Record(folder.journal)
    for number, given in enumerate(trials):
        trial = replace(given, id=number, order=number, finished_at=3.0 * (number + 1))
        record.add(trial, [])
        if trial.state != "running":
            record.finish(trial, [])
    return Path(path)
