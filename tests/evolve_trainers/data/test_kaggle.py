import gzip

import numpy as np
import pytest

from specimens import (
    CLASSES,
    LABELS,
    PIXELS,
    assert_clean,
    assert_rows,
    class_folders,
    load,
    load_test,
    refusal,
    save,
)


def lines(header="id,label", row="{id}.png,{name}", rows=range(15)):
    def cells(n):
        hot = ",".join(str(int(LABELS[n] == one)) for one in range(3))
        facts = {"name": CLASSES[LABELS[n]], "label": LABELS[n], "hot": hot}
        return row.format(n=n, id=f"{n:03}", third=n % 3, pair=n // 2, **facts)

    return "\n".join([header, *map(cells, rows)]) + "\n"


@pytest.fixture
def sheet(tmp_path):
    """Writes a table beside folders whose training and test images share their names."""
    for row in range(15):
        save(tmp_path / f"train_images/{row:03}.png", PIXELS[row])
        save(tmp_path / f"test_images/{row:03}.png", PIXELS[14 - row])
    (tmp_path / "sample_submission.csv").write_text(lines(row="{id}.png,cat"))

    def write(content, name="train.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


MESS = {
    "clean": lines(),
    "BOM": lines().encode("utf-8-sig"),
    "UTF-16": lines().encode("utf-16"),
    "Windows-1252": lines().encode("cp1252"),
    "gzip": gzip.compress(lines().encode()),
    "semicolons": lines().replace(",", ";"),
    "CRLF": lines().replace("\n", "\r\n"),
    "a title row": "Pets of 2024\n\n" + lines(),
    "no header": lines().partition("\n")[2],
    "a frame's index": lines(",id,label", "{n},{id}.png,{name}"),
    "a numbering beside file names": lines("id,photo,label", "{third},{id}.png,{name}"),
    "other spellings": lines("Class Name,File-Name,width", "{name},{id}.png,16"),
    "unusual names": lines("photo,breed"),
    "no suffix": lines(row="{id},{name}"),
    "zeros lost in a spreadsheet": lines(row="{n},{name}"),
    "another suffix": lines(row="{id}.JPG,{name}"),
    "paths": lines(row="./train_images/{id}.png,{name}"),
    "paths on Windows": lines(row="C:\\pets\\Train_Images\\{id}.png,{name}"),
    "paths on Kaggle": lines(row="/kaggle/input/pets/train_images/{id}.png,{name}"),
    "one-hot": lines("id,cat,dog,émeu", "{id},{hot}"),
    "a repeated row": lines(rows=[*range(15), 3]),
}


@pytest.mark.parametrize("mess", MESS)
def test_mess_reads_as_clean_data(sheet, tmp_path, mess):
    clean = load(sheet(lines())).info
    for path in (sheet(MESS[mess]), tmp_path):
        assert_clean(load(path))
        assert load(path).info.fingerprint == clean.fingerprint


def test_a_table_gives_what_class_folders_give(sheet, tmp_path_factory):
    folders = class_folders(tmp_path_factory.mktemp("folders"))
    assert load(sheet(lines())).info.fingerprint == load(folders).info.fingerprint


def test_numbers_as_labels(sheet):
    assert_clean(load(sheet(lines(row="{id},{label}.0"))), classes="012")
    assert_clean(load(sheet(lines(row="{id},{label}.000e+00"))), classes="012")
    assert_clean(
        load(sheet(lines(row="{id},{label}5").replace(",05", ",5"))), classes=("5", "15", "25")
    )


def test_a_class_of_one_image_is_pointed_out(sheet, caplog):
    load(sheet(lines().replace("002.png,cat", "002.png,cta")))
    assert "only one image for 1 of its classes, such as 'cta'" in caplog.text


def test_columns_can_be_named(sheet):
    path = sheet(lines("id,scan,colour,breed", "{third},{id},red,{name}"))
    assert "--set data.label_column=NAME" in refusal(path)
    assert "Did you mean 'breed'?" in refusal(path, label_column="bread")
    assert_clean(load(path, image_column="scan", label_column="breed"))


def test_a_fold_column(sheet):
    path = sheet(lines("id,label,kfold", "{id},{name},{third}"))
    expected = [list(range(first, 15, 3)) for first in range(3)]
    assert [fold.valid.tolist() for fold in load(path).folds] == expected[:1]
    assert [fold.valid.tolist() for fold in load(path, folds=3).folds] == expected
    fingerprint = load(path).info.fingerprint
    assert load(sheet(lines())).info.fingerprint != fingerprint


@pytest.mark.parametrize("count", [1, 3])
def test_a_group_column(sheet, count):
    found = load(sheet(lines("id,label,Group", "{id},{name},patient {pair}")), folds=count)
    for fold in found.folds:
        assert not set(fold.train // 2) & set(fold.valid // 2)


def test_a_split_column(sheet):
    text = lines("id,label,split", "train_images/{id},{name},={third}")
    path = sheet(text.replace("=0", "train").replace("=1", "Val").replace("=2", "test"))
    found = load(path)
    assert_rows(found.images.take(found.folds[0].train), slice(0, 15, 3))
    assert_rows(found.images.take(found.folds[0].valid), slice(1, 15, 3))
    assert_rows(load_test(path), slice(2, 15, 3))


def test_tables_of_other_splits(sheet, tmp_path):
    sheet(lines(rows=range(1, 14)))
    sheet(lines(rows=[0, 14]), "val.csv")
    found = load(tmp_path)
    assert_rows(found.images.take(found.folds[0].valid), [0, 14])
    assert load_test(tmp_path) is None
    for unlabelled in (lines("id", "{id}.png"), lines("id,width", "{id},16"), lines(row="{id},")):
        sheet(unlabelled, "test.csv")
        assert load_test(tmp_path) is None
    sheet("id,label\n000,émeu\n014,cat\n", "test.csv")
    assert_rows(load_test(tmp_path), [14, 0])


def test_hugging_faces_image_folders(tmp_path):
    for split, rows in {"train": range(15), "test": [4, 9]}.items():
        for row in rows:
            save(tmp_path / split / f"{row:03}.png", PIXELS[row])
        text = lines("file_name,label", rows=rows)
        (tmp_path / split / "metadata.csv").write_text(text, "utf8")
    assert_rows(load(tmp_path).images, np.delete(np.arange(15), [4, 9]))
    assert_rows(load_test(tmp_path), [4, 9])


def test_another_table_beside_class_folders(tmp_path, caplog):
    (class_folders(tmp_path) / "notes.csv").write_text("class,legs\ncat,4\ndog,4\n")
    assert_clean(load(tmp_path))
    assert "notes.csv" in caplog.text


def test_a_missing_image_is_named_and_not_taken_from_the_test_split(sheet, tmp_path):
    (tmp_path / "train_images/007.png").unlink()
    assert "007.png: No such file" in refusal(sheet(lines()))
    kept = load(tmp_path, skip_unreadable=True).images
    assert_rows(kept, np.delete(np.arange(15), 7))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines() + "003.png,dog\n", "line 17: 003.png is also on line 5"),
        (lines().replace("002.png,cat", "002.png,"), "line 4: label is empty"),
        (lines().replace("002.png,cat", ",cat"), "line 4: id is empty"),
        (lines().replace("002.png,cat", "002.png,Cat"), "are nearly the same"),
        (lines().replace("002.png,cat", "002.png,cat."), "are nearly the same"),
        (lines().replace("002.png,cat", "002.png,#REF!"), "line 4: label is '#REF!'"),
        (
            lines("id,label,fold", "{id},{name},{n}").replace(",2\n", ",NA\n"),
            "line 4: fold is 'NA'",
        ),
        (lines(row="{id},{label}").replace("002,0", "002,NA"), "line 4: label is 'NA'"),
        (lines(row="{id},{label}.5"), "line 2: label is '0.5'"),
        (lines("id,a,b,c", "{id},{hot}").replace("2,1,0", "2,1,1"), "line 4: 2 class columns"),
        (lines(row="x{id}.png,{name}"), "Cannot find the images that"),
        (lines("a,b", "{name},{name}"), "--set data.image_column=NAME"),
        (lines("id,label,split", "{id},{name},extra"), "line 2: split is 'extra'"),
        (lines("id,label,fold,group", "{id},{name},{third},{pair}"), "in more than one fold"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_ambiguous_is_refused(sheet, tmp_path, content, message):
    assert message in refusal(sheet(content))
    assert message in refusal(tmp_path)


def test_two_files_or_two_tables_that_could_be_meant(sheet, tmp_path):
    sheet(lines())
    sheet(lines(), "train_2019.csv")
    assert "Give one of them as --dataset" in refusal(tmp_path)
    save(tmp_path / "train_masks/001.png", PIXELS[0])
    assert "line 3: '001.png' could be" in refusal(tmp_path / "train.csv")


def test_a_label_sheet_in_gbk_needs_its_encoding(tmp_path):
    names = [save(tmp_path / f"{row:02}.png", PIXELS[row]).name for row in range(15)]
    rows = "".join(f"{name},{'狗猫鸟'[row // 5]}\n" for row, name in enumerate(names))
    (tmp_path / "train.csv").write_bytes(f"file,label\n{rows}".encode("gbk"))
    assert "train.csv, line 2: this is not UTF-8" in refusal(tmp_path)
    assert_clean(load(tmp_path, encoding="gbk"), classes="狗猫鸟")
