"""Builds and runs Slurm's commands."""

from __future__ import annotations

import math
import os
import re
import shutil
import subprocess
from collections.abc import Sequence

from evolve.errors import UsageError
from evolve.executors.config import ExecutorSettings

PROGRAMS = ("sbatch", "squeue", "scancel", "sinfo")
_COMMAND_SECONDS = 120
_LEAST_WORK_SECONDS = 40
"""How much longer than `grace` a job must be. Slurm checks time limits only twice a minute."""
_PASSING = re.compile(
    r"MaxSubmit|GrpSubmit|unable to contact|timed out|temporarily|try again|not available now"
    r"|down, drained or reserved|inactive or drain",
    re.IGNORECASE,
)
"""Matches the errors of a busy or unreachable cluster, and of a user who has too many jobs."""
_LASTING = re.compile(r"invalid|unrecognized|ambiguous|permitted|denied|PerJob", re.IGNORECASE)
"""Matches the errors of a request that is at fault, whatever the state of the cluster."""
_NOT_INHERITED = re.compile(
    r"SLURMD?_(?!CONF|JWT|CLUSTERS)|SRUN_|SQUEUE_|SCANCEL_|SINFO_|SBATCH_(ARRAY_INX|WAIT$)|PMIX?_"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
"""Matches the variables that describe this machine or an outer job, or that filter a command."""
_LONG_NAMES = {
    "p": "partition",
    "t": "time",
    "c": "cpus-per-task",
    "G": "gpus",
    "J": "job-name",
    "o": "output",
    "e": "error",
    "D": "chdir",
    "a": "array",
    "W": "wait",
    "M": "clusters",
    "N": "nodes",
    "n": "ntasks",
}
_RESERVED = {
    "partition": "Give it as slurm.partition.",
    "time": "Give it as slurm.time.",
    "export": "Jobs get this shell's environment, so set the variables here.",
    "clusters": "Set the variable SLURM_CLUSTERS instead.",
    **dict.fromkeys(
        ("array", "nodes", "ntasks", "ntasks-per-node"),
        "Each job is one worker on one node. Use --workers and --devices-per-trial.",
    ),
    **dict.fromkeys(
        ("job-name", "output", "error", "chdir", "signal", "requeue", "wait", "wrap"),
        "evolve decides that itself, so remove it.",
    ),
}


class SlurmError(Exception):
    """Raised when a Slurm command fails, with its message on one line."""

    @property
    def may_pass(self) -> bool:
        """Whether the same command may succeed later."""
        return _PASSING.search(str(self)) is not None


def environment() -> dict[str, str]:
    """Return the environment for Slurm's commands, which `sbatch` passes on to the jobs."""
    inherited = {n: value for n, value in os.environ.items() if not _NOT_INHERITED.match(n)}
    if "SLURM_JOB_ID" in os.environ:  # the outer job's temporary folder is on its own node
        inherited.pop("TMPDIR", None)
    return inherited


def run(*command: str) -> str:
    """Run a Slurm command and return its output. Raises SlurmError if it fails."""
    try:
        ran = subprocess.run(
            command,
            env=environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # so that Ctrl-C is not taken for a refusal
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} timed out") from None
    except OSError as error:
        raise SlurmError(f"{command[0]} cannot be run: {error.strerror}") from None
    if ran.returncode:
        lines = [line.removeprefix(f"{command[0]}: error: ") for line in ran.stderr.splitlines()]
        raise SlurmError("; ".join(filter(None, lines)).rstrip(".") or f"{command[0]} failed")
    return ran.stdout


def missing_programs() -> list[str]:
    """List the Slurm commands that evolve needs and that are not on the PATH."""
    return [program for program in PROGRAMS if shutil.which(program) is None]


def sbatch(script: str, options: Sequence[str]) -> str:
    """Submit a shell script, and return the id of its job."""
    # With --wrap first, a stray word among the options is an error, and not a script to run.
    printed = run("sbatch", f"--wrap={script}", *options, "--parsable")
    return "".join(re.findall(r"^(\d+)(?:;.*)?$", printed, re.MULTILINE)[-1:])


def check_request(options: Sequence[str]) -> None:
    """Raise UsageError if Slurm would never accept a job with these options. Nothing is queued."""
    try:
        sbatch("true", [*options, "--test-only"])
    except SlurmError as error:
        # This test also fails while the nodes are drained, when a real job would simply wait.
        if _LASTING.search(str(error)):
            raise refusal(error) from None


def refusal(error: SlurmError) -> UsageError:
    """Build the error for a job that Slurm will never accept."""
    return UsageError(
        f"Slurm refuses the workers' jobs: {error}. Change slurm.partition, slurm.time or "
        "slurm.options. `sinfo` lists the partitions and their limits."
    )


def job_options(settings: ExecutorSettings, stream: str) -> list[str]:
    """Return sbatch's options for one worker. Raises UsageError for settings that cannot work."""
    slurm, given = settings.slurm, _option_names(settings.slurm.options)
    for name in sorted(given & _RESERVED.keys()):
        raise UsageError(f"slurm.options cannot hold --{name}. {_RESERVED[name]}")
    notice = math.ceil(settings.grace)
    options = ["--nodes=1", "--no-requeue", "--export=ALL", f"--signal=B:USR1@{notice}"]
    options += [f"--partition={slurm.partition}"] if slurm.partition else []
    if slurm.time is not None:
        if slurm.time < (least := max(notice + _LEAST_WORK_SECONDS, 60)):
            raise UsageError(
                f"A slurm.time of {slurm.time:g} s leaves a job no time to train. Give at least "
                f"{least} s, with its unit, as in slurm.time=4h."
            )
        options.append(f"--time={math.ceil(slurm.time / 60)}")
    if stream == "cpu" and _asks_for_gpus(slurm.options):
        raise UsageError("slurm.options asks for GPUs, which --stream cpu would leave idle.")
    if stream == "gpu" and not _asks_for_gpus(slurm.options):
        # sbatch keeps only the last --gres, so this must not be one.
        options.append(f"--gpus-per-node={settings.devices_per_trial}")
    if not given & {"cpus-per-task", "cpus-per-gpu"}:
        cpus = max(settings.cpus_per_trial or 0, settings.devices_per_trial)
        options += [f"--cpus-per-task={cpus}"] if settings.cpus_per_trial or cpus > 1 else []
    elif settings.cpus_per_trial:
        raise UsageError("Both --cpus-per-trial and slurm.options give a job's CPUs. Remove one.")
    return [*slurm.options, *options]


def has_gpus(settings: ExecutorSettings) -> bool:
    """Tell whether `slurm.options` asks for GPUs, or else whether the jobs' partition has any."""
    if _asks_for_gpus(settings.slurm.options):
        return True
    named = settings.slurm.partition or os.environ.get("SBATCH_PARTITION")
    try:
        listing = run("sinfo", "--all", "--noheader", "--format=%P %G")
    except SlurmError as error:
        raise UsageError(f"sinfo has failed: {error}. Try again, or give --stream.") from None
    for line in listing.splitlines():
        partition, _, resources = line.partition(" ")
        chosen = partition.rstrip("*") in named.split(",") if named else partition.endswith("*")
        if chosen and re.search(r"\bgpu:", resources):
            return True
    return False


def _option_names(words: Sequence[str]) -> set[str]:
    """Return the long names of the options among these words."""
    long = {word[2:].partition("=")[0] for word in words if word.startswith("--")}
    return long | {_LONG_NAMES.get(word[1:2], "") for word in words if word.startswith("-")}


def _asks_for_gpus(words: Sequence[str]) -> bool:
    as_resource = re.search(r"--gres[= ](\S*,)?gpu\b", " ".join(words))
    return bool(as_resource) or any(name.startswith("gpus") for name in _option_names(words))
