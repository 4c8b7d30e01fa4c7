"""The errors that users see, each shown as one message and no traceback."""

from __future__ import annotations

import difflib
import signal
from collections.abc import Iterable


class EvolveError(Exception):
    """Base of every error that evolve explains itself."""

    exit_code = 1


class RunError(EvolveError):
    """Raised when a run cannot continue. The trials that it finished are kept."""


class UsageError(EvolveError):
    """Bad usage, bad input or a missing device. The message names the cause and the fix."""

    exit_code = 2


class ChangedError(UsageError):
    """Raised when a change prevents resuming a run. A new run can still start `--from` it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Put that back as it was, or start a new run with --from.")


def unknown(what: str, value: object, allowed: Iterable[str], also: str = "") -> UsageError:
    """Build the error for a name that is not in `allowed`, suggesting the closest match."""
    names = list(allowed)
    close = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return UsageError(f"Unknown {what} {value!r}.{hint} Choose from: {shown}{also}.")


def missing_extra(extra: str, feature: str) -> UsageError:
    """Build the error for a feature whose optional dependencies are not installed."""
    return UsageError(
        f"{feature} needs the {extra!r} extra, which is not installed. "
        f'In a clone of evolve, run: pip install ".[{extra}]"'
    )


def describe_exit(code: int) -> str:
    """Describe how a process ended, given its return code (negative for a signal)."""
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), perhaps for running out of memory"
    return f"died of {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
