"""The benchmark of inheritance in a user's own loop, at a tiny size."""

import importlib
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]


def test_every_side_is_scored_as_exported_and_after_the_same_retraining(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments" / "own_loop")
    compare = importlib.import_module("compare")
    results = [compare.measure(compare.Case("lstm", side, 7, 4, 0)) for side in compare.SIDES]
    assert {result["retrained_epochs"] for result in results} == {compare.RETRAINING_EPOCHS}
    assert all(0 < result[key] < 2 for result in results for key in ("test", "retrained_test"))
    compare.print_table(results)
    assert f"| lstm | As exported | {results[0]['test']:#.3g} (" in capsys.readouterr().out
