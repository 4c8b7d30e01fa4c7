"""Explains why a script failed, from its exit code and the end of its output."""

from __future__ import annotations

import re
import signal

from evolve.errors import describe_exit

TAIL_BYTES = 1 << 16
_MOST_CHARACTERS = 1000
_RANK = re.compile(r"^\[rank\d+\]: ?")
_FRAME = re.compile(r'[ |]+File ".*", line \d+')
_OF_A_LAUNCHER = ("ChildFailedError", "CalledProcessError")
_TAKES_NO_VALUE = re.compile(r"ignored explicit argument '(True|False)'|does not take a value")


def explain(code: int, output: str) -> str:
    """Write a failed script's error message, from its exit code and its last output."""
    lines = [_RANK.sub("", line.rstrip()) for line in output.splitlines()]
    # W&B's client prints more lines after a traceback.
    lines = [line for line in lines if line and not re.match(r"\S{0,12}wandb\S{0,6}:", line)]
    last = lines[-1].strip()[:300] if lines else "it printed nothing"
    cause = (code < 128 and _exception(lines)) or last
    if _TAKES_NO_VALUE.search(" ".join(lines[-5:])):
        cause += ". For an option that takes no value, pass ${args_no_boolean_flags} in `command`."
    signalled = code - 128 in set(signal.Signals)
    return f"the script {describe_exit(128 - code if signalled else code)}: {cause}"


def _exception(lines: list[str]) -> str | None:
    """Return the last exception in the output, skipping a launcher's report of a child's."""
    starts, in_traceback = [], False
    for number, line in enumerate(lines):
        if in_traceback and not line.startswith(" "):
            starts.append(number)
        in_traceback = bool(_FRAME.match(line)) or (in_traceback and line.startswith(" "))
    own = [n for n in starts if not lines[n].partition(":")[0].endswith(_OF_A_LAUNCHER)]
    if not own:
        return None
    message = lines[own[-1] :]
    if own[-1] != starts[-1]:
        return message[0][:_MOST_CHARACTERS]
    text = "\n".join(message)
    # The end is kept too: the script may have gone on after that exception, and failed otherwise.
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:700]} ... {message[-1][-300:]}"
