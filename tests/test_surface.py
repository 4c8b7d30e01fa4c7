"""A program that follows a release's manual keeps working."""

import json
from pathlib import Path

import pytest

from surface import surface

RELEASES = sorted(Path(__file__).parent.glob("fixtures/surface-*.json"))
WITHDRAWN = ("setting sweep.bands", "setting sweep.eta")
"""Each must have its upgrade step in the changelog."""


def breaks(old, new):
    """Whether a call that fitted the `old` parameters may not fit the `new` ones."""
    if old is None or new is None:
        return old is not None
    places = [[p.rstrip("=") for p in side if p[0] != "*"] for side in (old, new)]
    was, now = ({p.strip("*="): p.endswith("=") for p in side} for side in (old, new))
    required = {name for name, optional in now.items() if not optional}
    return (
        places[1][: len(places[0])] != places[0]
        or not was.keys() <= now.keys()
        or any(was.get(name, True) for name in required)
    )


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (["a", "b=", "c=", "*d="], False),
        (["b=", "a"], True),
        (["a"], True),
        (["a", "b"], True),
        (["a", "*b="], True),
        (["a", "b=", "*c"], True),
        (None, True),
    ],
)
def test_what_breaks_a_call(new, broken):
    assert breaks(["a", "b="], new) == broken


@pytest.mark.slow
def test_all_that_a_releases_manual_showed_is_still_offered():
    now = surface()
    assert RELEASES
    for release in RELEASES:
        then = json.loads(release.read_text())
        for name in then.keys() & set(WITHDRAWN):
            assert (
                f"`{name.split()[1]}`" in (Path(__file__).parents[1] / "CHANGELOG.md").read_text()
            )
            del then[name]
        assert sorted(then.keys() - now.keys()) == []
        assert {name: now[name] for name in then if breaks(then[name], now[name])} == {}
