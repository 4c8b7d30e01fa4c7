"""Gives a descendant the seeds that its lineage's first trial gave to random generators.

A seed that comes from the clock, the trial's id or the operating system differs in every trial, and
so would a split that is drawn with it. Seeds are matched by the lines of code that gave them.
"""

from __future__ import annotations

import os
import random
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any

_HERE = os.path.dirname(__file__) + os.sep
_EVOLVE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_PER_PLACE, _IN_ALL = 10, 1000
"""How many seeds are recorded for one place in the code, as for folds, and for a whole trial."""
_LOADING = ("__getitem__", "__iter__")
"""The methods that seed examples and batches, which may come in another order in each trial."""
_CHOSEN_BITS = 64
"""A seed with more bits than this is taken to come from the operating system."""


def calling_frames(skipped: str = _HERE) -> Iterator[FrameType]:
    """Yield the frames that led to this call, outwards as far as the evolve code that began it.

    Frames whose file's path starts with `skipped` are passed over.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if not file.startswith(skipped):
            if file.startswith(_EVOLVE):
                return
            yield frame
        frame = frame.f_back


class Seeds:
    """Records the seeds that swept code uses, and replaces those that differ from its donor's.

    `recorded` returns the seeds by place, which start as the donor's. Hooks are undone by `undo`.
    `own_seed` is the one seed that is meant to differ from the donor's.
    """

    def __init__(
        self, recorded: Callable[[], dict[str, Any]], undo: ExitStack, own_seed: int | None
    ) -> None:
        self.replaced = False
        """Whether a seed that the code chose itself was replaced."""
        self._recorded, self._undo, self._own_seed = recorded, undo, own_seed
        self._calls: Counter[tuple[int, int]] = Counter()
        self._owner: tuple[int, int] | None = None

    def watch_python(self) -> None:
        """Follow `random.seed` and `random.Random`, and from now on this thread's other seeds."""
        self._owner = os.getpid(), threading.get_ident()
        self._undo.callback(setattr, self, "_owner", None)
        original, hidden = random.Random.seed, vars(random)["_inst"]

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            caller = next((f for f in calling_frames() if f.f_globals is not vars(random)), None)
            package = caller and caller.f_globals.get("__name__", "").partition(".")[0]
            if package not in sys.stdlib_module_names:  # `tempfile` needs names of its own
                a = self.of_lineage(int.from_bytes(os.urandom(16), "big") if a is None else a)
            original(generator, a, version)

        self._patch(random.Random, "seed", seed)
        self._patch(random, "seed", hidden.seed)

    def watch_numpy(self, module: Any) -> None:
        """Follow `np.random.seed`, `RandomState`, and every generator such as `default_rng`."""
        seed_global, original = module.seed, module.RandomState
        coerce, of_lineage = module.bit_generator._coerce_to_uint32_array, self.of_lineage

        class StandIn(type):
            """Lets a class create and recognise NumPy's own `RandomState`, which is immutable."""

            def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
                if cls is not stand_in:
                    return super().__call__(*arguments, **keywords)
                keywords = {name: of_lineage(value) for name, value in keywords.items()}
                return original(*map(of_lineage, arguments), **keywords)

            def __instancecheck__(cls, value: Any) -> bool:
                return type.__instancecheck__(original if cls is stand_in else cls, value)

        stand_in = StandIn("RandomState", (original,), {"__module__": "numpy.random"})
        self._patch(module, "RandomState", stand_in)
        self._patch(module, "seed", lambda seed=None: seed_global(of_lineage(seed)))
        # Every `SeedSequence` passes its numbers through this function.
        self._patch(
            module.bit_generator, "_coerce_to_uint32_array", lambda x: coerce(of_lineage(x))
        )

    def of_lineage(self, seed: Any) -> Any:
        """Return the seed that the lineage first used at this place in the code."""
        plain = seed.item() if getattr(seed, "shape", None) == () else seed
        is_ours = self._owner == (os.getpid(), threading.get_ident())
        if not (is_ours and isinstance(plain, int | float | str)) or plain == self._own_seed:
            return seed
        lines = [(frame.f_code.co_name, frame.f_lineno) for frame in calling_frames()]
        if not lines or any(name in _LOADING for name, _ in lines):
            return seed
        recorded, place = self._recorded(), zlib.crc32(repr(lines).encode())
        count = self._calls[id(recorded), place]
        if count >= _PER_PLACE or self._calls.total() >= _IN_ALL:
            return seed
        self._calls[id(recorded), place] += 1
        first = recorded.setdefault(f"{place} {count}", plain)
        if first == plain:
            return seed
        self.replaced |= not (isinstance(plain, int) and plain.bit_length() > _CHOSEN_BITS)
        return first

    def _patch(self, owner: Any, name: str, value: Any) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
