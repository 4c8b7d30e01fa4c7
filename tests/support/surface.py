"""What programs may rely on: the names, parameters, flags and config keys that the manual shows.

Run it in a checkout of a release, with that checkout first on PYTHONPATH, to list its surface.
"""

import json
import re
from pathlib import Path

import griffe
import typer

import evolve
from evolve.cli import app
from evolve.settings import Settings

ROOT = Path(evolve.__file__).parents[1]
DOCUMENTED = (
    *(f"evolve.core.{name}" for name in ("Categorical", "Numeric", "Ordered", "When", "Space")),
    *(f"evolve.core.{name}" for name in ("Budget", "Context", "Job", "Trial", "job.Resources")),
    *("evolve.core.problem.Problem", "evolve.core.history.History"),
    *("evolve.strategies.Proposal", "evolve.strategies.Strategy"),
    *("evolve.integrations.optuna.SurrogateSampler", "evolve.integrations.tune.EvolveSearch"),
    *("evolve.sweeps.function.SweepTrial", "evolve_spaces.module.ModuleSpace"),
)


def surface():
    """List each documented name and its members, with the parameters of those that take any."""
    loader = griffe.GriffeLoader(
        search_paths=[ROOT, ROOT / "search_spaces"], extensions=griffe.load_extensions()
    )
    for package in ("evolve", "evolve_spaces"):
        loader.load(package)
    public = {name: loader.modules_collection[name] for name in DOCUMENTED}
    own = loader.modules_collection["evolve"].members
    public |= {f"evolve.{name}": own.get(name) for name in evolve.__all__}
    public["Run"] = loader.modules_collection["evolve.api.Run"]
    found = {}
    for path, thing in public.items():
        made_by_us = path.endswith(".SweepTrial")
        found[path] = None if made_by_us else _parameters(thing)
        for name, member in thing.all_members.items() if thing and thing.is_class else ():
            if not name.startswith("_"):
                found[f"{path}.{name}"] = _parameters(member)
    for name, command in typer.main.get_command(app).commands.items():
        found |= {f"evolve {name} {flag}": None for p in command.params for flag in p.opts}
    for name, value in Settings().model_dump().items():
        keys = [f"{name}.{key}" for key in value] if isinstance(value, dict) else []
        found |= {f"setting {key}": None for key in (name, *keys)}
    return found


def _parameters(thing):
    """As `name`, or `*name` if keyword-only, with `=` after one that has a default."""
    if thing is None or not (thing.is_function or thing.is_class):
        return None
    stars = {"keyword-only": "*", "variadic positional": "*", "variadic keyword": "*"}
    return [stars.get(p.kind.value, "") + p.name + "=" * (not p.required) for p in thing.parameters]


def shown_by_the_manual(names, root=ROOT):
    """Keep the flags, the settings, and the names that stand in the manual's code."""
    manual = "".join(page.read_text() for page in root.glob("docs/**/*.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.S))))
    return {name: p for name, p in names.items() if " " in name or name.split(".")[-1] in words}


if __name__ == "__main__":
    shown = sorted(shown_by_the_manual(surface()).items())
    print("{", ",\n".join(f"{json.dumps(n)}: {json.dumps(p)}" for n, p in shown), "}", sep="\n")
