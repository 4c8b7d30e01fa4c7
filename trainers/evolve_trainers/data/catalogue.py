"""Download and read the standard data sets that can be given by name, such as `cifar10`."""

from __future__ import annotations

import importlib.util
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import filelock
import numpy as np

from evolve.errors import UsageError
from evolve.files.cache import cache_folder
from evolve.files.secrets import HIDDEN, without_passwords
from evolve_trainers.data.images import Source

_RETRIES = 2
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Published:
    """Where a data set's standard files are published, with their MD5 checksums by split."""

    url: str
    train: dict[str, str]
    test: dict[str, str]


def _idx(url: str, *checksums: str) -> Published:
    names = [
        f"{split}-{kind}-ubyte.gz"
        for split in ("train", "t10k")
        for kind in ("images-idx3", "labels-idx1")
    ]
    files = list(zip(names, checksums, strict=True))
    return Published(url, dict(files[:2]), dict(files[2:]))


def _cifar(name: str, checksum: str) -> Published:
    return Published("https://www.cs.toronto.edu/~kriz/", {name: checksum}, {name: checksum})


PUBLISHED = {
    "cifar10": _cifar("cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),
    "cifar100": _cifar("cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),
    "mnist": _idx(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        *("f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432"),
        *("9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c"),
    ),
    "fashion-mnist": _idx(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        *("8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe"),
        *("bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310"),
    ),
}
NAMES = ("digits", *PUBLISHED)


def catalogue_name(text: str) -> str | None:
    """Return the standard name for a spelling such as `CIFAR-10`, or None if it is unknown."""

    def plain(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "").replace(" ", "")

    return next((name for name in NAMES if plain(name) == plain(text)), None)


def fetch(name: str, mirror: str | None, test: bool) -> Path:
    """Download any missing files of a named data set, and return the folder that holds them."""
    published, folder = PUBLISHED[name], cache_folder() / "data" / name
    files = published.train | (published.test if test else {})
    for file, checksum in files.items():
        if not (folder / file).exists():  # asked first, since a prepared cache may be read-only
            url = f"{(mirror or published.url).rstrip('/')}/{file}"
            try:
                _download(url, folder / file, checksum)
            except (OSError, ValueError) as error:
                cause = without_passwords(f"{url}: {error}")
                if mirror and HIDDEN in mirror:
                    cause += "; a run stores no password, so give --set data.mirror=URL again"
                raise UsageError(
                    f"Could not download {name} ({cause}). Fetch {' and '.join(files)} "
                    f"from {published.url} on any machine, and either put the files in {folder} "
                    "or give their folder as --dataset PATH."
                ) from None
    return folder


def digits() -> Source:
    """Load scikit-learn's 1,797 handwritten digits, which at 8×8 are too small to shift."""
    # Straight from its file, since importing scikit-learn takes every worker over a second.
    package = importlib.util.find_spec("sklearn")
    file = Path(str(package and package.origin)).parent / "datasets" / "data" / "digits.csv.gz"
    if file.is_file():
        table = np.loadtxt(file, delimiter=",")
    else:
        from sklearn.datasets import load_digits

        table = np.column_stack(load_digits(return_X_y=True))
    pixels = (table[:, :-1].reshape(-1, 8, 8, 1) * (255 / 16)).round().astype(np.uint8)
    return Source("digits", pixels, table[:, -1].astype(np.int64), tuple("0123456789"), crop=False)


def _download(url: str, path: Path, md5: str) -> None:
    """Download `url` to `path` and check its MD5, never leaving a partial or wrong file there."""
    import pooch
    import requests

    name = path.name
    files = pooch.Pooch(path.parent, "", {name: f"md5:{md5}"}, {name: url}, _RETRIES)
    over_http = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(),
        chunk_size=2**18,
        timeout=_TIMEOUT_SECONDS,
        headers={"Accept-Encoding": "identity"},
    )
    downloaders = {"http": over_http, "https": over_http, "file": _copy}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{name}.lock")):
            files.fetch(name, downloader=downloaders.get(urlsplit(url).scheme))
            # pooch made the file readable only by its owner
            path.chmod(path.parent.stat().st_mode & 0o666)
    except requests.exceptions.ChunkedEncodingError:
        cut = f"the connection was cut before the end of the file, {1 + _RETRIES} times"
        raise OSError(cut) from None


def _copy(url: str, to: str, _: object) -> None:
    shutil.copyfile(unquote(urlsplit(url).path), to)
