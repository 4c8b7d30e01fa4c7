import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolve.files.text import read_text

WORDS = ["cat", "0,5", "café", "µ", "±1°", "“it\u2019s”", "€5", "Größe", "β", "✓", "кот", "😀"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@settings(derandomize=True)
@given(words=st.lists(st.sampled_from(WORDS), max_size=6))
def test_even_a_short_text_is_read_as_it_was_saved(tmp_path_factory, encoding, words):
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    path.write_bytes(saved := " ".join(words).encode(encoding, "ignore"))
    assert read_text(path, 1000) == saved.decode(encoding)


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        (b"plain\n" * 50_000 + b"caf\xe9", "plain\n" * 50_000 + "café"),
        (b"\x93caf\xe9\x94 \x9d", "“café” \ufffd"),
        ("\x1b[31mcafé\x07".encode(), "\x1b[31mcafé\x07"),
    ],
    ids=["a late accent", "a stray byte", "control characters"],
)
def test_one_odd_character_spoils_no_other(tmp_path, saved, text):
    (tmp_path / "a.txt").write_bytes(saved)
    assert read_text(tmp_path / "a.txt", 10**6) == text
