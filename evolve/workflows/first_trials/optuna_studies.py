"""Reads the trials of an Optuna study that evolve did not write."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence

import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from evolve.core.asking import CONSTRAINTS, as_json, distribution_text
from evolve.core.objectives import Objective
from evolve.core.trial import State, Trial
from evolve.errors import UsageError, unknown
from evolve.files.secrets import without_passwords
from evolve.reporting.text import one_line

_STATES: dict[str, State] = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
INFEASIBLE = "it broke a constraint of its Optuna study"


def read_study(source: str, objectives: Sequence[Objective]) -> list[Trial]:
    """Read a study from a database's URL, an SQLite file or a journal, with an optional #STUDY."""
    place, _, name = (source, "", "") if os.path.isfile(source) else source.partition("#")
    try:
        storage = _open(place)
        names = optuna.get_all_study_names(storage)
        if name not in names and (name or len(names) != 1):
            raise unknown("study", name, names, f", as in {without_passwords(place)}#NAME")
        study = optuna.load_study(study_name=name or names[0], storage=storage)
        frozen = study.get_trials(deepcopy=False)
    except UsageError:
        raise
    except Exception as error:  # each database's driver has errors of its own
        raise UsageError(
            without_passwords(
                f"Cannot read {place} as an Optuna storage ({one_line(error)}). Give a run "
                "folder, a database's URL, an SQLite file or a journal file."
            )
        ) from None
    metrics = _metric_names(study, objectives)
    return [_trial(trial, metrics) for trial in frozen]


def _open(place: str) -> BaseStorage:
    from sqlalchemy import URL, make_url  # slow to import, and only needed here

    url = make_url(place) if "://" in place else URL.create("sqlite", database=place)
    if url.get_backend_name() == "sqlite":
        path = (url.database or "").removeprefix("file:" if "uri" in url.query else "")
        with open(path, "rb") as file:  # Optuna would create one that is missing
            if not file.read(6).startswith(b"SQLite"):
                return JournalStorage(JournalFileBackend(path))
    return RDBStorage(url.render_as_string(hide_password=False), skip_table_creation=True)


def _metric_names(study: optuna.Study, objectives: Sequence[Objective]) -> list[str]:
    """Name the study's values. Unnamed ones are taken for the run's first objectives, in order."""
    rises = [direction == StudyDirection.MAXIMIZE for direction in study.directions]
    # `evolve.optimize` numbers its values, so it takes the study's in order, whatever their names.
    is_numbered = all(re.fullmatch(r"value\d?", objective.name) for objective in objectives)
    if study.metric_names and (objectives[0].name in study.metric_names or not is_numbered):
        for name, up in zip(study.metric_names, rises, strict=True):
            if Objective(name, not up) in objectives:
                raise UsageError(
                    f"The study {'maximises' if up else 'minimises'} {name}, and this run has the "
                    f"other direction. Give the objective {Objective(name, up)}, or remove --from."
                )
        return study.metric_names
    if rises != [objective.maximize for objective in objectives[: len(rises)]]:
        advice = (
            f"Give evolve.optimize directions={[d.name.lower() for d in study.directions]}."
            if is_numbered
            else "Give objectives in that order, or name the values with study.set_metric_names."
        )
        raise UsageError(
            f"The study's values ({', '.join('max' if up else 'min' for up in rises)}) do not "
            f"match the objectives {', '.join(map(str, objectives))}. {advice}"
        )
    return [objective.name for objective in objectives[: len(rises)]]


def _trial(frozen: FrozenTrial, names: Sequence[str]) -> Trial:
    given = frozen.user_attrs | dict(zip(names, frozen.values or (), strict=False))
    curve = [v if math.isfinite(v) else None for _, v in sorted(frozen.intermediate_values.items())]
    state = _STATES.get(frozen.state.name, "running")
    error = "it failed in Optuna" if state == "failed" else None
    if state == "complete" and not all(value <= 0 for value in frozen.constraints.values()):
        state, error = "pruned", INFEASIBLE
    return Trial(
        id=frozen.number,
        order=frozen.number,
        genome={name: as_json(value) for name, value in frozen.params.items()},
        # An enqueued value may lie outside its distribution, which the record would refuse.
        distributions={
            name: distribution_text(distribution)
            for name, distribution in frozen.distributions.items()
            if distribution._contains(distribution.to_internal_repr(frozen.params[name]))
        },
        details={CONSTRAINTS: as_json(frozen.constraints)} if frozen.constraints else {},
        key="",
        state=state,
        metrics={n: v for n, v in given.items() if type(v) in (int, float) and math.isfinite(v)},
        curves={names[0]: curve} if curve else {},
        epochs=len(curve),
        error=error,
    )
