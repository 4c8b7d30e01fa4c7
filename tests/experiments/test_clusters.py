import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

import evolve
from commands import until
from evolve.executors.ray.demand import request_for
from evolve.settings import Settings

CLUSTERS = Path(__file__).parents[2] / "experiments" / "clusters"


@pytest.mark.parametrize(("stream", "workers"), [("gpu", 8), ("tpu", 16)])
def test_a_cluster_config_meets_rays_schema_and_seats_workers(stream, workers):
    config = yaml.safe_load((CLUSTERS / f"{stream}.yaml").read_text())
    validate_config(prepare_config(config))
    kinds = config["available_node_types"].values()
    nodes = [kind["resources"] for kind in kinds for _ in range(kind.get("max_workers", 1))]
    assert request_for(Settings(), stream, accelerated=True).room(nodes) == workers
    notice = re.search(r"RAY_JOB_STOP_WAIT_TIME_S=(\d+)", config["head_start_ray_commands"][-1])
    assert int(notice[1]) > Settings().grace


def test_tpu_hosts_are_spot_vms_with_an_account_in_the_tpu_apis_spelling():
    config = yaml.safe_load((CLUSTERS / "tpu.yaml").read_text())
    host = config["available_node_types"]["v5e"]["node_config"]
    assert host["schedulingConfig"] == {"spot": True}
    assert host["serviceAccount"]["scope"] == ["https://www.googleapis.com/auth/cloud-platform"]
    assert "serviceAccounts" not in host


@pytest.mark.slow
def test_the_slurm_script_requeues_near_its_time_limit_and_then_finishes(here):
    (here / "scontrol").write_text('#!/bin/sh\necho "$@" >> requests\n')
    (here / "scontrol").chmod(0o755)
    path = os.pathsep.join([str(here), str(Path(sys.executable).parent), os.environ["PATH"]])
    job = os.environ | {"PATH": path, "SLURM_JOB_ID": "7"}
    script = ["bash", CLUSTERS / "search.sbatch", "--space", "toy:Toy", "--trials", "3"]
    script += ["--strategy", "random", "--workers", "1", "--set", "grace=0.5"]

    with subprocess.Popen(script, env=job | {"TOY_EPOCH_SECONDS": "600"}) as first:
        until(lambda: Path("runs/slurm-7/logs/trial-0.log").exists() or first.poll() is not None)
        first.send_signal(signal.SIGUSR1)
    assert first.returncode == 130
    assert (here / "requests").read_text() == "requeue 7\n"

    subprocess.run(script, env=job, check=True)
    assert (here / "requests").read_text() == "requeue 7\n"
    assert [trial.attempt > 0 for trial in evolve.load("runs/slurm-7").trials] == [1, 0, 0]
