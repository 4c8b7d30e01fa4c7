"""Which split each image is in, and which folders are the classes."""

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
    class_folders,
    describe,
    load,
    load_test,
    png,
    refusal,
    save,
    sizes,
)

PARTS = {"train": [0, 1, 2, 5, 6, 7, 10, 11, 12], "valid": [3, 8, 13], "test": [4, 9, 14]}
SPLITS = [next(split for split, rows in PARTS.items() if row in rows) for row in range(15)]
NAMES = [CLASSES[label] for label in LABELS]
FILES = [f"{row:02}.png" for row in range(15)]


def assert_parts(path):
    found = load(path)
    assert_rows(found.images.take(found.folds[0].train), PARTS["train"])
    assert_rows(found.images.take(found.folds[0].valid), PARTS["valid"])
    assert_rows(load_test(path), PARTS["test"])
    assert (found.info.classes, sizes(path)) == (CLASSES, (9, 3, 3))


def write_csv(path, columns, rows=range(15)):
    lines = [list(columns), *([str(cells[row]) for cells in columns.values()] for row in rows)]
    path.write_text("".join(", ".join(line) + "\n" for line in lines), "utf8")


def spelled(*names):
    return [names[list(PARTS).index(split)] for split in SPLITS]


COLUMNS = {
    "data set": {"data set": SPLITS},
    "any name": {"Usage": spelled("Training", "PublicValid", "PrivateTest")},
    "abbreviations": {"part": spelled("tr", "va", "te")},
    "some abbreviations": {"split": spelled("TRN", "val", "Tst")},
    "flags": {"is_valid": spelled(False, True, False), "isTest": spelled(0, 0, 1)},
    "flags for training": {"is_train": spelled(1, 0, 0), "is_test": spelled(0, 0, 1)},
}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("columns", COLUMNS)
def test_a_split_column_of_any_name(tmp_path, columns, kind):
    if kind == "csv":
        class_folders(tmp_path / "photos")
        write_csv(tmp_path / "birds.csv", {"file": FILES, "breed": NAMES} | COLUMNS[columns])
    else:
        cells = {"image": list(map(png, PIXELS)), "breed": NAMES} | COLUMNS[columns]
        parquet.write_table(pyarrow.table(cells), tmp_path / "birds.parquet")
    assert_parts(tmp_path)


@pytest.mark.parametrize("table", ["with a column", "without one", "parquet"])
def test_a_table_of_the_files_in_split_folders(tmp_path, table):
    for split, rows in PARTS.items():
        class_folders(tmp_path / split, rows=rows)
    paths = ["/".join(steps) for steps in zip(SPLITS, NAMES, FILES, strict=True)]
    if table == "parquet":
        parquet.write_table(pyarrow.table({"path": paths, "label": NAMES}), tmp_path / "a.parquet")
    else:
        column = {"data set": SPLITS} if table == "with a column" else {}
        write_csv(tmp_path / "birds.csv", {"filepaths": paths, "labels": NAMES} | column)
    assert_parts(tmp_path)


def test_splits_that_are_in_doubt(tmp_path):
    folders = spelled("photos", "photos", "test")
    for row in range(15):
        save(tmp_path / folders[row] / FILES[row], PIXELS[row])
    listed = {"file": list(map("{}/{}".format, folders, FILES)), "label": NAMES}
    for columns, message in [
        ({}, "line 6: the folder of"),
        ({"set": spelled("train", "extra", "test")}, "line 5: set is 'extra'"),
        ({"data set": spelled("train", "train", "holdout")}, "line 6: data set is 'holdout'"),
        ({"subset": spelled("tr", "x", "te")}, "line 5: subset is 'x'"),
        ({"partition": spelled(0, 1, 2)}, "line 2: partition is '0'"),
        ({"a": SPLITS, "b": SPLITS[::-1]}, "line 2: a and b give different splits"),
    ]:
        write_csv(tmp_path / "all.csv", listed | columns)
        assert message in refusal(tmp_path / "all.csv")
    (tmp_path / "photos").rename(tmp_path / "train")
    paths = [path.replace("photos", "train") for path in listed["file"]]
    write_csv(tmp_path / "train.csv", listed | {"file": paths})
    assert "04.png is in a test folder, but the table is named for training" in refusal(tmp_path)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_column_of_marks_called_test_is_a_split_unless_it_is_a_class(tmp_path, kind):
    class_folders(tmp_path / "photos")
    listed = {"file": FILES, "label": NAMES}
    hot = {
        name: [int(n == label) for n in LABELS] for label, name in enumerate(["a", "train", "b"])
    }
    for columns, expected in [({"test": spelled(0, 0, 1)}, (9, 3, 3)), (hot, (12, 3, 0))]:
        path = tmp_path / f"{len(columns)}.{kind}"
        if kind == "csv":
            write_csv(path, listed | columns)
        else:
            parquet.write_table(pyarrow.table(listed | columns), path)
        assert sizes(path) == expected


def test_languages_are_no_abbreviations_of_splits(tmp_path):
    class_folders(tmp_path / "photos")
    listed = {"file": FILES, "label": NAMES, "language": spelled("tr", "en", "te")}
    write_csv(tmp_path / "signs.csv", listed)
    assert sizes(tmp_path) == (12, 3, 0)


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize(
    ("prefixes", "count"),
    [(("train_", "val_", "test_"), 6), (("", "", "Test"), 3), (("val_", "val_", "val_"), 0)],
)
def test_splits_that_only_file_names_give_need_a_choice(tmp_path, table, prefixes, count):
    files = list(map("{}/{}{}".format, NAMES, spelled(*prefixes), FILES))
    for file, pixels in zip(files, PIXELS, strict=True):
        save(tmp_path / file, pixels)
    if table:
        write_csv(tmp_path / "birds.csv", {"file": files, "label": NAMES})
    assert sizes(tmp_path, split_by_name=False if count else None) == (12, 3, 0)
    if count:
        assert f"The names of {count} images" in refusal(tmp_path)
        assert sizes(tmp_path, split_by_name=True) == (9, 3, 3)
        assert_rows(load_test(tmp_path, split_by_name=True), PARTS["test"])


def test_a_class_in_a_files_name_is_no_split(tmp_path, caplog):
    for row, label in enumerate(LABELS):
        name = ["flask", "funnel", "test_tube"][label]
        save(tmp_path / name / f"{name}_{FILES[row]}", PIXELS[row])
    assert sizes(tmp_path) == (12, 3, 0) and not caplog.text


LISTS = {
    "Food-101": ("meta/{}.txt", "", "{name}/{row:02}"),
    "MIT Indoor": ("{}Images.txt", "", "{name}\\{row:02}.png"),
    "with labels": ("{}_list.txt", "", "/home/me/images/{name}/{row:02}.png 3"),
    "tables": ("images/{}.csv", "id,file\n", '{row},"{row:02}.png"'),
}


@pytest.mark.parametrize("style", LISTS)
def test_lists_of_files_beside_class_folders_give_the_splits(tmp_path, style):
    class_folders(tmp_path / "images")
    name, header, line = LISTS[style]
    for split in ("valid", "test") if header else PARTS:
        (path := tmp_path / name.format(split)).parent.mkdir(exist_ok=True)
        lines = (line.format(name=NAMES[row], row=row) + "\n" for row in PARTS[split])
        path.write_text(header + "".join(lines), "utf8")
    assert_parts(tmp_path)
    assert sizes(tmp_path, class_level=1) == (12, 3, 0)


@pytest.mark.parametrize(("name", "column"), [("info.csv", "subset"), ("meta/all.csv", "split")])
def test_a_table_of_splits_beside_class_folders(tmp_path, name, column):
    class_folders(tmp_path)
    (tmp_path / "meta").mkdir()
    write_csv(tmp_path / name, {"file": FILES, column: SPLITS})
    assert_parts(tmp_path)


@pytest.mark.parametrize(
    ("choice", "expected"),
    [("train", (12, 3, 0)), ("valid", (12, 3, 0)), ("test", (9, 3, 3)), ("skip", (9, 3, 0))],
)
def test_images_that_a_training_list_leaves_out_need_a_choice(tmp_path, choice, expected):
    class_folders(tmp_path)
    (tmp_path / "train.txt").write_text("\n".join(FILES[row] for row in range(15) if row % 5))
    assert "no list has 3 of the images" in refusal(tmp_path)
    assert "data.unlisted=" in refusal(tmp_path)
    assert sizes(tmp_path, unlisted=choice) == expected
    found = load(tmp_path, unlisted="valid")
    assert_rows(found.images.take(found.folds[0].valid), [0, 5, 10])


def test_a_held_out_list_with_a_line_that_names_no_image_needs_a_choice(tmp_path):
    class_folders(tmp_path)
    (tmp_path / "val.txt").write_text("file\n00.png\n\n05.png\n1O.png\n")
    assert "val.txt, line 5 names no image" in refusal(tmp_path)
    assert sizes(tmp_path, unlisted="train") == (13, 2, 0)


@pytest.mark.parametrize("name", ["test.txt", "train_test_split.txt", "test_list.mat", "val.json"])
def test_a_split_list_that_cannot_be_used_is_refused(tmp_path, name):
    class_folders(tmp_path)
    (tmp_path / name).write_text("1 0\n2 1\n")
    assert f"{name} seems to set images apart" in refusal(tmp_path)
    assert sizes(tmp_path, class_level=1) == (12, 3, 0)


def test_lists_that_disagree_or_fit_two_images_are_refused(tmp_path):
    class_folders(tmp_path)
    (tmp_path / "test1.txt").write_text("cat/00.png")
    for name, line in [("test2.txt", "cat/01.png"), ("val.txt", "cat/00.png")]:
        (tmp_path / name).write_text(line)
        assert f"{name} divide the images in different ways" in refusal(tmp_path)
        (tmp_path / name).unlink()
    save(tmp_path / "dog/00.png", PIXELS[0])
    (tmp_path / "test1.txt").write_text("00.png")
    assert "line 1: 00.png fits 2 images" in refusal(tmp_path)


@pytest.mark.parametrize("key", ["split", "is_test", "test_idx"])
def test_an_npz_that_marks_its_splits_is_refused(tmp_path, key):
    np.savez(tmp_path / "a.npz", x=PIXELS, y=LABELS, **{key: LABELS})
    assert "seems to divide the images into splits" in refusal(tmp_path / "a.npz")


@pytest.mark.parametrize("table", ["_classes.csv", "labels.csv"])
def test_a_table_in_each_splits_folder_as_from_roboflow(tmp_path, table):
    hot = {name: (label == LABELS).astype(int) for label, name in enumerate(CLASSES)}
    for split, rows in PARTS.items():
        for row in rows:
            save(tmp_path / split / FILES[row], PIXELS[row])
        unused = {"Unlabeled": [0] * 15} if split == "train" else {}
        labels = unused | hot if table == "_classes.csv" else {"label": NAMES}
        write_csv(tmp_path / split / table, {"filename": FILES} | labels, rows)
    (tmp_path / "README.roboflow.txt").write_text("Pets")
    assert_parts(tmp_path)


def test_a_one_hot_class_may_be_named_like_a_label_column(tmp_path):
    class_folders(tmp_path / "photos")
    hot = {name: (label == LABELS).astype(int) for label, name in enumerate("XYZ")}
    write_csv(tmp_path / "letters.csv", {"file": FILES} | hot)
    assert_clean(load(tmp_path), classes="XYZ")


def test_flat_splits_with_a_list_of_labels_as_in_tiny_imagenet(tmp_path):
    for row, split in enumerate(SPLITS):
        folder = {"train": f"train/{NAMES[row]}", "valid": "val", "test": "test"}[split]
        save(tmp_path / folder / "images" / FILES[row], PIXELS[row])
    listed = "".join(f"{FILES[row]}\t{NAMES[row]}\t0\t{row}\t44\t62\n" for row in PARTS["valid"])
    (tmp_path / "val/val_annotations.txt").write_text(listed, "utf8")
    for name in ("wnids.txt", "val/README.txt", "train/cat/cat_boxes.txt"):
        (tmp_path / name).write_text("cat\ndog\n")
    assert sizes(tmp_path) == (9, 3, 0)
    write_csv(tmp_path / "test.csv", {"id": FILES, "label": NAMES}, PARTS["test"])
    assert_parts(tmp_path)


@pytest.mark.parametrize("above", [".", "train"])
def test_versions_of_a_data_set_are_not_taken_for_classes(tmp_path, above):
    for version in ("color", "grayscale", "segmented"):
        class_folders(tmp_path / above / version)
    message = refusal(tmp_path)
    assert "(color, grayscale, segmented) or the inner ones (cat, dog, émeu)" in message
    assert f"--dataset {tmp_path / above / 'color'}" in message
    assert describe(tmp_path, class_level=1).classes == ("color", "grayscale", "segmented")
    assert describe(tmp_path, class_level=2).classes == CLASSES
    assert "holds images at level 2" in refusal(tmp_path, class_level=3)
    assert "is for class folders" in refusal("digits", class_level=1)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("a/1/cat a/1/dog b/2/cat b/2/dog", "data.class_level=3 the inner"),
        ("cat dog all/cat all/dog", "all may be a class or a folder of classes"),
        ("images/cat images/dog figures", "images may be a class or a folder of classes"),
        ("cat dog test_set", "test_set may be a class or a split"),
        ("cat/a/test_images dog", "a split inside the class 'cat'"),
    ],
)
def test_other_levels_that_are_in_doubt(tmp_path, images, message):
    for folder in images.split():
        save(tmp_path / folder / "1.png", PIXELS[0])
    assert message in refusal(tmp_path)


def test_folders_of_their_own_inside_classes_are_no_level(tmp_path):
    for row in range(15):
        save(tmp_path / NAMES[row] / f"video {row:02}" / "1.png", PIXELS[row])
    assert_clean(load(tmp_path))


def test_a_folder_beside_the_splits_is_mentioned(tmp_path, caplog):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "holdout")
    assert_clean(load(tmp_path))
    assert "holdout, which is not called train, val or test" in caplog.text


def test_a_fault_of_the_test_split_is_told_and_stops_no_search(tmp_path, caplog):
    class_folders(tmp_path / "train")
    save(tmp_path / "test/cat/1.png", PIXELS[0]).write_bytes(b"damaged")
    assert sizes(tmp_path) == (12, 3, 0)
    assert "not be able to use the test split. 1 image cannot be read" in caplog.text
