"""Unlabelled images and texts are read as people have them, without copies of what is scored."""

import json

import numpy as np
import pytest
from PIL import ImageOps
from sklearn.datasets import load_sample_images

from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_trainers import data
from evolve_trainers.data import summary
from evolve_trainers.text import reading
from specimens import PIXELS, class_folders, picture, save

OTHERS = np.random.default_rng(1).integers(256, size=(12, 16, 16, 3), dtype=np.uint8)


def given(dataset, unlabeled, **options):
    return Settings(dataset=str(dataset), unlabeled=str(unlabeled), data=options)


def unlabeled_pixels(dataset, unlabeled, **options):
    loaded = data.load_with_unlabeled(given(dataset, unlabeled, **options))
    rows = np.flatnonzero(loaded.images.labels < 0)
    assert len(rows) == loaded.info.unlabeled_size
    return loaded.images.pixels[rows]


def as_set(images):
    return {image.tobytes() for image in images}


def as_tree(root, images=OTHERS):
    for number, pixels in enumerate(images):
        save(root / f"day {number % 3}" / f"{number}{('.png', '.PNG', '')[number % 3]}", pixels)
    save(root / "__MACOSX" / "1.png", 255 - images[0])
    (root / "notes.txt").write_text("from the second camera")
    return root


def as_csv(root):
    names = [save(root / f"{number}.png", pixels).name for number, pixels in enumerate(OTHERS)]
    (root / "list.csv").write_text("\r\n".join(["file;camera", *(f"{n};2" for n in names)]))
    return root / "list.csv"


def as_npz(root):
    root.mkdir()
    np.savez(root / "more.npz", x=OTHERS.transpose(0, 3, 1, 2) / 255)
    return root / "more.npz"


@pytest.mark.parametrize("cache_gb", [8, 0])
@pytest.mark.parametrize("write", [as_tree, as_csv, as_npz])
def test_unlabeled_images_follow_the_labelled_and_change_no_split(tmp_path, write, cache_gb):
    settings = given(class_folders(tmp_path / "a"), write(tmp_path / "b"), cache_gb=cache_gb)
    plain, both = data.load(settings), data.load_with_unlabeled(settings)
    assert np.array_equal(both.images.pixels[np.arange(15)], PIXELS)
    assert as_set(both.images.pixels[np.arange(15, 27)]) == as_set(OTHERS)
    assert both.images.labels.tolist() == [*plain.images.labels, *[-1] * 12]
    assert (both.info.fingerprint, both.info.mean) == (plain.info.fingerprint, plain.info.mean)
    assert data.describe(settings) == both.info


def test_unlabeled_images_take_the_size_and_channels_of_the_labelled(tmp_path):
    save(tmp_path / "b" / "1.png", np.full((40, 30, 1), 7, np.uint8))
    np.savez(tmp_path / "b.npz", x=np.full((1, 40, 30), 7, np.uint8))
    for name in ("b", "b.npz"):
        found = unlabeled_pixels(class_folders(tmp_path / "a"), tmp_path / name, image_size=8)
        assert np.array_equal(found, np.full((1, 8, 8, 3), 7))


def test_edited_copies_of_validation_and_test_photos_are_left_out(tmp_path, caplog):
    photo = load_sample_images().images[0]
    corners = [(top, left) for top in range(130, 380, 96) for left in range(0, 384, 48)]
    photos = [photo[top : top + 48, left : left + 48] for top, left in corners]
    for number, pixels in enumerate(photos[:12]):
        split = ("train", "val", "test")[number // 4]
        save(tmp_path / "a" / split / "xy"[number % 2] / f"{number}.png", pixels)
    more = as_tree(tmp_path / "b", photos[12:])
    for number in range(4, 12):
        image = picture(photos[number])
        image = (image.resize((150, 150)), ImageOps.mirror(image))[number // 2 % 2]
        image.save(more / f"upload{number}.jpg", quality=80)
    save(more / "again.png", photos[0])
    assert as_set(unlabeled_pixels(tmp_path / "a", more)) == as_set(photos[12:])
    data.describe(given(tmp_path / "a", more))
    assert "Leaving out 8 of 21 unlabelled images" in caplog.text
    assert len(unlabeled_pixels(tmp_path / "a", more, duplicates="ignore")) == 21


def test_only_a_sample_of_many_unlabeled_files_is_ever_decoded(tmp_path, monkeypatch):
    dataset, decoded, decode = class_folders(tmp_path / "a"), [], summary.decode
    data.describe(Settings(dataset=str(dataset)))
    monkeypatch.setattr(summary, "decode", lambda *a: decoded.append(a) or decode(*a))
    found = unlabeled_pixels(dataset, as_tree(tmp_path / "b"), unlabeled_limit=5)
    assert len(decoded) == len(as_set(found) & as_set(OTHERS)) == 5


def test_an_unreadable_unlabeled_image_is_named_and_left_out(tmp_path, caplog):
    (as_tree(tmp_path / "b") / "torn.jpg").write_bytes(b"\xff\xd8")
    assert data.describe(given(class_folders(tmp_path / "a"), tmp_path / "b")).unlabeled_size == 12
    assert "torn.jpg" in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", "Check the path given as --unlabeled"),
        ("empty", "There are no images"),
        ("more.zip", "Unpack any other archive"),
        ("a/cat", "are copies of labelled ones"),
    ],
)
def test_unlabeled_images_that_cannot_be_used_are_refused(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "more.zip").write_bytes(b"PK")
    with pytest.raises(UsageError, match=message):
        data.describe(given(class_folders(tmp_path / "a"), tmp_path / name))


TEXTS = [f'well; "film" {n}, {"very, " * (n % 3)}long' for n in range(120)]
QUOTED = ['"' + text.replace('"', '""') + '"' for text in TEXTS]
FILES = {
    "quoted.csv": {"": "\n".join(["text", *QUOTED])},
    "bare.csv": {"": "\r\n".join(["\ufeffReview", *TEXTS, ""])},
    "columns.csv": {"": "\n".join(["id,text,label", *(f"1,{one}," for one in QUOTED), "2,,"])},
    "lines.txt": {"": "\r\n\r\n".join(TEXTS)},
    "rows.jsonl": {"": "\n".join(json.dumps({"body": text}) for text in TEXTS)},
    "documents": {f"{n % 2}/{n}.txt": f"{text}\n" for n, text in enumerate(TEXTS)},
    "parts": {"a.txt": "\n".join(TEXTS[:50]), "b.txt": "\n".join(TEXTS[50:])},
    "tables": {"README.txt": "About", "a.tsv": "\n".join(["text", *TEXTS])},
}


@pytest.fixture
def reviews(tmp_path):
    (folder := tmp_path / "reviews").mkdir()
    for split in ("train", "dev", "test"):
        rows = [f"{split} text {n},{n % 2}" for n in range(6)]
        (folder / f"{split}.csv").write_text("\n".join(["text,label", *rows]))
    return folder


def unlabeled_texts(dataset, unlabeled, **options):
    loaded = reading.load_with_unlabeled(given(dataset, unlabeled, **options))
    return [text for text, label in zip(loaded.texts, loaded.labels, strict=True) if label < 0]


@pytest.mark.parametrize("name", FILES)
def test_unlabeled_texts_read_the_same_from_every_kind_of_file(tmp_path, reviews, name):
    for inner, content in FILES[name].items():
        (tmp_path / name / inner).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name / inner).write_bytes(content.encode())
    assert sorted(unlabeled_texts(reviews, tmp_path / name)) == sorted(TEXTS)
    assert len(set(unlabeled_texts(reviews, tmp_path / name, unlabeled_limit=7))) == 7


def test_reworded_copies_of_validation_and_test_texts_are_left_out(tmp_path, reviews, caplog):
    (more := tmp_path / "more.txt").write_text("new\nDev text 1!\nTEST  text 2\ntrain text 3\n")
    assert unlabeled_texts(reviews, more) == ["new"]
    assert reading.describe(given(reviews, more)).unlabeled_size == 1
    assert "Leaving out 2 of 4 unlabelled texts" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [("premise,hypothesis\na,b\n", "pairs of texts"), ("id,text\n1,\n", "There are no texts")],
)
def test_unlabeled_texts_that_cannot_be_used_are_refused(tmp_path, reviews, content, message):
    (tmp_path / "more.csv").write_text(content)
    with pytest.raises(UsageError, match=message):
        reading.describe(given(reviews, tmp_path / "more.csv"))
