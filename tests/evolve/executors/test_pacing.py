import pytest

from evolve.executors.pacing import LookAhead, Pace, trials_that_fit


@pytest.mark.parametrize("fit", [1, 2, 5, 20])
def test_auto_takes_all_the_trials_that_fit_once_one_has_taken_its_memory(fit):
    pace, limits = Pace(), []
    for _ in range(3):
        pace.advance(0.0)
        limits.append(trials_that_fit(8, lambda trials: trials < fit, [pace, Pace()]))
    assert limits == [None, None, min(fit, 8)]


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
