"""W&B's `early_terminate`: where its bands lie."""

from __future__ import annotations

from typing import Any

from evolve.sweeps.place import Place

_MOST_BANDS = 100
_LAST_BAND = 10**9


def read_bands(written: Any, place: Place) -> dict[str, Any]:
    """The settings `bands` and `eta`."""
    spec = place.mapping(written, "{type: hyperband, min_iter: 3}")
    if spec.get("type", "hyperband") != "hyperband":
        (place / "type").warn(f"is {spec['type']!r:.60}, not hyperband, so no trial is stopped.")
        return {}
    place.warn_of_others(spec, ["type", "min_iter", "max_iter", "s", "eta", "strict"])
    keys = [key for key in ("min_iter", "max_iter", "s", "eta") if spec.get(key) is not None]
    numbers = {key: (place / key).number(spec[key]) for key in keys}
    eta = numbers.get("eta", 3)
    if eta <= 1:
        raise (place / "eta").error(f"is {eta}. Give a factor above 1, such as 3.")
    by_max = "max_iter" in numbers and ("s" in numbers or "min_iter" not in numbers)
    if not by_max and "min_iter" not in numbers:
        raise place.error("has no bands. Give it `min_iter`, or `max_iter` and `s`.")
    if by_max and "s" not in numbers:
        place.warn("has `max_iter` and no `s`, so its bands go down to the first iteration.")
    bands = set()
    band = numbers["max_iter"] / eta if by_max else numbers["min_iter"]
    for _ in range(min(int(numbers.get("s", _MOST_BANDS)), _MOST_BANDS) if by_max else _MOST_BANDS):
        if 1 <= band <= _LAST_BAND:
            bands.add(int(band))
        band = band / eta if by_max else min(band * eta, 2 * _LAST_BAND)
    if not bands:
        place.warn("has no band at iteration 1 or later, so no trial is stopped.")
    return {"bands": sorted(bands), "eta": eta}
