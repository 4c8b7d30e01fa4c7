"""Writing sweep files and scripts, and reading what `evolve sweep` makes of them."""

import json
import textwrap
from pathlib import Path

import evolve
from commands import run
from evolve.sweeps.numbers import as_number, printed_texts

LOSS = "metric: {name: loss, goal: minimize}\n"

# Written for W&B alone. Its loss is lowest at lr=0.01, and falls with each epoch.
WANDB_SCRIPT = """
    import argparse, math, os, time
    import wandb

    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float)
    parser.add_argument("--epochs", type=int)
    args = parser.parse_args()
    wandb.login()
    run = wandb.init(project="mine", mode="online", config={"lr": 0.5, "momentum": 0.9})
    assert wandb.config.lr == args.lr and run.config["momentum"] == 0.9 and run.sweep_id
    offset = float(open("offset.txt").read())
    for epoch in range(1, wandb.config.epochs + 1):
        run.log({"val": {"loss": offset + abs(math.log10(args.lr) + 2) + 1 / epoch}})
        wandb.log({"epoch": epoch, "note": "text"})
        while os.path.exists(f"{os.environ.get('HOLD')}-{os.environ['EVOLVE_TRIAL']}"):
            open(os.environ["HOLD"], "w").write(str(os.getpid()))
            time.sleep(0.1)
    wandb.summary["done"] = 1
"""
WANDB_SWEEP = """
    program: train.py
    method: bayes
    metric: {name: val.loss, goal: minimize}
    early_terminate: {type: hyperband, min_iter: 1, eta: 3}
    parameters:
      lr: {distribution: log_uniform_values, min: 1e-5, max: 1}
      epochs: {value: 4}
"""


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def dry_run(text, *flags):
    """The trials that a sweep file gives, and its warnings."""
    ran = run("sweep", write("sweep.yaml", text), "--dry-run", *flags)
    return [json.loads(line) for line in ran.out.splitlines()], ran.err


def sweep_script(script, sweep, *flags, code=0):
    """Sweep train.py, from outside its folder. Gives the run and what the command said."""
    write("project/train.py", script)
    file = write("project/sweep.yaml", "program: train.py\n" + textwrap.dedent(sweep))
    ran = run("sweep", file, "--out", "run", "--workers", 1, *flags, code=code)
    return evolve.load("run"), ran.err


def printed_values(line):
    """The numbers that a trial would take from a printed line."""
    numbers = {name: as_number(text) for name, text in printed_texts(line).items()}
    return {name: number for name, number in numbers.items() if number is not None}
