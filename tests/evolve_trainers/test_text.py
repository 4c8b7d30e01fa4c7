import json

import pytest

from evolve.errors import UsageError
from evolve.settings import Settings
from evolve_trainers.text import reading

ROWS = [(f'a "{n}", café', n % 2) for n in range(10)]


def load(path, content, **data):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return reading.load(Settings(dataset=str(path), data=data))


def test_csv_tsv_and_json_lines_read_alike(tmp_path):
    quoted = "".join('"{}";{}\r\n'.format(text.replace('"', '""'), label) for text, label in ROWS)
    files = {
        "a.csv": f"Reviews\r\nText;Label\r\n{quoted}".encode("utf-8-sig"),
        "b.tsv": "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
        "c.jsonl": "\n\n".join(json.dumps({"id": 1, "text": t, "label": n}) for t, n in ROWS),
        "d.json": json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=2),
    }
    loaded = [load(tmp_path / name, content) for name, content in files.items()]
    assert len({texts.info.fingerprint for texts in loaded}) == 1
    assert list(zip(loaded[0].texts, loaded[0].labels, strict=True)) == ROWS
    assert (loaded[0].info.train_size, loaded[0].info.valid_size) == (8, 2)


def test_a_folder_gives_splits_and_pairs_and_its_test_file_is_left_alone(tmp_path):
    for name, count in (("sst_train", 6), ("dev", 2), ("test", 3)):
        rows = "".join(f"{name},{n},{'ab'[n % 2]}\n" for n in range(count))
        (tmp_path / f"{name}.csv").write_text(f"premise,hypothesis,label\n{rows}")
    settings = Settings(dataset=str(tmp_path))
    texts = reading.load(settings)
    assert [texts.texts[row] for row in texts.folds[0].valid] == [("dev", "0"), ("dev", "1")]
    assert reading.load_test(settings, texts.info).labels.tolist() == [0, 1, 0]
    (tmp_path / "test.csv").write_bytes(b"\0")
    assert reading.load(settings).info == texts.info


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "words,label\nx,1\ny,0", "data.text_column=NAME"),
        ("a.csv", "text,stars,year\nx,1,2\ny,0,3", "data.label_column=NAME"),
        ("a.csv", "text,label\nx,1\ny,\nz,0", "line 3: label is empty"),
        ("a.csv", "text,label\nx,1\ny,2\nz,3", "3 different labels in 3 rows"),
        ("a.jsonl", '{"text": "x", "label": 1}\n[1]', "line 2: write one object"),
        ("a.jsonl", '{"text": "x", "label": 1}\n\n{"text": "y", "label": NaN}', "line 3: label is"),
        ("a.jsonl", "\n", "is empty"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, name, content, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path / name, content)


def folder(root, test, **data):
    rows = "".join(f"text {n},{'ab'[n % 2]}\n" for n in range(10))
    (root / "train.csv").write_text(f"text,label\n{rows}")
    (root / "test.csv").write_text(f"text,label\n{test}")
    return Settings(dataset=str(root), data=data)


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("x,a\ny,c", "has the class 'c'"),
        ("x,0\ny,1", "class '0'"),
        ("x,a\ny,", "line 3: label is empty"),
    ],
)
def test_no_test_text_is_dropped(tmp_path, test, message, caplog):
    settings = folder(tmp_path, test)
    info = reading.describe(settings)
    assert message in caplog.text
    with pytest.raises(UsageError, match=message):
        reading.load_test(settings, info)


@pytest.mark.parametrize("test", ["x,\ny,", "x,-1\ny,-1"])
def test_an_unlabelled_test_file_is_no_test_split(tmp_path, test):
    settings = folder(tmp_path, test)
    assert reading.load_test(settings, reading.describe(settings)) is None


def test_training_loses_a_text_that_the_test_split_has_in_any_spelling(tmp_path, caplog):
    settings = folder(tmp_path, "new,a\nText  3!,b")
    assert reading.describe(settings).test_size == 2
    assert f"train.csv, line 5 is a copy of {tmp_path / 'test.csv'}, line 3" in caplog.text
    assert reading.load(settings).texts == [f"text {n}" for n in range(10) if n != 3]


@pytest.mark.parametrize("folds", [1, 3])
def test_repeated_texts_stay_on_one_side(tmp_path, folds):
    rows = "".join(f"text {n},{n % 2}\ntext {n},{n % 2}\nTEXT {n}.,{n % 2}\n" for n in range(30))
    for fold in load(tmp_path / "a.csv", f"text,label\n{rows}", folds=folds).folds:
        assert len(fold.valid) == (18 if folds == 1 else 30)
        assert not set(fold.valid // 3) & set(fold.train // 3)


def test_a_split_column_of_any_name(tmp_path):
    splits = ["train"] * 6 + ["dev"] * 2 + ["test"] * 2
    rows = "".join(f"text {n},{n % 2},{split}\n" for n, split in enumerate(splits))
    (tmp_path / "a.csv").write_text(f"text,mood,subset\n{rows}")
    info = reading.describe(Settings(dataset=str(tmp_path / "a.csv")))
    assert (info.train_size, info.valid_size, info.test_size) == (6, 2, 2)


def test_a_validation_class_that_training_lacks_is_refused(tmp_path):
    settings = folder(tmp_path, "x,a")
    (tmp_path / "dev.csv").write_text("text,label\ny,a\nz,c")
    with pytest.raises(UsageError, match="has the class 'c' for validation but not for training"):
        reading.describe(settings)


def test_lists_of_tags_in_json_are_refused(tmp_path):
    rows = [{"text": f"text {n}", "labels": [[1], [2], [1, 2]][n % 3]} for n in range(12)]
    with pytest.raises(UsageError, match="seems to list several tags"):
        load(tmp_path / "a.json", json.dumps(rows))


def test_folds_and_groups_of_texts(tmp_path):
    rows = "".join(f"text {n},{n % 2 + 0.5},{n // 4}\n" for n in range(12))
    for column in ("fold", "group"):
        texts = load(tmp_path / "a.csv", f"text,label,{column}\n{rows}", folds=3)
        assert texts.info.classes == ("0.5", "1.5")
        parts = sorted(fold.valid.tolist() for fold in texts.folds)
        assert parts == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


def test_the_encoding_setting_reaches_the_table(tmp_path):
    content = "text,label\n" + "".join(f"отзыв {n},{'да' if n % 2 else 'нет'}\n" for n in range(10))
    texts = load(tmp_path / "a.csv", content.encode("cp1251"), encoding="cp1251")
    assert (texts.texts[0], texts.info.classes) == ("отзыв 0", ("да", "нет"))


@pytest.mark.parametrize("cell", ["NaN", "n/a", "inf", "#DIV/0!"])
def test_a_missing_value_among_numbers_is_no_class(tmp_path, cell):
    rows = "".join(f"text {n},{n % 2}\n" for n in range(10))
    with pytest.raises(UsageError, match=f"line 12: label is '{cell}'"):
        load(tmp_path / "a.csv", f"text,label\n{rows}last,{cell}\n")


def test_rows_of_units_and_totals_are_no_texts(tmp_path, caplog):
    rows = "".join(f"{n},text {n},{n % 2}\n" for n in range(10))
    texts = load(tmp_path / "a.csv", f"id,text,label\n#,,points\n{rows}Total,,5\n")
    assert (len(texts.texts), texts.info.classes) == (10, ("0", "1"))
    assert "Leaving out 2 row(s) without a text" in caplog.text
