"""What programs may rely on: public names and their parameters, flags and config keys.

Run it in a checkout of a release, with that checkout first on PYTHONPATH, to list its surface.
"""

import json
from pathlib import Path

import griffe
import typer

import evolve
from evolve.cli import app
from evolve.settings import Settings

DOCUMENTED = (
    *("evolve.core.graph.Branch", "evolve.core.graph.Graph", "evolve.core.graph.Node"),
    *("evolve_spaces.module.ModuleSpace", "evolve.strategies.pbt.Pbt"),
    *("evolve.core.problem.Problem", "evolve.core.history.History"),
    *("evolve.core.job.Workload", "evolve.strategies.sampling.Sampler"),
    # Run folders name these.
    *("evolve.strategies.retraining.Retraining", "evolve_trainers.trainer.NetworkTrainer"),
    *("evolve.sweeps.function.FunctionTrainer", "evolve.sweeps.script.ScriptTrainer"),
    *("evolve.sweeps.space.SweepSpace", "evolve.sweeps.function.SweepTrial"),
)
"""Offered by the manual, and by no `__all__`."""


def surface():
    """Each name, with its parameters if it can be called."""
    root = Path(evolve.__file__).parents[1]
    loader = griffe.GriffeLoader(
        search_paths=[root, root / "search_spaces", root / "trainers"],
        extensions=griffe.load_extensions(),
    )
    modules = [loader.load(name) for name in ("evolve", "evolve_spaces", "evolve_trainers")]
    public = {name: loader.modules_collection[name] for name in DOCUMENTED}
    public["Run"] = loader.modules_collection["evolve.api.Run"]
    while modules:
        module = modules.pop()
        modules += [inner for inner in module.modules.values() if not inner.is_alias]
        for name in module.exports or ():
            public[f"{module.path}.{name}"] = module.members.get(name)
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


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(p)}" for name, p in sorted(surface().items()))
    print("{", ",\n".join(lines), "}", sep="\n")
