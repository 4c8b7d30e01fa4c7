"""Makes every trial of a lineage draw the same split from the global random generators.

A child that drew another split than its donor would validate on rows that its weights have been
trained on. Four things prevent that:

1. Python's, NumPy's and torch's generators start from the lineage's seed.
2. Building a model uses up random numbers, and more for a larger one. So the first trial of a
   lineage records the generators' states wherever a split may follow, and its descendants restore
   them there: when `inherit` returns, and before torch draws a permutation or a random mask.
3. A descendant would then also draw its ancestors' batches. So after an optimiser's step it moves
   torch's generator on to a seed of its own.
4. Any other seed that the code uses is replaced by the first trial's. See `evolve_seeds`.
"""

from __future__ import annotations

import json
import os
import random
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from evolve.sweeps.inside.evolve_channel import rank
    from evolve.sweeps.inside.evolve_imports import when_imported
    from evolve.sweeps.inside.evolve_seeds import Seeds
else:
    from evolve_channel import rank
    from evolve_imports import when_imported
    from evolve_seeds import Seeds

SEED = "EVOLVE_SEED"
"""The variable that gives a script its lineage's seed."""
OWN_SEED = "EVOLVE_OWN_SEED"
"""The variable that gives a script its trial's own seed, if that has a donor."""
DONOR_STATES = "donor.states"
"""The file in a script's exchange folder with the states that its donor recorded."""

_DRAWS_PER_MODEL = 6
"""How many random draws are recorded before each call of `inherit`, and after the last."""
_one_watcher = threading.Lock()
"""Lets one trial patch torch's random operators at a time, as inline workers share a process."""

of_script: Generators | None = None
"""In a swept script's process, the generators that were seeded when it started."""


class Generators:
    """Seeds, records and restores one process's global random generators during a trial.

    `seed` is the lineage's. Only a trial that has a donor has an `own_seed` beside it.
    """

    def __init__(
        self, seed: int, own_seed: int | None = None, donor_states: str | None = None
    ) -> None:
        self.states: dict[str, Any] = json.loads(donor_states or "{}")
        """The generators' states, by rank and by the place in the code where they were taken."""
        self._seed, self._own_seed, self._descends = seed, own_seed, own_seed is not None
        self._models = 0
        self._drawn: set[str] = set()
        self._draws: Counter[int] = Counter()
        self._follows_donor = self._descends
        self._undo = ExitStack()
        self.seeds = Seeds(lambda: self._states_at("seeds"), self._undo, own_seed)

    def seed(self) -> None:
        """Seed each library's generator, now or when the library is imported."""
        random.seed(self._seed)
        self._undo.callback(when_imported("numpy.random", self._seed_numpy))
        self._undo.callback(when_imported("torch", lambda torch: torch.manual_seed(self._seed)))

    def watch(self) -> None:
        """Start to record or restore seeds, and torch's state before draws that may be a split."""
        if _one_watcher.acquire(blocking=False):
            self._undo.callback(_one_watcher.release)
            self.seeds.watch_python()
            self._undo.callback(when_imported("numpy.random", self.seeds.watch_numpy))
            self._undo.callback(when_imported("torch", self._watch_torch))

    def close(self) -> None:
        """Undo every change to the libraries, except to their generators' states."""
        self._undo.close()

    def after_inherit(self) -> None:
        """Record the generators' states, or restore those that the donor had at this call."""
        self._models += 1
        self._align("inherit", [name for name in _LIBRARIES if name in sys.modules])

    def _states_at(self, place: str) -> dict[str, Any]:
        states: dict[str, Any] = self.states.setdefault(f"{rank()} {self._models} {place}", {})
        return states

    def _align(self, place: str, libraries: list[str]) -> None:
        states = self._states_at(place)
        for name in libraries:
            get_state, set_state = _LIBRARIES[name]
            if name in states:
                set_state(sys.modules[name], states[name])
            else:
                states[name] = get_state(sys.modules[name])
        self._follows_donor = self._descends

    def _seed_numpy(self, module: Any) -> None:
        module.seed(self._seed)
        # `default_rng()` takes its seed from this function. Forked processes still need their own.
        source, process = module.bit_generator, os.getpid()
        entropy, seeded = source.randbits, random.Random(self._seed).getrandbits
        source.randbits = lambda bits: (seeded if os.getpid() == process else entropy)(bits)
        self._undo.callback(setattr, source, "randbits", entropy)

    def _watch_torch(self, torch: Any) -> None:
        """Override the kernels that splits are drawn with, to see every call however imported."""
        aten, library = torch.ops.aten, torch.library.Library("aten", "IMPL")

        def randperm(count: int, *, generator: Any = None, **options: Any) -> Any:
            self._before_draw(torch, f"randperm {count}", generator)
            empty = aten.empty([count], **options | {"dtype": options.get("dtype") or torch.long})
            return aten.randperm.generator_out(count, generator=generator, out=empty)

        def rand(size: list[int], *, generator: Any = None, **options: Any) -> Any:
            if len(size) == 1:
                self._before_draw(torch, f"rand {size[0]}", generator)
            return aten.uniform_(aten.empty(size, **options), generator=generator)

        def randint(*arguments: Any, generator: Any = None, **options: Any) -> Any:
            *_, low, high, size = 0, *arguments
            if len(size) == 1:
                self._before_draw(torch, f"randint {size[0]}", generator)
            empty = aten.empty(size, **options | {"dtype": options.get("dtype") or torch.long})
            return empty.random_(low, high, generator=generator)

        def multinomial(weights: Any, *arguments: Any, generator: Any = None) -> Any:
            if type(weights) is torch.Tensor and weights.dim() == 1:  # not a compiler's fake
                self._before_draw(torch, f"multinomial {len(weights)}", generator)
            with torch._C._AutoDispatchBelowAutograd():
                return aten.multinomial(weights, *arguments, generator=generator)

        # Replacing a kernel that is written for the CPU would make torch warn.
        library.impl("multinomial", multinomial, "AutogradCPU")
        library.impl("randint.low", randint, "CPU")
        library.impl("randint.low_generator", randint, "CPU")
        for kernel in (randperm, rand, randint):
            library.impl(kernel.__name__, kernel, "CPU")
            library.impl(f"{kernel.__name__}.generator", kernel, "CPU")
        self._undo.callback(library._destroy)
        if self._descends:
            optimisers = sys.modules["torch.optim.optimizer"]
            hook = optimisers.register_optimizer_step_post_hook(lambda *_: self._leave_donor(torch))
            self._undo.callback(hook.remove)

    def _before_draw(self, torch: Any, place: str, generator: Any) -> None:
        # The dispatcher wraps a generator anew, so only its address tells which one it is.
        if generator is not None and generator._cdata != torch.default_generator._cdata:
            if (
                seed := self.seeds.of_lineage(generator.initial_seed())
            ) != generator.initial_seed():
                generator.manual_seed(seed)
            return
        is_new = (key := f"{self._models} {place}") not in self._drawn
        has_room = self._draws[self._models] < _DRAWS_PER_MODEL
        is_recorded = f"{rank()} {key}" in self.states
        in_loader = torch.utils.data.get_worker_info() is not None
        if is_new and (has_room or is_recorded) and not in_loader:
            self._drawn.add(key)
            self._draws[self._models] += 1
            self._align(place, ["torch"])

    def _leave_donor(self, torch: Any) -> None:
        if self._follows_donor:
            self._follows_donor = False
            path = f"{self._own_seed} {rank()} {self._models} {len(self._drawn)}"
            torch.manual_seed(zlib.crc32(path.encode()))


def _torch_state(torch: Any) -> list[str]:
    gpu = [torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else []
    return [bytes(state.tolist()).hex() for state in (torch.get_rng_state(), *gpu)]


def _set_torch_state(torch: Any, states: list[str]) -> None:
    for set_state, state in zip(
        (torch.set_rng_state, torch.cuda.set_rng_state), states, strict=False
    ):
        set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))


def _numpy_state(module: Any) -> Any:
    return json.loads(json.dumps(module.get_state(legacy=False), default=lambda a: a.tolist()))


_LIBRARIES: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], None]]] = {
    "random": (
        lambda module: module.getstate(),
        lambda module, state: module.setstate((state[0], tuple(state[1]), state[2])),
    ),
    "numpy.random": (_numpy_state, lambda module, state: module.set_state(state)),
    "torch": (_torch_state, _set_torch_state),
}
"""For each library's module, how to get its generator's state as JSON, and how to set it."""
