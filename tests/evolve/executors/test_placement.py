import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.errors import UsageError
from evolve.executors import Hardware
from evolve.executors.placement import plan_processes, rank_environment
from evolve.settings import Settings
from evolve.settings.overrides import Overrides
from evolve.workflows.dispatch import make_plan


def machine(stream, count):
    return Hardware(stream, f"{count} devices", tuple(map(str, range(count))), True)


def plans(hardware, **settings):
    return list(plan_processes(Settings(**settings), hardware).values())


@given(st.integers(1, 8), st.integers(0, 8), st.sampled_from([None, "ddp", "deepspeed"]))
def test_each_gpu_has_one_worker_all_of_whose_ranks_see_it(size, spare, parallel):
    workers = plans(machine("gpu", size + spare), devices_per_trial=size, parallel=parallel)
    assert len(workers) == (size + spare) // size
    given_out = []
    for worker in workers:
        assert [plan.placement.rank for plan in worker] == list(range(size if parallel else 1))
        (visible,) = {plan.environment["CUDA_VISIBLE_DEVICES"] for plan in worker}
        given_out += visible.split(",")
    assert len(set(given_out)) == len(given_out) == size * len(workers)


def test_ranks_share_their_trials_cores():
    (worker,) = plans(
        Hardware("cpu", ""), workers=1, cpus_per_trial=6, devices_per_trial=2, parallel="ddp"
    )
    assert [plan.placement.threads for plan in worker] == [3, 3]
    assert [plan.environment["LOCAL_RANK"] for plan in worker] == ["0", "1"]


def test_local_ranks_count_from_zero_on_each_node():
    assert [rank_environment(n, list("abab"))["LOCAL_RANK"] for n in range(4)] == list("0011")


def test_under_spmd_one_process_has_all_of_a_trials_chips():
    spmd = {"parallel": "spmd", "devices_per_trial": 2}
    workers = plans(machine("tpu", 4), **spmd)
    assert [plan.environment["TPU_VISIBLE_CHIPS"] for (plan,) in workers] == ["0,1", "2,3"]
    ((whole,),) = plans(machine("tpu", 2), **spmd)
    assert not {"TPU_VISIBLE_CHIPS", "RANK"} & whole.environment.keys()
    ((on_cpu,),) = plans(Hardware("tpu", ""), workers=1, **spmd)
    assert on_cpu.environment["CPU_NUM_DEVICES"] == "2"


@pytest.mark.parametrize(
    ("stream", "settings", "fix"),
    [
        ("gpu", {"devices_per_trial": 5}, "Lower it"),
        ("tpu", {"devices_per_trial": 3}, "1, 2 or 4"),
        ("tpu", {"devices_per_trial": 2, "workers": 3}, "--workers 2"),
        ("tpu", {"devices_per_trial": 2, "parallel": "ddp"}, "--parallel spmd"),
    ],
)
def test_what_the_devices_cannot_do_is_refused(stream, settings, fix):
    with pytest.raises(UsageError, match=fix):
        plans(machine(stream, 4), **settings)


@pytest.mark.parametrize(
    ("cores", "given", "threads"),
    [
        (2, {}, [1, 1]),
        (6, {}, [2, 2, 2]),
        (16, {}, [4] * 4),
        (16, {"workers": 8}, [2] * 8),
        (16, {"cpus_per_trial": 8}, [8, 8]),
        (16, {"train.epochs": 3}, [1] * 16),
    ],
)
def test_a_search_to_a_deadline_gives_few_workers_several_cores(monkeypatch, cores, given, threads):
    monkeypatch.setattr("joblib.cpu_count", lambda: cores)
    plan = make_plan(Overrides().add({"dataset": "digits", "time": 60, "stream": "cpu"} | given))
    workers = plan_processes(plan.settings, plan.hardware).values()
    assert [worker[0].placement.threads for worker in workers] == threads
