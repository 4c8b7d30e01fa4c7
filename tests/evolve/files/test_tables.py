"""Tables as people and spreadsheets save them."""

import gzip
import math
import tracemalloc

import pytest

from evolve.errors import UsageError
from evolve.files.numbers import read_numbers
from evolve.files.tables import read_table

PLAIN = "name,size,score\ncafé,1,0.5\ntea,2,1.5\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


SAVED = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode(), mtime=0),
    "bom": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t"),
    "pipes": PLAIN.replace(",", "|"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,size,score\ncafé,1,"0,5"\ntea,2,"1,5"',
    "sep line": "sep=:\r\n" + PLAIN.replace(",", ":"),
    "title": "Results\n\n" + PLAIN,
    "title with a comma": "Results, second try\n" + PLAIN,
    "padded title": "Results,,\nExported:,today,\n,,\n" + PLAIN,
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,\n"),
    "padded cells": PLAIN.replace(",", " , "),
    "padded quotes": 'name, "size" ,score\n"café" ,1,0.5\ntea,2,1.5',
    "trailing delimiters": PLAIN.replace("\n", ",,\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_the_same(read, form):
    table = read(SAVED[form])
    assert table.header == ["name", "size", "score"]
    assert table.column("name") == ["café", "tea"]
    assert read_numbers(table, "score") == [0.5, 1.5]


def test_rows_know_their_lines(read):
    table = read('sep=,\ntext,label\n\n"two\nlines, quoted",a\nshort\nlast,b\n')
    assert table.rows == [["two\nlines, quoted", "a"], ["short", ""], ["last", "b"]]
    assert table.lines == [4, 6, 7]


def test_a_quote_in_a_text_corpus_is_a_character(read):
    table = read('sentence\tlabel\n"so bad, really\t0\nhe said "fine", twice\t1\n')
    assert table.column("sentence") == ['"so bad, really', 'he said "fine", twice']


@pytest.mark.parametrize(
    ("content", "header"),
    [(",a\n0,x\n1,y\n", ["", "a"]), (",a,b\n0,x,1\n1,y,2\n", ["", "a", "b"]), ("a\nx\ny", ["a"])],
)
def test_an_index_or_a_single_column_does_not_hide_the_header(read, content, header):
    table = read(content)
    assert (table.header, table.column("a")) == (header, ["x", "y"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("a,b\n", "has no rows"),
        ("a,a\n1,2\n", "line 1: 2 columns are named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: the row has 3 cells, but the header on line 1 has 2"),
        ("a,b\nx,0,5\ny,0,7\n", "line 2: the row has 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3: .* Close each quote"),
        (b"PK\x03\x04\0\0\0", "not a text file"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "damaged gzip"),
    ],
)
def test_faults_are_explained(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_a_missing_file_or_column_is_named(read, tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(UsageError, match="Did you mean 'score'"):
        read(PLAIN).column("scores")


def test_a_gzip_bomb_is_refused_before_it_is_unpacked(read):
    bomb = gzip.compress(b"1,2\n" * 250_000) * 100
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match="limit of 1,000,000 bytes"):
            read(bomb, max_bytes=1_000_000)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("cells", "beside", "numbers"),
    [
        (["1.234", "2"], "x", [1.234, 2]),
        (["1,234", "0,5"], "x", [1.234, 0.5]),
        (["1,234", "1,234,567"], "x", [1234, 1234567]),
        (["1,234", "2"], "0.5", [1234, 2]),
        (["1,234", "2"], "0,5", [1.234, 2]),
        (["1.234", "2"], "0,5", [1234, 2]),
        (["1.234,5", "1 000"], "x", [1234.5, 1000]),
        (["\N{MINUS SIGN}2", "1,5E-03"], "x", [-2, 0.0015]),
        (["\uff10\uff0e\uff15", "1\N{NO-BREAK SPACE}000"], "x", [0.5, 1000]),
        (["", "NA"], "x", [math.nan, math.nan]),
    ],
)
def test_numbers_are_read_as_the_table_shows(read, cells, beside, numbers):
    table = read("value;other\n" + "".join(f"{cell};{beside}\n" for cell in cells))
    assert read_numbers(table, "value") == pytest.approx(numbers, nan_ok=True)


@pytest.mark.parametrize(
    ("cell", "message"), [("1,234", "could mean 1.234 or 1234"), ("9o", "is not a number")]
)
def test_a_doubtful_number_is_refused_with_its_line(read, cell, message):
    with pytest.raises(UsageError, match=f"line 3: '{cell}' in the column 'value' {message}"):
        read_numbers(read(f"value;other\n7;x\n{cell};x\n"), "value")
