"""A real Slurm cluster of one working node, in a network namespace that has only loopback.

The cluster has no authentication, so nothing outside the namespace may reach it. Within
`with slurm_cluster(folder)`, the calling thread and all that it starts are in that namespace.

- `main` is the default partition, and `closed` starts no job.
- A job in `urgent` preempts one in `spare` if both ask for the node's one `token`.
- `gpu` has a node with GPUs, which is drained.
"""

import ctypes
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from commands import until

_NETWORK = 0x40000000
_CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdTimeout=0
MinJobAge=3600
GresTypes=gpu,token
NodeName={host} NodeAddr=127.0.0.1 CPUs=16 Gres=token:1
NodeName=drained NodeAddr=127.0.0.3 CPUs=16 Gres=gpu:4 State=DRAIN Reason=test
PartitionName=main Nodes={host} Default=YES PreemptMode=OFF
PartitionName=closed Nodes={host} State=DOWN
PartitionName=spare Nodes={host}
PartitionName=urgent Nodes={host} PriorityTier=2
PartitionName=gpu Nodes=drained
"""


def slurm(*command):
    """The output of one of Slurm's commands, which must succeed."""
    return subprocess.check_output(list(map(str, command)), text=True).strip()


def jobs(folder, states="all"):
    """The states of the jobs that were submitted from this working folder, by id."""
    listing = slurm("squeue", "--noheader", f"--states={states}", "--format=%i %T %Z")
    rows = (line.split(" ", 2) for line in listing.splitlines())
    return {int(job): state for job, state, origin in rows if origin == str(folder)}


def live_jobs(folder):
    return jobs(folder, "pending,running,completing")


@contextmanager
def _private_network():
    libc = ctypes.CDLL(None, use_errno=True)
    with open(f"/proc/{os.getpid()}/ns/net") as outside:
        assert libc.unshare(_NETWORK) == 0, os.strerror(ctypes.get_errno())
        try:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            slurm("ip", "link", "set", "lo", "up")
            # With only 127.0.0.1, getaddrinfo tells Slurm that the machine has no IPv4 address.
            slurm("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
            yield
        finally:
            assert libc.setns(outside.fileno(), _NETWORK) == 0


@contextmanager
def slurm_cluster(home):
    assert os.geteuid() == 0, "Slurm's private network needs root. Or give: -k 'not test_slurm.py'"
    assert shutil.which("slurmctld"), "Slurm is not installed. Run `make slurm`."
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(_CONFIGURATION.format(host=host, home=home))
    (home / "gres.conf").write_text("Name=token Count=1 Flags=CountOnly\n")
    with ExitStack() as stack:
        stack.enter_context(_private_network())
        stack.enter_context(patch.dict(os.environ, SLURM_CONF=str(home / "slurm.conf")))
        for daemon in ("slurmctld", "slurmd"):
            log = stack.enter_context((home / f"{daemon}.log").open("w"))
            command = ["setpriv", "--pdeathsig", "TERM", daemon, "-D"]
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)
        until(lambda: subprocess.getoutput("sinfo -h -p main -o %T") == "idle", 60)
        try:
            yield
        finally:
            slurm("scancel", "--user=root", "--quiet")
            until(lambda: not slurm("squeue", "--noheader"), 60)
