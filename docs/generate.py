"""Writes the reference for commands, settings and the Python API, from the code.

python docs/generate.py
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import Literal, get_args, get_origin

import griffe
import typer

import evolve
from evolve.cli import app
from evolve.plugins import LOAD_MODEL
from evolve.presets import CHOICES, PRESETS
from evolve.settings import Settings
from evolve.settings.model import CHANGEABLE
from evolve.settings.overrides import sections

DOCS = Path(__file__).parent
NOTICE = "<!-- Generated from the code by `make docs`. Edit the docstrings, not this page. -->"
CLASSES = {
    "Results": ("evolve.runs.run.Run", "evolve.core.trial.Trial"),
    "In a swept function": ("evolve.sweeps.function.SweepTrial",),
    "In Optuna and Ray Tune": (
        "evolve.integrations.optuna.SurrogateSampler",
        "evolve.integrations.tune.EvolveSearch",
    ),
    "In Lightning and Hugging Face": (
        "evolve.integrations.lightning.EvolveCallback",
        "evolve.integrations.transformers.EvolveCallback",
    ),
    "For your own space": tuple(
        f"evolve.core.{name}" for name in ("Space", "Categorical", "Ordered", "Numeric", "When")
    ),
    "For your own trainer": ("evolve.core.job.Job", "evolve.core.job.Context"),
    "For your own strategy": (
        *("evolve.strategies.Strategy", "evolve.strategies.Proposal"),
        *("evolve.core.job.Budget", "evolve.core.job.Resources"),
        *("evolve.core.history.History", "evolve.core.problem.Problem"),
    ),
}
RECEIVED = (
    *CLASSES["Results"],
    *CLASSES["In a swept function"],
    *CLASSES["For your own trainer"],
)
"""Users get these and never make them."""


@cache
def package(name):
    return griffe.load(name, search_paths=[DOCS.parent, DOCS.parent / "trainers"])


def find(path):
    top, _, rest = path.partition(".")
    found = package(top)[rest]
    return found.final_target if found.is_alias else found


def said(found):
    return found.docstring.value if found.docstring else ""


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def commands():
    yield "# Commands"
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield f"## evolve {name}"
        yield f"`{' '.join(['evolve', name, *map(metavar, arguments)])}`"
        yield command.help
        if command.params:
            rows = [(f"`{usage(p)}`", p.help or "") for p in command.params]
            yield table(("Argument", "Meaning"), rows)


def metavar(parameter):
    return parameter.metavar or parameter.name.upper()


def usage(parameter):
    if parameter.param_type_name == "argument":
        return metavar(parameter)
    return parameter.opts[0] + ("" if parameter.is_flag else f" {metavar(parameter)}")


def settings():
    yield "# Settings"
    yield (
        "[Giving settings](../start/configuration.md) says how to write these. A preset, space or "
        "strategy may change a default, and `--dry-run` shows the result. Durations are shown in "
        "seconds. *Resume* marks those that may change on a resume."
    )
    headings = ("Setting", "Default", "Resume", "Meaning")
    yield "## General"
    own = [name for name in Settings.model_fields if name not in sections()]
    yield table(headings, [setting(Settings, name, name) for name in sorted(own)])
    for section, kind in sections().items():
        yield f"## {section}"
        yield kind.__doc__.removeprefix(f"The `{section}` section.").strip()
        yield table(headings, [setting(kind, n, f"{section}.{n}") for n in kind.model_fields])
    yield "## Presets"
    yield (
        "Unless `--preset` names one, the first row that matches chooses it. A blank matches "
        "anything. `latency` is `--max-latency` or any `latency` setting, and `images` is a space "
        "of image classifiers."
    )
    rows = [
        (
            alternatives(choice.spaces, " or "),
            alternatives(choice.strategies, " or "),
            alternatives(choice.given, ", "),
            alternatives(choice.without, ", "),
            f"`{choice.preset}`",
        )
        for choice in CHOICES
    ]
    yield table(("`--space`", "`--strategy`", "With", "Without", "Preset"), rows)
    yield "This is what each preset sets, and what `evolve retrain` then changes in its recipe."
    rows = [
        (f"`{name}`", preset.purpose, changes(preset.values), changes(preset.retraining))
        for name, preset in PRESETS.items()
    ]
    yield table(("Preset", "Purpose", "Search", "Retraining"), rows)


def alternatives(names, separator):
    return separator.join("not given" if name is None else f"`{name}`" for name in names)


def setting(kind, name, key):
    field = kind.model_fields[name]
    owner = next(base for base in kind.__mro__ if name in base.__annotations__)
    meaning = said(find(f"{owner.__module__}.{owner.__name__}.{name}"))
    if not meaning:
        raise ValueError(f"The setting {key} needs a docstring in {owner.__module__}.")
    kinds = (field.annotation, *get_args(field.annotation))
    options = [f"`{o}`" for k in kinds if get_origin(k) is Literal for o in get_args(k)]
    if len(options) > 1:
        meaning += f" One of {', '.join(options)}."
    default = field.get_default(call_default_factory=True)
    shown = "" if default in (None, (), {}) else f"`{value(default)}`"
    return f"`{key}`", shown, "yes" if {key, key.partition(".")[0]} & CHANGEABLE else "", meaning


def value(given):
    return given if isinstance(given, str) else json.dumps(given)


def changes(values):
    return ", ".join(f"`{name}={value(given)}`" for name, given in values.items())


def python():
    yield "# Python API"
    yield "## Functions and errors"
    for name in evolve.__all__:
        path = LOAD_MODEL.replace(":", ".") if name == "load_model" else f"evolve.{name}"
        found = find(path)
        yield f"### evolve.{name}"
        if found.is_function:
            yield f"`evolve.{name}{signature(found)}`"
        yield said(found)
    for title, paths in CLASSES.items():
        yield f"## {title}"
        for path in paths:
            yield from described(path)


def described(path):
    found = find(path)
    start = found.members.get("__init__")
    yield f"### {found.name}"
    yield f"`{path}{signature(start) if start and path not in RECEIVED else ''}`"
    yield listed(said(found))
    yield listed(said(start)) if start else ""
    members = [m for name, m in found.all_members.items() if not name.startswith("_")]
    if rows := [
        (f"`{m.name}{signature(m) if m.is_function else ''}`", said(m)) for m in members if said(m)
    ]:
        yield table(("Member", "Meaning"), rows)
    if others := [f"`{m.name}`" for m in members if m.is_attribute and not said(m)]:
        yield f"It also has {', '.join(others)}." if rows else f"It has {', '.join(others)}."


def listed(docstring):
    """With its `Args:` as a Markdown list."""
    return re.sub(r"(?m)^    (\w+):", r"- `\1`:", docstring.replace("Args:\n", "")).replace(
        "\n        ", "\n  "
    )


def signature(function):
    """Without annotations, which would be most of the line."""
    kinds, parts = griffe.ParameterKind, []
    for given in (p for p in function.parameters if p.name not in ("self", "cls")):
        if given.kind is kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        if stars := {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(given.kind):
            parts.append(stars + given.name)
        else:
            parts.append(given.name + ("" if given.default is None else f"={given.default}"))
    return f"({', '.join(parts)})"


def pages():
    """Each generated page's path and text."""
    for write in (commands, settings, python):
        text = "\n\n".join(filter(None, [NOTICE, *write()])) + "\n"
        text = re.sub(r"docs/([\w/-]+/([\w-]+)\.md)", r"[\2](../\1)", text)
        yield DOCS / "reference" / f"{write.__name__}.md", text


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")
