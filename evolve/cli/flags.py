"""The command-line flags that commands share. Each is named after the setting that it sets."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from evolve.plugins import EXECUTORS, SPACES, STRATEGIES

if TYPE_CHECKING:
    from evolve.settings.overrides import Overrides


def flag(metavar: str, text: str, *names: str) -> Any:
    """Declare a command-line option whose help text does not show a default."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


_SPACES = ", ".join(name + ":FILE" * (name == "table") for name in SPACES if name != "sweep")

RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run folder, or gs://BUCKET/PREFIX/RUN_ID.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the settings and a time estimate.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out, if any.")]
Seeds = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Run with N seeds, each in OUT/seed-S.")
]

_FLAGS = {
    "config": flag("FILE", "A YAML file of settings. Flags override it."),
    "set": flag("KEY=VALUE", "Change any setting, as in train.lr=0.05."),
    "preset": flag("NAME", "The set of defaults, such as quick, standard, timed or nsganet."),
    "space": flag("NAME", f"The search space: {_SPACES} or module:attr."),
    "dataset": flag(
        "NAME|PATH", "digits, cifar10, cifar100, mnist, fashion-mnist, or your own data."
    ),
    "unlabeled": flag("PATH", "Images or texts without labels, which a teacher labels."),
    "models": flag("A,B", "timm or Hugging Face models to fine-tune: names or folders."),
    "init_channels": flag("C", "The network's width."),
    "layers": flag("L", "The network's depth in cells."),
    "objectives": flag("A,B", "Metrics to optimise: NAME, NAME:min or NAME:max."),
    "max_flops": flag("N", "Find only networks with at most these FLOPs, as in 50M."),
    "max_params": flag("N", "Find only networks with at most these parameters."),
    "max_latency": flag("TIME", "Find only networks with at most this latency, as in 5ms."),
    "latency_runtime": flag("NAME", "The runtime that measures latency_ms: torch or onnx."),
    "quantize": flag("int8", "Score and time each trial as a quantised ONNX model."),
    "strategy": flag("NAME", f"The search strategy: {', '.join(STRATEGIES)} or module:attr."),
    "trials": flag("N", "The most trials to run, counted across resumes."),
    "time": flag("DURATION", "The limit on total running time, as in 8h."),
    "epochs": flag("E", "Epochs for each trial."),
    "batch_size": flag("B", "Examples for each step."),
    "seed": flag("S", "Seeds the proposals and the training."),
    "weight_init": flag("HOW", "lamarckian inherits weights; xavier and kaiming start afresh."),
    "max_weight": flag("X", "Clip weights to [-X, X] after each step."),
    "start_from": flag("GENOME|RUN", "Try this genome or this run's front first. Repeatable."),
    "from_run": flag("RUN|OPTUNA_STORAGE", "Import that run's trials and weights.", "--from"),
    "confirm": typer.Option("--confirm", help="At the end, retrain the front from scratch."),
    "stream": flag("KIND", "The kind of device: auto, cpu, gpu or tpu; on Ray also gpu,tpu."),
    "workers": flag("W", "Worker processes. By default, at most one for each core or device."),
    "trials_per_device": flag("N|auto", "Trials that share one worker and its device."),
    "parallel": flag("HOW", "How to split a trial over devices: ddp, deepspeed, pipeline or spmd."),
    "devices_per_trial": flag("N", "GPUs, TPU chips or CPU processes for each trial."),
    "cpus_per_trial": flag("N", "Threads for each worker."),
    "executor": flag("NAME", f"Where trials run: {', '.join(EXECUTORS)}."),
    "ray_address": flag("ADDRESS", "The Ray cluster to join, such as auto or HOST:6379."),
    "out": flag("DIR", "The run folder. By default, a new one under runs/."),
    "blobs": flag(
        "DIR|gs://BUCKET/PREFIX", "Where weights are kept. By default, in the run folder."
    ),
    "wandb": flag("[ENTITY/]PROJECT", "Log the trials and a leaderboard to W&B."),
}
# Other values stay text here. The settings validate them, with the same messages as for a file.
_TYPES: dict[str, Any] = {"set": list[str], "start_from": list[str], "confirm": bool}

EVERY = tuple(_FLAGS)
TRAINING = ("dataset", "init_channels", "layers", "epochs", "batch_size", "seed")
WORKERS = ("stream", "workers", "executor", "ray_address")
DEVICES = ("parallel", "devices_per_trial", "cpus_per_trial")

_Command = TypeVar("_Command", bound=Callable[..., None])


def takes(*names: str, **own: Any) -> Callable[[_Command], _Command]:
    """Add the named shared flags and the `own` options to a command, passed as `**settings`."""
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[_TYPES.get(name, str) | None, option],
        )
        for name, option in ({name: _FLAGS[name] for name in names} | own).items()
    ]

    def decorate(command: _Command) -> _Command:
        *written, _ = inspect.signature(command, eval_str=True).parameters.values()
        vars(command)["__signature__"] = inspect.Signature([*written, *added])  # typer reads it
        return command

    return decorate


def gather(settings: Mapping[str, Any]) -> Overrides:
    """Collect a command's flags as overrides. `--set` beats `--config`; other flags beat both."""
    from evolve.settings.overrides import Overrides

    given, values = Overrides(), {n: v for n, v in settings.items() if v not in (None, ())}
    if "config" in values:
        given.add_file(Path(values.pop("config")))
    for assignment in values.pop("set", ()):
        given.add_assignment(assignment)
    return given.add(values)
