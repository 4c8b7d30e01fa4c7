"""The flags that set settings. Each parameter of one of these types is named after its setting."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evolve.plugins import EXECUTORS, SPACES, STRATEGIES

if TYPE_CHECKING:
    from evolve.settings.overrides import Overrides


def flag(metavar: str, text: str, *names: str) -> Any:
    """An option whose default is left to the settings."""
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


_SPACES = ", ".join(name + ":FILE" * (name == "table") for name in SPACES if name != "sweep")

# Values stay text here. The settings validate them, with the same messages as for a file.
Text = str | None
RunArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="A run folder, or gs://BUCKET/PREFIX/RUN_ID.")
]
Config = Annotated[Path | None, flag("FILE", "A YAML file of settings. Flags override it.")]
Set = Annotated[list[str] | None, flag("KEY=VALUE", "Any setting, as in train.lr=0.05.", "--set")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the settings and a time estimate.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in --out, if any.")]
Preset = Annotated[Text, flag("NAME", "quick, standard or nsganet.")]

Space = Annotated[Text, flag("NAME", f"{_SPACES} or module:attr.")]
Dataset = Annotated[
    Text, flag("NAME|PATH", "digits, cifar10, cifar100, mnist, fashion-mnist, or your own data.")
]
Models = Annotated[Text, flag("A,B", "timm or Hugging Face models to fine-tune: names or folders.")]
InitChannels = Annotated[Text, flag("C", "The network's width.")]
Layers = Annotated[Text, flag("L", "The network's depth in cells.")]
Objectives = Annotated[Text, flag("A,B", "Metrics to optimise: NAME, NAME:min or NAME:max.")]
MaxFlops = Annotated[Text, flag("N", "Never train a network with more FLOPs, as in 50M.")]
MaxParams = Annotated[Text, flag("N", "Never train a network with more parameters.")]
MaxLatency = Annotated[Text, flag("TIME", "Never train a network that is slower, as in 5ms.")]

Strategy = Annotated[Text, flag("NAME", f"{', '.join(STRATEGIES)} or module:attr.")]
Trials = Annotated[Text, flag("N", "The run's total of trials, across resumes.")]
Time = Annotated[Text, flag("DURATION", "The run's total running time, as in 8h.")]
Epochs = Annotated[Text, flag("E", "Epochs for each trial.")]
BatchSize = Annotated[Text, flag("B", "Examples for each step.")]
Seed = Annotated[Text, flag("S", "Seeds the proposals and the training.")]
WeightInit = Annotated[Text, flag("HOW", "lamarckian, or from scratch: xavier or kaiming.")]
MaxWeight = Annotated[Text, flag("X", "Clip weights to [-X, X] after each step.")]
StartFrom = Annotated[
    list[str] | None, flag("GENOME|RUN", "Try this genome or this run's front first. Repeatable.")
]
Confirm = Annotated[
    bool | None, typer.Option("--confirm", help="At the end, retrain the front from scratch.")
]

Stream = Annotated[Text, flag("KIND", "auto, cpu, gpu or tpu; on Ray also gpu,tpu.")]
Workers = Annotated[Text, flag("W", "Trials at once. By default, one for each core or device.")]
TrialsPerDevice = Annotated[Text, flag("N|auto", "Trials that share one worker and its device.")]
Parallel = Annotated[Text, flag("HOW", "How a trial's devices share it: ddp, deepspeed or spmd.")]
DevicesPerTrial = Annotated[Text, flag("N", "GPUs, TPU chips or CPU processes for each trial.")]
CpusPerTrial = Annotated[Text, flag("N", "Threads for each worker.")]
Executor = Annotated[Text, flag("NAME", f"{', '.join(EXECUTORS)}.")]
Out = Annotated[Text, flag("DIR", "The run folder. By default, a new one under runs/.")]
RayAddress = Annotated[Text, flag("ADDRESS", "The Ray cluster to join, such as auto or HOST:6379.")]
Blobs = Annotated[
    Text, flag("DIR|gs://BUCKET/PREFIX", "Where weights are kept. By default, in the run folder.")
]
Wandb = Annotated[Text, flag("[ENTITY/]PROJECT", "Log the trials and a leaderboard to W&B.")]


def gather(parameters: Mapping[str, Any], *not_settings: str) -> Overrides:
    """The settings among a command's parameters: its config file, then `--set`, then flags."""
    from evolve.settings.overrides import Overrides

    given = Overrides()
    if parameters.get("config") is not None:
        given.add_file(Path(parameters["config"]))
    for assignment in parameters.get("assignments") or ():
        given.add_assignment(assignment)
    others = ("config", "assignments", *not_settings)
    return given.add(
        {n: v for n, v in parameters.items() if n not in others and v not in (None, ())}
    )
