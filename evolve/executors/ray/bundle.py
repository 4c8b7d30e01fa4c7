"""Packs the user's code and a sweep's folder for Ray nodes that share no disk."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from evolve.core.tensors import TensorSpace
from evolve.errors import UsageError
from evolve.executors.base import Setup
from evolve.files.sources import INSTALLED, OURS, SKIPPED_IF_HOLDING

MAX_BYTES = 100_000_000
_MAX_PACKAGE_DATA_BYTES = 1_000_000
_BLOCK_BYTES = 4096
"""The smallest size that a file counts as, so that countless tiny files also exceed the limit."""
_SKIPPED = {".git", ".ipynb_checkpoints", "__pycache__", "wandb", *INSTALLED}
_FOLDER = "folder"


@dataclass(frozen=True)
class CodeBundle:
    """The user's modules and sweep folder, as a Ray node needs them to run the trials."""

    paths: Sequence[str] = ()
    """The controller's folders of user modules, in import order."""
    leading: int = 0
    """How many of `paths` come before the installed packages in import order."""
    folder: str | None = None
    files: dict[str, tuple[bytes, int] | Path] | None = None
    """Each file's content and mode, or a link's target. None if nodes see the originals."""
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def unpack(self, parent: Path) -> tuple[list[str], dict[str, str]]:
        """Write the files once per node. Return a worker's sys.path and environment variables."""
        paths, folder = list(self.paths), self.folder
        if self.files is not None:
            home = parent / self.name
            if not home.exists():
                _write(self.files, home)
            paths = [str(home / str(number)) for number in range(len(paths))]
            folder = folder and str(home / _FOLDER)
        # Ray adds the controller's folders, which here may be missing or hold other versions.
        installed = [path for path in sys.path if path not in self.paths]
        search = [*paths[: self.leading], *installed, *paths[self.leading :]]
        return search, {"EVOLVE_FOLDER": folder} if folder else {}


def make_bundle(setup: Setup, ship: bool) -> CodeBundle:
    """Pack the user's code for the nodes. Unless `ship` is true, record only its paths."""
    given = getattr(setup.workload.space, "folder", None)
    folder = None if given is None else os.path.abspath(given)
    paths, leading = _own_paths(setup)
    if not ship:
        return CodeBundle(paths, leading, folder)
    exclude = setup.settings.ray.exclude
    sources = {str(n): (Path(path), _is_code) for n, path in enumerate(paths)}
    if folder:
        sources[_FOLDER] = Path(folder), lambda path: True
    chosen: dict[str, Path] = {}
    sizes: Counter[Path] = Counter()
    total = 0
    for name, (root, wanted) in sources.items():
        for path in _walk(root, root, wanted, exclude):
            inner = path.relative_to(root)
            chosen[f"{name}/{inner}"] = path
            size = max(path.stat().st_size, _BLOCK_BYTES)
            sizes[root / inner.parts[0]] += size
            if (total := total + size) > MAX_BYTES:
                raise _too_large(sizes.most_common(1)[0][0])
    return CodeBundle(paths, leading, folder, {name: _read(path) for name, path in chosen.items()})


def _own_paths(setup: Setup) -> tuple[list[str], int]:
    """Return the user's import folders, and how many of them precede the installed packages."""
    trainer = setup.trainer
    modules = [
        type(setup.workload.space).__module__,
        trainer.partition(":")[0] if isinstance(trainer, str) else "__main__",
    ]
    ours = all(module.partition(".")[0] in OURS for module in modules)
    if ours and not setup.modules and not isinstance(setup.workload.space, TensorSpace):
        return [], 0
    first = [setup.modules] if setup.modules else []
    here = os.getcwd()
    paths: list[str] = []
    leading = None
    for path in map(Path, dict.fromkeys(map(os.path.abspath, [*first, *sys.path, here]))):
        if _is_installed(path) and str(path) != here:
            leading = len(paths) if leading is None else leading
        elif path.is_dir():
            paths.append(str(path))
    return paths, leading or 0


def _is_installed(path: Path) -> bool:
    prefixes = {Path(prefix) for prefix in (sys.prefix, sys.base_prefix)}
    return (
        any(path.is_relative_to(prefix / part) for prefix in prefixes for part in ("lib", "bin"))
        or bool(INSTALLED.intersection(path.parts))
        or any((path / package / "py.typed").exists() for package in OURS)
    )


def _is_code(path: Path) -> bool:
    """Return whether a file is a module, or a small data file inside a package."""
    return path.suffix in (".py", ".so") or (
        (path.parent / "__init__.py").exists() and path.stat().st_size < _MAX_PACKAGE_DATA_BYTES
    )


def _walk(
    root: Path, folder: Path, wanted: Callable[[Path], bool], exclude: Sequence[str]
) -> Iterator[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        return
    for path in sorted(folder.iterdir()):
        names = (path.name, str(path.relative_to(root)))
        if any(fnmatch(name, pattern.strip("/")) for name in names for pattern in exclude):
            continue
        if path.is_file():
            if wanted(path):
                yield path
        elif path.is_dir() and not _is_skipped(path):
            yield from [path] if path.is_symlink() else _walk(root, path, wanted, exclude)


def _is_skipped(folder: Path) -> bool:
    marked = any(os.path.exists(folder / marker) for marker in SKIPPED_IF_HOLDING)
    return marked or folder.name in _SKIPPED


def _read(path: Path) -> tuple[bytes, int] | Path:
    # A link to a folder is how people point at data on a shared disk, so it stays a link.
    if path.is_dir():
        return path.resolve()
    try:
        return path.read_bytes(), path.stat().st_mode & 0o777
    except OSError as error:
        raise UsageError(
            f"Cannot read {path} to send it to the workers: {error.strerror}. {_leave_out(path)}."
        ) from None


def _write(files: dict[str, tuple[bytes, int] | Path], home: Path) -> None:
    home.parent.mkdir(mode=0o700, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=home.parent))
    (draft / _FOLDER).mkdir()
    for name, entry in files.items():
        path = draft / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(entry, Path):
            path.symlink_to(entry)
        else:
            path.write_bytes(entry[0])
            path.chmod(entry[1])
    try:
        draft.rename(home)
    except OSError:  # another of the node's workers was quicker
        shutil.rmtree(draft)


def _too_large(largest: Path) -> UsageError:
    return UsageError(
        f"The files to send to the workers pass {MAX_BYTES // 10**6} MB, mostly in {largest}. "
        f"{_leave_out(largest)}, or use --set ray.ship=false if every node sees this folder."
    )


def _leave_out(path: Path) -> str:
    return f"Leave it out with --set {shlex.quote(f'ray.exclude={path.name}')}"
