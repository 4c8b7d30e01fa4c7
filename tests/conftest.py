"""Keeps every test on loopback and out of the user's home, before any library is imported."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite("commands", "executor_contract", "steered")


def _stay_on_loopback():
    real_home = Path.home()
    home = Path(tempfile.mkdtemp(prefix="evolve-home-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    # Without this file, a Ray head asks three clouds' metadata servers where it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.setdefault("EVOLVE_TEST_REAL_HOME", str(real_home))
    for name in (
        "XDG_CACHE_HOME",
        "RAY_ADDRESS",
        "WANDB_API_KEY",
        "GOOGLE_APPLICATION_CREDENTIALS",
    ):
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        EVOLVE_CACHE=str(home / "cache"),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        TPU_SKIP_MDS_QUERY="1",
        NO_GCE_CHECK="true",
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        GLOO_SOCKET_IFNAME="lo",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )


_stay_on_loopback()
# All processes share one cache, so that the kernels are compiled once.
os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / "triton"))
# Tests run side by side, one to a core.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
# So that the commands that tests start find the spaces and trainers in tests/support.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent / "support"), os.environ.get("PYTHONPATH")])
)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def _wants_hardware(config):
    return config.option.markexpr in ("gpu", "smoke", "smoke or gpu")


def pytest_configure(config):
    """With an accelerator in sight, a search that names no data set would download CIFAR-10.

    So only a run of the hardware's own tests sees one, and that run can download nothing.
    """
    if _wants_hardware(config):
        closed = "http://127.0.0.1:9"
        os.environ.update(http_proxy=closed, https_proxy=closed, no_proxy="127.0.0.1,localhost")
    else:
        os.environ.update(CUDA_VISIBLE_DEVICES="", TPU_VISIBLE_CHIPS="", TRITON_INTERPRET="1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not (_wants_hardware(item.config) and torch.cuda.is_available()):
            pytest.skip("it needs a GPU, and `make smoke` or `pytest -m gpu`")


def pytest_runtest_logreport(report):
    """Prints a failure on the hardware at once, so that a run that is cut short has shown it."""
    if report.failed and {"gpu", "smoke"} & set(report.keywords):
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=sys.__stdout__, flush=True)


@pytest.fixture(autouse=True)
def torchs_own_gru():
    """Importing torch_xla, as transformers does, replaces `nn.GRU` by one that needs XLA."""
    if "torch_xla" in sys.modules:
        nn = sys.modules["torch.nn"]
        nn.GRU = nn.modules.rnn.GRU


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
