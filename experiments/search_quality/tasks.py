"""What the benchmarks search: tables of trained networks, and standard test functions."""

from __future__ import annotations

import csv
import gzip
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import moocore
import numpy as np

from evolve.core import Categorical, Gene, Genome, Numeric, Ordered

SCORES = ("valid_acc", "test_acc", "valid_mse", "valid_loss", "valid_error")
COSTS = ("flops", "params")


class Table:
    """A benchmark table. Its objectives are the first of `SCORES` and of `COSTS` that it has."""

    def __init__(self, path: Path, with_cost: bool = True) -> None:
        self.name = path.name.partition(".")[0] + ("" if with_cost else "_error")
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
            header, *rows = csv.reader(file)
        columns = dict(zip(header, zip(*rows, strict=True), strict=True))
        score = next(name for name in SCORES if name in columns)
        cost = next(name for name in COSTS if name in columns)
        values = {name[2:]: _typed(columns[name]) for name in header if name.startswith("x_")}
        self.genes = [
            (Categorical if isinstance(column[0], str) else Ordered)(name, sorted(set(column)))
            for name, column in values.items()
        ]
        self._values = itemgetter(*values)
        self.rows = {genes: row for row, genes in enumerate(zip(*values.values(), strict=True))}
        scores, self.costs = np.array([columns[score], columns[cost]], dtype=float)
        errors = 100 - scores if score.endswith("acc") else scores
        self.objectives = 2 if with_cost else 1
        self.points = np.column_stack([errors, np.log10(self.costs)])[:, : self.objectives]
        self.front = self.points[moocore.is_nondominated(self.points)] if with_cost else None

    def row(self, genome: Genome) -> int | None:
        return self.rows.get(self._values(genome))

    def losses(self, genome: Genome) -> list[float]:
        """Error and log cost; the table's worst for a combination that it lacks."""
        row = self.row(genome)
        return (self.points.max(axis=0) if row is None else self.points[row]).tolist()

    def regret(self, genomes: Sequence[Genome]) -> list[float]:
        """After each trial, the percentage of the true front's hypervolume that is missing.

        With one objective, the gap between the best error found and the table's best.
        """
        found = np.array([self.losses(genome) for genome in genomes])
        if self.objectives == 1:
            return (np.minimum.accumulate(found[:, 0]) - self.points.min()).tolist()
        low, span = self.front.min(axis=0), np.ptp(self.front, axis=0)

        def volume(points: np.ndarray) -> float:
            return moocore.hypervolume((points - low) / span, ref=[1.1, 1.1])

        whole = volume(self.front)
        return [100 * (1 - volume(found[: n + 1]) / whole) for n in range(len(found))]


def _typed(column: Sequence[str]) -> Sequence[float] | Sequence[str]:
    try:
        return [float(text) for text in column]
    except ValueError:
        return column


@dataclass(frozen=True)
class Function:
    """A continuous function to minimise."""

    name: str
    formula: Callable[[np.ndarray], float]
    bounds: Sequence[tuple[float, float]]
    minimum: float = 0.0
    objectives = 1

    @property
    def genes(self) -> list[Gene]:
        return [Numeric(f"x{axis}", *ends) for axis, ends in enumerate(self.bounds)]

    def losses(self, genome: Genome) -> list[float]:
        point = np.array([genome[f"x{axis}"] for axis in range(len(self.bounds))])
        return [float(self.formula(point))]

    def regret(self, genomes: Sequence[Genome]) -> list[float]:
        """After each trial, the gap between the best value found and the minimum."""
        found = [self.losses(genome)[0] for genome in genomes]
        return (np.minimum.accumulate(found) - self.minimum).tolist()


Task = Table | Function


def branin(x: np.ndarray) -> float:
    valley = x[1] - 5.1 / (4 * math.pi**2) * x[0] ** 2 + 5 / math.pi * x[0] - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


def hartmann6(x: np.ndarray) -> float:
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return -np.exp(-(widths * (x - centres) ** 2).sum(axis=1)) @ [1, 1.2, 3, 3.2]


def rosenbrock(x: np.ndarray) -> float:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def ackley(x: np.ndarray) -> float:
    funnel = 20 * math.exp(-0.2 * math.sqrt((x**2).mean()))
    return 20 + math.e - funnel - math.exp(np.cos(2 * math.pi * x).mean())


def rastrigin(x: np.ndarray) -> float:
    return (10 + x**2 - 10 * np.cos(2 * math.pi * x)).sum()


def styblinski_tang(x: np.ndarray) -> float:
    return (x**4 - 16 * x**2 + 5 * x).sum() / 2


# Ackley's and Rastrigin's boxes are shifted, so that a liking for the centre earns nothing.
FUNCTIONS = [
    Function("branin2", branin, [(-5, 10), (0, 15)], 0.39788735772973816),
    Function("hartmann6", hartmann6, [(0, 1)] * 6, -3.32236801141551),
    Function("rosenbrock4", rosenbrock, [(-5, 10)] * 4),
    Function("ackley5", ackley, [(-20, 40)] * 5),
    Function("rastrigin4", rastrigin, [(-3.5, 6.5)] * 4),
    Function("styblinski_tang8", styblinski_tang, [(-5, 5)] * 8, -39.16616570377142 * 8),
]
