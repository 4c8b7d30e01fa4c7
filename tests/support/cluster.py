"""A real Ray cluster on 127.0.0.1, each node with its own working, cache and temporary folder.

`with ray_cluster(folder) as cluster` starts a head; pass `--ray-address cluster.address`. A node
takes the environment as it is when it starts. Declared GPUs need not exist. Never declare a TPU
resource, which makes Ray call a cloud's metadata server: set `ray.tpu_resource` to another name.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil


class Node:
    """Its workers find its name in the environment variable NODE."""

    def __init__(self, folder, head, resources):
        assert "TPU" not in resources
        self.folder = folder
        (folder / "tmp").mkdir(parents=True)
        own = {"NODE": folder.name, "EVOLVE_CACHE": folder / "cache", "TMPDIR": folder / "tmp"}
        # Ray lets a node declare GPUs that do not exist, but not more than it is allowed to see.
        seen = {n: v for n, v in os.environ.items() if not n.endswith(("_DEVICES", "_CHIPS"))}
        with (folder / "node.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, __file__, head, json.dumps(resources)],
                cwd=folder,
                env=seen | own | {"RAY_TMPDIR": "/tmp"},  # sockets need a short path
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.address = self.process.stdout.readline().strip()
        assert self.address, (folder / "node.log").read_text()

    def kill(self):
        """As if the power went: nothing on the node has time to say a word."""
        processes = []
        if self.process.poll() is None:
            leader = psutil.Process(self.process.pid)
            processes = [leader, *leader.children(recursive=True)]
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    act(process)
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Cluster:
    def __init__(self, folder, stack):
        self.address = ""
        self._folder, self._stack = folder, stack

    def add(self, name, **resources):
        node = Node(self._folder / name, self.address, resources)
        self._stack.callback(node.kill)
        self.address = node.address
        return node


@contextmanager
def ray_cluster(folder, **head):
    with ExitStack() as stack:
        cluster = Cluster(folder, stack)
        cluster.add("head", **{"CPU": 2} | head)
        yield cluster


def _serve(head, resources):
    """What `ray start --block` does, which will not join a cluster that is on loopback alone."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ensure_token_if_auth_enabled()  # in the tests' own HOME, where every node and driver looks
    parameters = RayParams(
        gcs_address=head or None,
        node_ip_address="127.0.0.1",
        num_cpus=resources.pop("CPU"),
        num_gpus=resources.pop("GPU", 0),
        resources=resources,
        object_store_memory=100 << 20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    print(Node(parameters, head=not head).gcs_address, flush=True)
    sys.stdin.read()  # so the node ends with the tests, however they end


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]))
