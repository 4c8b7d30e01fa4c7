"""The data sets known by name: their files, and downloading them."""

import gzip
import hashlib
import io
import os
import pickle
import random
import struct
import tarfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pooch
import pytest

from evolve.errors import UsageError
from evolve_trainers.data import catalogue
from specimens import GREY, LABELS, assert_clean, load, load_test, refusal, sizes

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
        "t10k-images-idx3": 255 - pixels[-2:],
        "t10k-labels-idx1": labels[-2:],
    }
    return {f"{name}-ubyte.gz": gzip.compress(idx(array)) for name, array in arrays.items()}


def cifar_files(version="10", protocol=2):
    def batch(rows):
        labels, pixels = LABELS[rows], 255 - ROWS[rows] if rows.start == 13 else ROWS[rows]
        if version.endswith("bin"):
            lead = [labels] if version == "10-bin" else [labels * 0, labels]
            return np.column_stack([*lead, pixels]).astype(np.uint8).tobytes()
        key = b"labels" if version == "10" else b"fine_labels"
        return pickle.dumps({b"data": pixels, key: labels.tolist()}, protocol)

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
    assert np.array_equal(test.pixels, 255 - GREY[-2:])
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
    assert np.array_equal(load_test(tmp_path).pixels, 255 - COLOUR[13:])


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_cifar_saved_again_by_a_newer_python(tmp_path, protocol):
    assert_clean(load(write(tmp_path, cifar_files(protocol=protocol))), COLOUR, NAMES)


def test_cifar_as_python_2_pickled_it(tmp_path):
    content = (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\n"
        b"q\x04K\x00\x85U\x01b\x87Rq\x05(K\x01K\x0fM\x00\x0c\x86cnumpy\ndtype\nq\x06U\x02u1K\x00"
        b"K\x01\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T%b%btb"
        b"U\x06labelsq\x08]q\x09(%beu."
    ) % (struct.pack("<I", ROWS.size), ROWS.tobytes(), b"".join(b"K%c" % n for n in LABELS))
    assert np.array_equal(pickle.loads(content, encoding="latin1")["data"], ROWS)
    assert_clean(load(write(tmp_path, {"data_batch_1": content})), COLOUR, "012")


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


@pytest.fixture(autouse=True)
def _pooch_logs_to_the_test_and_retries_at_once(monkeypatch, caplog):
    monkeypatch.setattr(pooch.get_logger(), "handlers", [caplog.handler])
    monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda _: None))


@pytest.mark.parametrize("typed", ["CIFAR-10", "cifar100", "MNIST", "FashionMNIST"])
def test_a_named_data_set_is_downloaded_once(typed, mirror, monkeypatch, capsys, caplog):
    sums = publish(catalogue.catalogue_name(typed), mirror, monkeypatch)
    with ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(lambda _: load(typed, mirror=mirror.url), range(3)))
    assert [len(one.images) for one in loaded] == [15] * 3
    assert mirror.asked == list(sums["train"] | sums["test"])
    assert f"Downloading file '{mirror.asked[0]}'" in caplog.text
    assert not capsys.readouterr().out
    assert len(load_test(typed, mirror=mirror.url)) == 2
    assert mirror.asked == list(sums["train"] | sums["test"])


@pytest.mark.parametrize("fault", ["missing", "cut short", "changed"])
def test_a_failed_download_says_how_to_supply_the_files(fault, mirror, monkeypatch, cache):
    publish("mnist", mirror, monkeypatch)
    good = mirror.files
    mirror.files = {"missing": {}, "changed": dict.fromkeys(good, b"<html>")}.get(fault, good)
    mirror.cuts = [100] * 3
    message = refusal("mnist", mirror=mirror.url)
    folder = cache / "data" / "mnist"
    assert "Could not download mnist" in message
    assert {"missing": "404", "cut short": "was cut", "changed": "hash"}[fault] in message
    assert f"put the files in {folder}" in message
    assert all(path.suffix == ".lock" for path in folder.iterdir())
    write(folder, good)
    assert_clean(load("mnist", mirror=mirror.url), GREY, "012")
    assert len(mirror.asked) == 3


def test_a_download_that_is_cut_is_tried_again(mirror, monkeypatch):
    publish("mnist", mirror, monkeypatch)
    mirror.cuts = [100, 2000]
    assert_clean(load("mnist", mirror=mirror.url), GREY, "012")


def test_a_mirror_may_be_a_folder(mirror, monkeypatch, tmp_path):
    publish("mnist", mirror, monkeypatch)
    assert sizes("mnist", mirror=write(tmp_path / "a b", mirror.files).as_uri()) == (12, 3, 2)


def test_a_benchmark_loses_identical_test_images_and_keeps_near_copies(tmp_path):
    pixels = GREY[..., 0].copy()
    pixels[10], pixels[11] = 255 - pixels[13], 255 - pixels[14, :, ::-1]
    found = load(write(tmp_path, idx_files(pixels)))
    assert np.array_equal(found.images.pixels[..., 0], np.delete(pixels, 10, axis=0))


@pytest.mark.parametrize("kind", ["idx", "cifar"])
def test_large_standard_files_are_mapped(tmp_path, kind):
    pixels = np.random.default_rng(0).integers(256, size=(1200, 32, 32, 3), dtype=np.uint8)
    labels = np.arange(1200) % 3
    if kind == "idx":
        pixels = pixels[..., :1]
        write(tmp_path, idx_files(pixels[..., 0], labels))
    else:
        rows = pixels.transpose(0, 3, 1, 2).reshape(1200, -1)
        write(tmp_path, {"train": pickle.dumps({"data": rows, "labels": labels})})
    found = load(tmp_path)
    assert isinstance(found.images.pixels, np.memmap)
    assert np.array_equal(found.images.pixels, pixels)
    assert (found.flip, sizes(tmp_path)) == (kind == "cifar", (960, 240, 2 * (kind == "idx")))


def batch(**changes):
    return {"data_batch_1": pickle.dumps({"data": ROWS, "labels": LABELS.tolist()} | changes)}


class HugeArray:
    def __reduce__(self):
        return np.ndarray, ((10**5, 10**5),)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (idx_files(np.empty((0, 4, 4)), np.empty(0)), "its header gives 0 bytes"),
        (idx_files(np.empty((15, 0, 4))), "its header gives 0 bytes"),
        (batch(labels=[0] * 14 + [10**9]), "labels do not fit"),
        (batch(labels=[0] * 14 + [10**30]), "cannot be read as CIFAR"),
        (batch(labels=LABELS / 2), "one whole number"),
        (batch(data=COLOUR), "not rows of 3,072 bytes"),
        (batch(data=ROWS / 255), "not rows of 3,072 bytes"),
        (batch(data=HugeArray()), "no whole pickle"),
        ({"data_batch_1": b"\x80\x02}r\xff\xff\xff\x7f."}, "it is damaged"),
        ({"data_batch_1": pickle.dumps({"labels": [0]})}, "it lacks 'data'"),
        ({"data_batch_1.bin": b""}, "is cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_standard_files_with_odd_content_are_refused(tmp_path, files, message):
    assert message in refusal(write(tmp_path, files))


def test_a_changed_byte_in_an_archive_is_noticed(tmp_path):
    packed = bytearray(archive(cifar_files("10-bin")))
    packed[9000] ^= 1
    assert "CRC check failed" in refusal(write(tmp_path, {"a.tgz": packed}) / "a.tgz")


def damaged(content, rng):
    """With a few changes near the ends, where the structure is."""
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        near = rng.randrange(min(len(content), rng.choice([20, 250])) + 1)
        place = rng.choice([near, len(content) - near])
        new = rng.choice([b"", b"\0", b"\xff\xff\xff\x7f", rng.randbytes(1), rng.randbytes(4)])
        content[place : place + rng.choice([len(new)] * 6 + [0, 1, 10**6])] = new
    return bytes(content)


FUZZED = {
    "idx": {name: gzip.decompress(content) for name, content in idx_files().items()},
    "gzipped idx": idx_files(),
    "cifar": cifar_files(),
    "cifar in protocol 5": cifar_files("100", 5),
    "binary cifar": cifar_files("10-bin"),
    "tar": {"cifar-10.tar": gzip.decompress(archive(cifar_files()))},
    "gzipped tar": {"cifar-10.tgz": archive(cifar_files())},
}


@pytest.mark.parametrize("kind", FUZZED)
def test_fuzzed_files_give_a_result_or_a_clear_error_in_little_memory(tmp_path, kind):
    files, rng, read = FUZZED[kind], random.Random(kind), 0
    rounds = int(os.environ.get("FUZZ_ROUNDS", 30))
    tracemalloc.start()
    try:
        for _ in range(rounds):
            name = rng.choice(list(files))
            write(tmp_path, files | {name: damaged(files[name], rng)})
            with suppress(UsageError):
                read += all(sizes(tmp_path)[:2])
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert read < rounds
