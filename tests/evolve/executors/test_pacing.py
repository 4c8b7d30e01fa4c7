import pytest

from evolve.executors.pacing import Concurrency, LookAhead, Mark, Pace


def settle(speed, has_room=lambda trials: True, length=1000):
    """The limit on a device where `speed(n)` is each of n trials' pace, and trials differ."""
    concurrency, running, started = Concurrency(8, has_room), {}, 0
    for tick in range(3000):
        while len(running) < concurrency.limit:
            running[started], started = Mark(0, 0.0, 0.0), started + 1
        for trial, (steps, share, _) in list(running.items()):
            gained = 0.1 * speed(len(running)) / (length * (1 + trial % 3))
            running[trial] = Mark(steps + 1, share + gained, tick / 10)
        running = {trial: mark for trial, mark in running.items() if mark.share < 1}
        concurrency.observe(running)
    return concurrency.limit


@pytest.mark.parametrize("length", [5, 1000])
@pytest.mark.parametrize("fit", [1, 2, 5, 20])
def test_auto_adds_trials_until_the_device_is_full(fit, length):
    assert settle(lambda n: min(1, fit / n), length=length) == min(fit, 8)


def test_auto_stops_where_memory_does():
    assert settle(lambda n: 1, has_room=lambda trials: trials < 3) == 3


@pytest.mark.parametrize(
    ("trained", "fetched", "on"), [(10, 1, True), (0.1, 0.1, False), (600, 1, False)]
)
def test_a_worker_looks_ahead_only_where_waiting_is_noticeable(monkeypatch, trained, fetched, on):
    monkeypatch.setattr("time.monotonic", lambda: trained)
    pace, auto, never = Pace(), LookAhead("auto", False), LookAhead("never", True)
    assert not auto.on
    pace.ended, pace.prepare_seconds = trained, fetched
    auto.learn(pace)
    never.learn(pace)
    assert (auto.on, never.on) == (on, False)
