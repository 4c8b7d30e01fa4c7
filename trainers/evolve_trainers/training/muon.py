"""Muon (Jordan et al., 2024): momentum whose matrices are orthogonalised before each step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

MATRIX_SCALE = 0.2
"""The learning rate of orthogonalised matrices, as a share of the other parameters' rate.

It makes the same `train.lr` suit both Muon and SGD.
"""
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3
_PADDED_SIDES = (128, 256, 512)
"""The size classes, by shorter side, in which matrices are padded to be batched together."""
_LONGEST_PADDED = 8192
"""The longest side of a matrix that is batched with others. A larger one fills a GPU alone."""
_LARGEST_IN_FP32 = 64
"""A CPU multiplies matrices with up to this many rows faster in fp32 than in bf16."""


@dataclass(frozen=True)
class Packing:
    """Options for how Muon batches its matrices. Only `dtype` changes results beyond rounding."""

    dtype: torch.dtype = torch.float32
    """The type in which matrices are orthogonalised."""
    padded: bool = False
    """Whether matrices of different shapes share a batch, which costs FLOPs and saves launches."""
    in_place: bool = True
    """Whether parameters become views of one vector. XLA has no views, and joins them each step."""


class Muon(torch.optim.Optimizer):
    """Nesterov SGD that orthogonalises the updates of the groups marked `orthogonal`.

    Weight decay is decoupled. torch's own Muon takes no convolutions, and keeps its rate as a
    Python number, which a captured step could not change.
    """

    _step_supports_amp_scaling = True
    """Tells torch's fp16 scaler to leave `found_inf` on the device, and not read it on the host."""

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, momentum: float, packing: Packing
    ) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum})
        self._packing = packing
        self._packs: dict[int, tuple[list[int], list[_Pack]]] = {}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        found_inf = getattr(self, "found_inf", None)
        for number, group in enumerate(self.param_groups):
            beta = group["momentum"]
            for pack in self._packs_of(number):
                weights, momentum = pack.vectors()
                gradient = pack.joined([parameter.grad for parameter in pack.parameters])
                previous = momentum if found_inf is None else momentum.clone()
                torch.add(gradient, momentum, alpha=beta, out=momentum)
                update = gradient.add_(momentum, alpha=beta)
                if group["orthogonal"]:
                    update = pack.orthogonalised(update)
                if decay := group["weight_decay"]:
                    # Under momentum, SGD's weight decay acts this much more strongly than given.
                    update.add_(weights, alpha=decay / (1 - beta))
                if found_inf is not None:  # an overflow in fp16 skips the step
                    update.masked_fill_(found_inf > 0, 0)
                    momentum.copy_(previous.where(found_inf > 0, momentum))
                weights.sub_(update.mul_(group["lr"]))
                pack.store(weights, momentum)

    def _packs_of(self, number: int) -> list[_Pack]:
        """Return a parameter group's flat packs, rebuilt if other parameters now have gradients."""
        group = self.param_groups[number]
        learning = [parameter for parameter in group["params"] if parameter.grad is not None]
        identities = list(map(id, learning))
        if number not in self._packs or self._packs[number][0] != identities:
            by_type: defaultdict[torch.dtype, dict[Hashable, list[Tensor]]] = defaultdict(dict)
            # Odd sizes go last, so that the other parameters stay aligned for the kernels.
            for parameter in sorted(learning, key=lambda parameter: parameter.numel() % 8 > 0):
                batch = self._batch_of(parameter) if group["orthogonal"] else None
                by_type[parameter.dtype].setdefault(batch, []).append(parameter)
            packs = [_Pack(batches, self.state, self._packing) for batches in by_type.values()]
            self._packs[number] = identities, packs
        return self._packs[number][1]

    def _batch_of(self, matrix: Tensor) -> Hashable:
        short, long = sorted(shape := _matrix_shape(matrix))
        if self._packing.padded and long <= _LONGEST_PADDED:
            return next((side for side in _PADDED_SIDES if short <= side), shape)
        return shape


class _Pack:
    """Parameters that are updated as one flat vector, and their momentum as another."""

    def __init__(
        self,
        batches: Mapping[Hashable, list[Tensor]],
        optimizer_state: Mapping[Tensor, dict[str, Tensor]],
        packing: Packing,
    ) -> None:
        """The matrices of a batch are orthogonalised together, unless its key is None."""
        self.parameters = parameters = [p for batch in batches.values() for p in batch]
        states = [optimizer_state[parameter] for parameter in parameters]
        self._sizes = [sum(map(Tensor.numel, batch)) for batch in batches.values()]
        self._matrices = [_Matrices(b, packing) for key, b in batches.items() if key]
        # Each tensor is flattened in the order of its memory, but with its rows kept whole.
        self._orders = [
            (0, *sorted(range(1, p.ndim), key=lambda axis, p=p: -p.stride(axis)))[: p.ndim]  # type: ignore[misc]
            for p in parameters
        ]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
        self._momenta = [state["momentum_buffer"] for state in states]
        self._vectors: tuple[Tensor, Tensor] | None = None
        if packing.in_place:
            self._vectors = self.vectors()
            views = zip(parameters, states, *map(self._split, self._vectors), strict=True)
            for parameter, state, weights, momentum in views:
                # An axis of length 1 keeps its stride, from which torch tells the layout.
                dense = all(
                    size == 1 or old == new
                    for size, old, new in zip(
                        weights.shape, parameter.stride(), weights.stride(), strict=True
                    )
                )
                strides = (parameter if dense else weights).stride()
                parameter.data = weights.as_strided(weights.shape, strides)
                state["momentum_buffer"] = momentum.as_strided(weights.shape, strides)
            self._momenta = []

    def joined(self, tensors: Sequence[Any]) -> Tensor:
        """Copy one tensor for each parameter into a new flat vector."""
        pairs = zip(tensors, self._orders, strict=True)
        return torch.cat([tensor.permute(order).reshape(-1) for tensor, order in pairs])

    def orthogonalised(self, vector: Tensor) -> Tensor:
        """Orthogonalise every matrix in a flat vector of updates."""
        parts = zip(self._matrices, vector.split(self._sizes), strict=True)
        return torch.cat([matrices.orthogonalised(part) for matrices, part in parts])

    def vectors(self) -> tuple[Tensor, Tensor]:
        """Give the flat weights and the flat momentum. Call `store` after changing them."""
        return self._vectors or (self.joined(self.parameters), self.joined(self._momenta))

    def store(self, weights: Tensor, momentum: Tensor) -> None:
        """Copy the flat vectors to the parameters and their state, unless those are views."""
        if self._vectors is None:
            parts = [*self._split(weights), *self._split(momentum)]
            for tensor, part in zip([*self.parameters, *self._momenta], parts, strict=True):
                tensor.copy_(part)

    def _split(self, vector: Tensor) -> list[Tensor]:
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        return [
            part.view([parameter.shape[axis] for axis in order]).movedim(
                tuple(range(len(order))), order
            )
            for part, parameter, order in zip(parts, self.parameters, self._orders, strict=True)
        ]


class _Matrices:
    """Orthogonalises the matrices in a flat vector as one batch, by Newton-Schulz iterations."""

    def __init__(self, parameters: Sequence[Tensor], packing: Packing) -> None:
        shapes, first = list(map(_matrix_shape, parameters)), parameters[0]
        small = not packing.padded and min(shapes[0]) <= _LARGEST_IN_FP32
        self._dtype = torch.float32 if small else packing.dtype
        self._shape = len(shapes), *shapes[0]
        scales = [MATRIX_SCALE * max(1, rows / columns) ** 0.5 for rows, columns in shapes]
        self._scales = torch.tensor(scales, dtype=first.dtype).view(-1, 1, 1).to(first.device)
        self._places: Tensor | None = None
        """Each element's index in the padded batch of matrices, or None if all have one shape."""
        if len(set(shapes)) > 1:
            # Rows and columns of zeros stay zero in the iterations, and change nothing else.
            sides = (-(-max(map(side, shapes)) // 8) * 8 for side in (min, max))
            self._padded = first.new_zeros(len(shapes), *sides)
            grids = torch.arange(self._padded.numel(), device=first.device).view_as(self._padded)
            places = [
                (grid.T if rows > columns else grid)[:rows, :columns].flatten()
                for grid, (rows, columns) in zip(grids, shapes, strict=True)
            ]
            self._places = torch.cat(places)

    def orthogonalised(self, vector: Tensor) -> Tensor:
        if self._places is not None:
            self._padded.view(-1).index_copy_(0, self._places, vector)
            return self._iterated(self._padded).flatten().index_select(0, self._places)
        if self._shape[1] > self._shape[2]:
            return self._iterated(vector.view(self._shape).mT).mT.flatten()
        return self._iterated(vector.view(self._shape)).flatten()

    def _iterated(self, x: Tensor) -> Tensor:
        """Orthogonalise and scale a batch of matrices that have no more rows than columns."""
        a, b, c = _POLYNOMIAL
        x = (x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-7)).to(self._dtype)
        for _ in range(_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x * self._scales


def _matrix_shape(parameter: Tensor) -> tuple[int, int]:
    return len(parameter), parameter.numel() // len(parameter)
