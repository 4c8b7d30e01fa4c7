"""The data sets known by name: their files, and downloading them."""

import gzip
import hashlib
import io
import os
import pickle
import struct
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from evolve_trainers.data import catalogue
from specimens import GREY, LABELS, assert_clean, load, load_test, refusal

COLOUR = np.random.default_rng(1).integers(256, size=(15, 32, 32, 3), dtype=np.uint8)
ROWS = COLOUR.transpose(0, 3, 1, 2).reshape(15, -1)
NAMES = ["cat", "dog", "emu"]


def idx(array):
    header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def idx_files(pixels=GREY[..., 0], labels=LABELS):
    arrays = {
        "train-images-idx3": pixels,
        "train-labels-idx1": labels,
        "t10k-images-idx3": pixels[-2:],
        "t10k-labels-idx1": labels[-2:],
    }
    return {f"{name}-ubyte.gz": gzip.compress(idx(array)) for name, array in arrays.items()}


def cifar_files(version="10", protocol=2):
    def batch(rows):
        labels = LABELS[rows]
        if version.endswith("bin"):
            lead = [labels] if version == "10-bin" else [labels * 0, labels]
            return np.column_stack([*lead, ROWS[rows]]).astype(np.uint8).tobytes()
        key = b"labels" if version == "10" else b"fine_labels"
        return pickle.dumps({b"data": ROWS[rows], key: labels.tolist()}, protocol)

    parts = {"data_batch_1": slice(7), "data_batch_2": slice(7, 15), "test_batch": slice(13, 15)}
    if version.startswith("100"):
        parts = {"train": slice(15), "test": slice(13, 15)}
    files = {name + ".bin" * version.endswith("bin"): batch(rows) for name, rows in parts.items()}
    return (
        files
        | {
            "10": {"batches.meta": pickle.dumps({"label_names": NAMES})},
            "100": {"meta": pickle.dumps({"fine_label_names": NAMES, "coarse_label_names": ["x"]})},
            "10-bin": {"batches.meta.txt": b"cat\ndog\nemu\n\n"},
            "100-bin": {"fine_label_names.txt": b"cat\ndog\nemu\n"},
        }[version]
    )


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-py/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def test_the_digits_are_neither_shifted_nor_flipped_and_have_no_test_split():
    digits = load("digits")
    assert digits.images.pixels.shape == (1797, 8, 8, 1)
    assert (digits.info.train_size, digits.info.valid_size) == (1438, 359)
    assert (digits.crop, digits.flip, load_test("digits")) == (0, False, None)


@pytest.mark.parametrize("place", [".", "raw"])
@pytest.mark.parametrize("packing", ["gzip", "plain", "unpacked by a browser"])
def test_idx_files(tmp_path, place, packing):
    files = idx_files()
    if packing != "gzip":
        suffix = ".gz" * (packing == "plain")
        files = {name.removesuffix(suffix): gzip.decompress(one) for name, one in files.items()}
    write(tmp_path / place, files)
    assert_clean(load(tmp_path), GREY, "012")
    assert not load(tmp_path).flip
    test = load_test(tmp_path)
    assert np.array_equal(test.pixels, GREY[-2:])
    assert test.labels.tolist() == [2, 2]


def test_fashion_mnist_is_told_from_mnist_by_its_labels(tmp_path):
    labels = np.array([9, 0, 0, 3, 0, 2, 7, 2, 5, 5, 0, 9, 5, 5, 7, 9, *range(10)])
    write(tmp_path, idx_files(np.resize(GREY, (26, 16, 16)), labels))
    found = load(tmp_path)
    assert (found.info.name, found.info.classes[9], found.flip) == (
        "fashion-mnist", "Ankle boot", True,
    )  # fmt: skip
    assert load_test(tmp_path).labels.tolist() == [8, 9]


def test_damaged_idx_files_are_named(tmp_path):
    files = idx_files()
    write(tmp_path, files | {"train-images-idx3-ubyte.gz": idx(GREY[..., 0])[:-1]})
    assert "train-images-idx3-ubyte.gz is not a whole IDX file" in refusal(tmp_path)
    write(tmp_path, files | {"train-labels-idx1-ubyte.gz": idx(LABELS[1:])})
    assert "15 images but train-labels-idx1-ubyte.gz has 14 labels" in refusal(tmp_path)


@pytest.mark.parametrize("version", ["10", "100", "10-bin", "100-bin"])
@pytest.mark.parametrize("packed", [False, True])
def test_cifar_files(tmp_path, version, packed):
    files = cifar_files(version)
    if packed:
        write(tmp_path, {"cifar-10-python.tar.gz": archive(files)})
    else:
        write(tmp_path / "cifar-10-batches-py", files)
    for path in (tmp_path, *tmp_path.iterdir()):
        assert_clean(load(path), COLOUR, NAMES)
    assert (load(tmp_path).crop, load(tmp_path).flip) == (4, True)
    assert np.array_equal(load_test(tmp_path).pixels, COLOUR[13:])


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_cifar_saved_again_by_a_newer_python(tmp_path, protocol):
    assert_clean(load(write(tmp_path, cifar_files(protocol=protocol))), COLOUR, NAMES)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write(tmp_path, cifar_files() | {"data_batch_1": pickle.dumps({"data": MakesFolder()})})
    assert "mkdir, and only arrays are safe" in refusal(tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_search_does_not_open_cifars_test_batch(tmp_path):
    assert_clean(load(write(tmp_path, cifar_files() | {"test_batch": b"?"})), COLOUR, NAMES)


def test_damaged_and_foreign_archives(tmp_path):
    write(tmp_path, {"a.tar.gz": archive(cifar_files())[:9000], "b.tgz": archive({"1.png": b""})})
    assert "cannot be read as CIFAR" in refusal(tmp_path / "a.tar.gz")
    assert "Unpack any other archive" in refusal(tmp_path / "b.tgz")


def test_unknown_names_and_paths(here):
    assert "Did you mean 'cifar10'?" in refusal("cifra10")
    assert "There is no data at data/cats.npz" in refusal("data/cats.npz")
    assert "write hf://datasets/uoft-cs/cifar10" in refusal("uoft-cs/cifar10")
    assert "Cannot tell what data" in refusal(here)


def publish(name, mirror, monkeypatch):
    """Serve small files under the real names, with checksums to match."""
    real = catalogue.PUBLISHED[name]
    if name.startswith("cifar"):
        mirror.files = dict.fromkeys(real.train, archive(cifar_files(name.removeprefix("cifar"))))
    else:
        mirror.files = idx_files()
    sums = {
        split: {file: hashlib.md5(mirror.files[file]).hexdigest() for file in getattr(real, split)}
        for split in ("train", "test")
    }
    monkeypatch.setitem(catalogue.PUBLISHED, name, replace(real, **sums))
    return sums


@pytest.mark.parametrize("typed", ["CIFAR-10", "cifar100", "MNIST", "FashionMNIST"])
def test_a_named_data_set_is_downloaded_once(typed, mirror, monkeypatch, capsys):
    sums = publish(catalogue.catalogue_name(typed), mirror, monkeypatch)
    with ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(lambda _: load(typed, mirror=mirror.url), range(3)))
    assert [len(one.images) for one in loaded] == [15] * 3
    assert mirror.asked == list(sums["train"])
    shown = capsys.readouterr()
    assert f"Downloading {mirror.asked[0]}" in shown.err
    assert not shown.out
    assert len(load_test(typed, mirror=mirror.url)) == 2
    assert mirror.asked == list(sums["train"] | sums["test"])


@pytest.mark.parametrize("fault", ["missing", "cut short", "changed"])
def test_a_failed_download_says_how_to_supply_the_files(fault, mirror, monkeypatch, cache):
    publish("mnist", mirror, monkeypatch)
    good = mirror.files
    mirror.files = {"missing": {}, "changed": dict.fromkeys(good, b"<html>")}.get(fault, good)
    mirror.cut = 100
    message = refusal("mnist", mirror=mirror.url)
    folder = cache / "data" / "mnist"
    assert "Could not download mnist" in message
    assert f"put the files in {folder}" in message
    assert all(path.suffix == ".lock" for path in folder.iterdir())
    write(folder, good)
    assert_clean(load("mnist", mirror=mirror.url), GREY, "012")
    assert len(mirror.asked) == 1
