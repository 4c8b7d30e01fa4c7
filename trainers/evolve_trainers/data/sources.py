"""Recognising what `--dataset` names."""

from __future__ import annotations

from pathlib import Path

from evolve.errors import UsageError, unknown
from evolve_trainers.data import catalogue
from evolve_trainers.data.cifar import find_cifar, read_cifar
from evolve_trainers.data.idx import find_idx, read_idx
from evolve_trainers.data.images import Source
from evolve_trainers.data.npz import read_npz


def read_source(dataset: str, mirror: str | None = None) -> Source:
    """Read a data set by name or from a path."""
    name = catalogue.catalogue_name(dataset)
    if name == "digits":
        return catalogue.digits()
    path = catalogue.fetch(name, mirror) if name else Path(dataset)
    if not path.exists():
        if path.name != dataset or path.suffix:
            raise UsageError(f"There is no data at {path}. Check the path given as --dataset.")
        raise unknown("data set", dataset, catalogue.NAMES, ", or a path")
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if files := find_idx(path):
        return read_idx(name or path.name, *files)
    if batches := find_cifar(path):
        return read_cifar(batches)
    raise UsageError(
        f"Cannot tell what data {path} holds. Give a .npz file, a folder of MNIST-style IDX "
        "files, or CIFAR's archive or folder of batches."
    )
