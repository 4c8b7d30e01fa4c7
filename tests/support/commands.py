"""Running the `evolve` command as a user does."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from unittest.mock import patch

import psutil

from evolve.cli import main

EVOLVE = [sys.executable, "-m", "evolve"]


@dataclass
class Ran:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def run(*arguments, code=0):
    """Run the command in this process, which spares the imports, and check its exit code."""
    out, err, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    argv = ["evolve", *map(str, arguments)]
    ran = Ran(0, "", "")
    with patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as exit:
            ran.code = exit.code or 0
        finally:
            signal.signal(signal.SIGTERM, handler)
    ran.out, ran.err = out.getvalue(), err.getvalue()
    assert ran.code == code, ran.out + ran.err
    return ran


def refused(*arguments):
    """The message of a command that must exit with 2."""
    ran = run(*arguments, code=2)
    assert "Traceback" not in ran.err
    return ran.err


@contextmanager
def started(*arguments, log, env=None, cwd=None):
    """The command as a process of its own, writing to `log`. It is killed at the end."""
    with open(log, "ab") as file:
        process = subprocess.Popen(
            [*EVOLVE, *map(str, arguments)],
            stdout=file,
            stderr=file,
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def until(condition, seconds=240):
    """Wait for a true value and return it. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def alive(processes):
    """Those of these psutil processes that still run."""
    living = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living
