"""Translates a W&B sweep file into evolve's settings."""

from __future__ import annotations

import difflib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evolve.core.objectives import Objective
from evolve.errors import UsageError, unknown
from evolve.files.yaml import MAX_DEPTH, MAX_VALUES, Document
from evolve.settings.components import strategy_class
from evolve.settings.model import GRID
from evolve.settings.overrides import Overrides
from evolve.settings.sweeps import advice, applicable
from evolve.sweeps import space
from evolve.sweeps.command import DEFAULT, read_command
from evolve.sweeps.config import ASKED
from evolve.sweeps.folder import runs_from_here
from evolve.sweeps.methods import METHODS
from evolve.sweeps.parameters import read_parameters
from evolve.sweeps.place import Place

KEYS = ("method", "parameters", "metric", "metrics", "run_cap", "early_terminate")
"""The keys that `evolve.sweep` also takes as keywords."""
_OTHER_KEYS = (
    *("program", "command", "evolve"),
    *("name", "description", "entity", "project", "controller", "job", "scheduler", "apiVersion"),
)
_MOST_BANDS = 100
_LAST_BAND = 10**9


@dataclass(frozen=True)
class Sweep:
    given: Overrides
    warnings: list[str]
    idle: list[str]
    """Error messages for given settings that have no effect. They stop only a new run."""

    def check_settings(self) -> None:
        if self.idle:
            raise UsageError("\n".join(self.idle))


def unwrapped(document: Document) -> Document:
    """Return the sweep inside a document that wraps it in a single key, or else the document."""
    if isinstance(document.content, Mapping) and len(document.content) == 1:
        ((key, inner),) = document.content.items()
        if key != "parameters" and isinstance(inner, Mapping) and "parameters" in inner:
            return document.under(key)
    return document


def read_sweep(document: Document, folder: Path, overrides: Overrides) -> Sweep:
    """Translate a sweep file from `folder` into settings and warnings, applying `overrides`."""
    document = unwrapped(document)
    place = Place(document, warnings=list(document.warnings))
    if not isinstance(document.content, Mapping):
        raise place.error("is not a sweep. It must hold `method` and `parameters`.")
    content = _plain(document.content, place)
    if "parameters" not in content:
        for key in difflib.get_close_matches("parameters", content, n=1):
            raise (place / key).error("is not a key of a sweep. Write `parameters`.")
        raise place.error("has no `parameters`. Add them, as in lr: {min: 0.001, max: 0.1}.")
    place.warn_of_others(content, KEYS + _OTHER_KEYS)
    content = {k: v for k, v in content.items() if v is not None or k == "parameters"}

    chosen = Overrides()
    if "evolve" in content:
        own = (place / "evolve").mapping(content["evolve"], "{workers: 4}")
        chosen.add_document(replace(document.under("evolve"), content=own), folder)
    chosen = Overrides(chosen.values | overrides.values, chosen.origins | overrides.origins)

    strategy = chosen.values.get("strategy") or _method(content, place)
    parameters = []
    if overrides.values.get("sweep.parameters") != ASKED:
        parameters = read_parameters(content["parameters"], place / "parameters", strategy in GRID)
    given = Overrides().add(
        {
            "space": space.NAME,
            "strategy": strategy,
            "sweep.parameters": json.dumps(content["parameters"]),
            **_objectives(content, place),
        }
    )
    if "run_cap" in content:
        given.add({"trials": _run_cap(content["run_cap"], place / "run_cap")})
    if "early_terminate" in content and strategy_class(strategy).continues:
        (place / "early_terminate").warn(
            "is ignored, since the strategy replaces poor trials itself."
        )
    elif "early_terminate" in content:
        rule = read_bands(content["early_terminate"], place / "early_terminate")
        given.add({"early_stopping": rule})

    if chosen.values.get("space", space.NAME) == space.NAME:
        named = content.keys() & {"project", "entity"}
        given.add({f"sweep.{key}": str(content[key]) for key in named})
        if "trainer" not in chosen.values:
            given.add({"sweep": _script(content, folder, place)})
        command = given.values.get("sweep.command") or ()
        if chosen.values.get("sweep.separate_outputs") not in (False, "false"):
            advice.warn_of_shared_output(parameters, command, place)
        advice.warn_of_parameters_as_macros(parameters, command, place)
    else:
        for key in sorted(content.keys() & {"program", "command"}):
            raise (place / key).error("cannot be swept together with a space. Remove one.")
        if "trainer" not in chosen.values:
            advice.check_training_settings(parameters)
    if "objectives" in chosen.values:
        given.values.pop("sweep.target", None)  # it belongs to the file's metric
    given = Overrides(given.values | chosen.values, chosen.origins)
    advice.check_whole(given, place)
    advice.warn_of_misleading_values(parameters)
    advice.warn_of_unread(chosen.values.get("trainer"), parameters, place)
    advice.warn_of_endless_grid(given, parameters, place)
    warnings = [*place.warnings, *applicable.other_strategies_settings(given)]
    return Sweep(given, warnings, list(applicable.idle_settings(given, parameters)))


def _plain(value: Any, place: Place) -> Any:
    """Convert a value to JSON data, including tuples, ranges and numpy values from Python."""
    if len(place.keys) > MAX_DEPTH:
        raise place.error(f"is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        names = [key if isinstance(key, str) else json.dumps(key, default=str) for key in value]
        return {n: _plain(v, place / n) for n, v in zip(names, value.values(), strict=True)}
    if isinstance(value, list | tuple | range):
        if len(value) > MAX_VALUES:
            raise place.error(f"has more than {MAX_VALUES:,} values. Give `min` and `max`.")
        return [_plain(item, place / number) for number, item in enumerate(value)]
    if isinstance(value, Path):
        return str(value)
    is_nan = isinstance(value, float) and math.isnan(value)
    if is_nan or not isinstance(value, bool | int | float | str | None):
        raise place.error(f"is {value!r:.60}. Give a number, text, true, false, null or a list.")
    return value


def _method(content: dict[str, Any], place: Place) -> str:
    if "method" not in content:
        raise place.error("has no `method`. Add method: bayes, random or grid.")
    if (method := str(content["method"]).lower()) not in METHODS:
        others = ", or give any other with --strategy"
        raise (place / "method").error(f"is wrong. {unknown('method', method, METHODS, others)}")
    return METHODS[method]


def _run_cap(written: Any, place: Place) -> int:
    if (cap := place.number(written)) < 1 or cap % 1:
        raise place.error(f"is {cap}. Give a whole number of trials, or remove it.")
    return int(cap)


def _direction(metric: dict[str, Any], place: Place) -> str:
    """Return a metric's goal, `min` or `max`. Refuse W&B's default `min` for one like accuracy."""
    goal = str(metric.get("goal") or "")
    if (direction := goal.lower()[:3]) in ("min", "max"):
        if goal != f"{direction}imize":
            (place / "goal").warn(f"is {goal!r:.60}, and is read as {direction}imize.")
        return direction
    if goal:
        raise (place / "goal").error(f"is {goal!r:.60}. Write minimize or maximize.")
    try:
        rises = Objective.parse(metric["name"]).maximize
    except UsageError:  # the name implies no direction
        rises = False
    if rises:
        raise place.error(
            f"has no `goal`, so the lowest {metric['name']} would win. Add goal: maximize, or "
            "goal: minimize if that is meant."
        )
    return "min"


def _objectives(content: dict[str, Any], place: Place) -> dict[str, Any]:
    if "metrics" in content:
        several = content["metrics"]
        if not isinstance(several, list) or not 1 <= len(several) <= 4:
            raise (place / "metrics").error("must list up to 4 metrics, each with a name and goal.")
        if "metric" in content:
            (place / "metric").warn("is ignored, since there is also `metrics`.")
        written = [(spec, place / "metrics" / number) for number, spec in enumerate(several)]
    elif "metric" in content:
        written = [(content["metric"], place / "metric")]
    else:
        return {}
    settings: dict[str, Any] = {"objectives": []}
    for spec, here in written:
        here.mapping(spec, "{name: val_loss, goal: minimize}")
        if not isinstance(spec.get("name"), str) or not spec["name"]:
            raise here.error("has no `name`. Add the name that the metric is logged under.")
        here.warn_of_others(
            spec, ["name", "goal", "target"] if len(written) == 1 else ["name", "goal"]
        )
        settings["objectives"].append(f"{spec['name']}:{_direction(spec, here)}")
        if spec.get("target") is not None and len(written) == 1:
            settings["sweep.target"] = (here / "target").number(spec["target"])
    return settings


def _script(content: dict[str, Any], folder: Path, place: Place) -> dict[str, Any]:
    program = content.get("program")
    if not isinstance(program, str | None):
        raise (place / "program").error(f"is {program!r:.60}. Give the script's path.")
    command = read_command(content.get("command", []), place / "command")
    if not program and "${program}" in command:
        (place / "command").warn("has ${program}, and cannot run without a `program`. Add one.")
    if runs_from_here(command, program, folder):
        (place / ("program" if program else "command")).warn(
            "is not beside the sweep file, so it runs from this folder."
        )
        folder = Path()
    command = command or (DEFAULT if program else ())
    return {"program": program, "command": command or None, "folder": str(folder.absolute())}


def read_bands(written: Any, place: Place) -> dict[str, Any]:
    """Translate W&B's `early_terminate` into the `early_stopping` settings."""
    spec = place.mapping(written, "{type: hyperband, min_iter: 3}")
    if spec.get("type", "hyperband") != "hyperband":
        (place / "type").warn(f"is {spec['type']!r:.60}, not hyperband, so no trial is stopped.")
        return {}
    place.warn_of_others(spec, ["type", "min_iter", "max_iter", "s", "eta", "strict"])
    keys = [key for key in ("min_iter", "max_iter", "s", "eta") if spec.get(key) is not None]
    numbers = {key: (place / key).number(spec[key]) for key in keys}
    eta = numbers.get("eta", 3)
    if eta <= 1:
        raise (place / "eta").error(f"is {eta}. Give a factor above 1, such as 3.")
    by_max = "max_iter" in numbers and ("s" in numbers or "min_iter" not in numbers)
    if not by_max and "min_iter" not in numbers:
        raise place.error("has no bands. Give it `min_iter`, or `max_iter` and `s`.")
    if by_max and "s" not in numbers:
        place.warn("has `max_iter` and no `s`, so its bands go down to the first iteration.")
    bands = set()
    band = numbers["max_iter"] / eta if by_max else numbers["min_iter"]
    for _ in range(min(int(numbers.get("s", _MOST_BANDS)), _MOST_BANDS) if by_max else _MOST_BANDS):
        if 1 <= band <= _LAST_BAND:
            bands.add(int(band))
        band = band / eta if by_max else min(band * eta, 2 * _LAST_BAND)
    if not bands:
        place.warn("has no band at iteration 1 or later, so no trial is stopped.")
    return {"enabled": True, "bands": sorted(bands), "reduction": eta}
