"""How soon `evolve status` answers on a large run, and what `evolve watch` costs a search.

    python experiments/steering/overhead.py status
    python experiments/steering/overhead.py watch

The search's trials last half a second and report ten times. A client asks for news each
second, as the page does. `watch` shares nothing with the search but the processor, so its CPU time
bounds what it can add on a machine with no core to spare. A browser's own time is not counted.
"""

import argparse
import http.client
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import evolve

EVOLVE = [sys.executable, "-m", "evolve"]
SWEEP = {
    "parameters": {name: {"min": 0.0, "max": 1.0} for name in "abcd"},
    "metric": {"name": "loss"},
    "method": "random",
    "executor": "inline",
    "quiet": True,
}


def instant(config):
    return {"loss": 5 + config["a"]}


def train(config, trial):
    for step in range(1, 11):
        time.sleep(0.05)
        trial.report(loss=sum(config.values()) + 1 / step)


def status(folder, trials):
    evolve.sweep(instant, **SWEEP, trials=trials, out=folder)
    walls, cpus = [], []
    for _ in range(5):
        began, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        said = subprocess.check_output([*EVOLVE, "status", folder, "--format", "json"])
        walls.append(time.perf_counter() - began)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    count = sum(json.loads(said)["trials"].values())
    wall, cpu = statistics.median(walls), statistics.median(cpus)
    print(f"status on {count:,} trials: {wall:.2f} s, and {cpu:.2f} s of CPU (median of 5)")


def watch(folder, trials):
    evolve.sweep(instant, **SWEEP, trials=trials, out=folder)
    command = [*EVOLVE, "watch", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port, token = re.search(r":(\d+)/\?token=(\w+)", server.stderr.readline()).groups()
            process, known, updates = psutil.Process(server.pid), "", 0
            starting, began = sum(process.cpu_times()[:2]), time.perf_counter()
            with ThreadPoolExecutor(1) as pool:
                more = {"trials": trials + 80, "out": folder, "resume": True}
                search = pool.submit(evolve.sweep, train, **SWEEP, **more)
                while not search.done():
                    connection = http.client.HTTPConnection("127.0.0.1", int(port))
                    connection.request("GET", f"/data?token={token}&version={known}")
                    if data := json.load(connection.getresponse())["report"]:
                        known, updates = data["live"], updates + 1
                    time.sleep(1)
                search.result()
            spent, took = sum(process.cpu_times()[:2]) - starting, time.perf_counter() - began
        finally:
            server.terminate()
    print(f"watch: {spent:.2f} s of CPU for {updates} updates in a search of {took:.0f} s")
    print(f"That is {spent / took:.1%}. Starting it took {starting:.1f} s of CPU.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("what", choices=["status", "watch"])
    parser.add_argument("--trials", type=int, help="How many the run has: 10,000, or 100 to watch.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure, usual = {"status": (status, 10_000), "watch": (watch, 100)}[given.what]
        measure(f"{scratch}/run", given.trials or usual)
