"""Parquet and Hugging Face data sets."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from specimens import (
    CLASSES,
    LABELS,
    PIXELS,
    assert_clean,
    assert_rows,
    load,
    load_test,
    png,
    refusal,
    save,
)

FILES = [png(one) for one in PIXELS]
CELLS = [{"bytes": content, "path": None} for content in FILES]
NAMES = [CLASSES[label] for label in LABELS]


def table(**columns):
    """With the class names where Hugging Face keeps them."""
    feature = {"names": CLASSES, "_type": "ClassLabel"}
    info = {"info": {"features": dict.fromkeys(("label", "fine_label"), feature)}}
    columns = columns or {"image": CELLS, "label": LABELS}
    return pyarrow.table(columns, metadata={"huggingface": json.dumps(info)})


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(content, path, row_group_size=4)
    else:
        with pyarrow.ipc.new_stream(str(path), content.schema) as writer:
            writer.write_table(content, max_chunksize=4)
    return path


FORMS = {
    "image and label": table(),
    "img and fine_label": table(img=CELLS, coarse_label=LABELS * 0, fine_label=LABELS),
    "plain bytes and text": table(id=range(15), Image=FILES, Label=NAMES),
    "categories": table(image=FILES, breed=pyarrow.array(NAMES).dictionary_encode()),
    "nested lists": table(image=PIXELS.transpose(0, 3, 1, 2).tolist(), label=LABELS),
    "one-hot": table(image=FILES, label=np.eye(3)[LABELS].tolist()),
    "file names": table(file_name=[f"{row}.png" for row in range(15)], label=LABELS),
    "paths in cells": table(
        image=[{"bytes": None, "path": f"images/{row}.png"} for row in range(15)], label=LABELS
    ),
}


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.parametrize("form", FORMS)
def test_usual_columns(tmp_path, form, suffix):
    if "name" in form or "path" in form:
        for row in range(15):
            save(tmp_path / f"images/{row}.png", PIXELS[row])
    assert_clean(load(write(tmp_path / f"pets{suffix}", FORMS[form])))
    assert_clean(load(tmp_path))


@pytest.mark.parametrize(
    "pattern",
    [
        "data/{}-0000{}-of-00002.parquet",
        "default/{}/000{}.parquet",
        "{}/data-0000{}-of-00002.arrow",
    ],
)
def test_shards_and_splits(tmp_path, pattern):
    write(tmp_path / pattern.format("train", 0), table()[:6])
    write(tmp_path / pattern.format("train", 1), table()[6:])
    write(tmp_path / "train/cache-0a1b.arrow", table())
    assert load_test(tmp_path) is None
    test = write(tmp_path / pattern.format("test", 0), table()[12:])
    assert_rows(load_test(tmp_path), slice(12, 15))
    write(test, table(image=CELLS, label=np.full(15, -1)))
    assert load_test(tmp_path) is None
    test.write_bytes(b"never opened")
    assert_clean(load(tmp_path))
    write(tmp_path / pattern.format("validation", 0), table()[3:7])
    found = load(tmp_path)
    assert_rows(found.images.take(found.folds[0].valid), slice(3, 7))


def test_a_fold_column(tmp_path):
    write(tmp_path / "a.parquet", table(image=CELLS, label=LABELS, fold=np.arange(15) % 5))
    assert load(tmp_path).folds[0].valid.tolist() == [0, 5, 10]


def test_streaming_carries_no_images_to_loader_workers(tmp_path):
    lazy = load(write(tmp_path / "a.parquet", table()), cache_gb=0)
    assert_clean(lazy)
    sent = pickle.dumps(lazy.images.pixels)
    assert len(sent) < PIXELS.nbytes / 4
    assert np.array_equal(pickle.loads(sent)[np.array([9, 2])], PIXELS[[9, 2]])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": table(photo=CELLS, label=LABELS)}, "--set data.image_column=NAME"),
        ({"a": table(image=CELLS, a=LABELS, b=LABELS)}, "--set data.label_column=NAME"),
        ({"a": table(image=[*FILES[:14], b"?"], label=LABELS)}, "a.parquet, row 14: not an image"),
        ({"a": table(image=[None, *FILES[1:]], label=LABELS)}, "row 0: it is empty"),
        ({"a": table(image=CELLS, label=[None, *LABELS[1:]])}, "Label 0 in"),
        ({"a": table(image=CELLS, label=LABELS - 1)}, "Label every image"),
        ({"a": table(image=CELLS, label=[[0, 1], *[[2]] * 14])}, "one class for each image"),
        ({"a": table()[:0]}, "has no rows"),
        ({"a": table(), "b": table(image=CELLS)}, "b.parquet lacks the column 'label'"),
        ({"small/train": table(), "large/train": table()}, "more than one data set"),
        ({"test": table()}, "has no training split"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, files, message):
    for name, content in files.items():
        write(tmp_path / f"{name}.parquet", content)
    assert message in refusal(tmp_path)


def test_a_git_lfs_pointer(tmp_path):
    (tmp_path / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(tmp_path)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    write(tmp_path / "a.parquet", table())
    monkeypatch.delitem(sys.modules, "evolve_trainers.data.arrow", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "needs the 'data' extra" in refusal(tmp_path)


# In a process of its own, since the Hub's client reads its address when it is imported.
HUB_USER = """
import huggingface_hub.constants
from specimens import *

assert_clean(load("hf://datasets/vet/pets/small"))
assert "more than one data set" in refusal("hf://datasets/vet/pets")
assert "Could not download hf://datasets/vet/typo" in refusal("hf://datasets/vet/typo")
assert "has no Parquet files" in refusal("hf://datasets/vet/pets/docs")
assert "as hf://datasets/OWNER/NAME" in refusal("hf://pets")
huggingface_hub.constants.HF_HUB_OFFLINE = True
assert_clean(load("hf://datasets/vet/pets/small"))
"""


@pytest.mark.slow
def test_the_hub_gives_only_the_training_shards_and_they_serve_offline(tmp_path, mirror):
    content = write(tmp_path / "a.parquet", table()).read_bytes()
    names = ["small/train-0.parquet", "small/test-0.parquet", "large/train-0.parquet", "docs/a.md"]
    tree = [{"type": "file", "path": name, "size": len(content), "oid": "0"} for name in names]
    answers = {
        "revision/main": {"id": "vet/pets", "sha": mirror.commit},
        "tree/main": tree,
        f"tree/{mirror.commit}": tree,
    }
    answers["revision/main"]["siblings"] = [{"rfilename": name} for name in names]
    api = {f"api/datasets/vet/pets/{at}": json.dumps(one).encode() for at, one in answers.items()}
    mirror.files = api | {f"datasets/vet/pets/resolve/{mirror.commit}/{n}": content for n in names}
    own = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    own |= {"HF_ENDPOINT": mirror.url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", HUB_USER], env=own | {"NO_PROXY": "*"}, check=True)
    assert [path[-21:] for path in mirror.asked if "/resolve/" in path] == names[:1]
