import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evolve.errors import UsageError
from evolve.files.text import read_text

WORDS = ["cat", "0,5", "café", "µ", "±1°", "“it\u2019s”", "€5", "Größe", "β", "✓", "кот", "😀"]
WESTERN = "«À bientôt» ¿Él? informações, Größe, jäätelöä, “É só” ±5°C µm ½ à São Tomé\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@settings(derandomize=True)
@given(words=st.lists(st.sampled_from(WORDS), max_size=6))
def test_even_a_short_text_is_read_as_it_was_saved(tmp_path_factory, encoding, words):
    path = tmp_path_factory.getbasetemp() / "saved.txt"
    path.write_bytes(saved := (" ".join(words) + "\r\n").encode(encoding, "ignore"))
    assert read_text(path, 1000) == saved.decode(encoding)


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        (b"plain\n" * 50_000 + b"caf\xe9\n", "plain\n" * 50_000 + "café\n"),
        (WESTERN.encode("cp1252"), WESTERN),
        ("\x1b[31mcafé\x07".encode(), "\x1b[31mcafé\x07"),
    ],
    ids=["a late accent", "Western languages", "control characters"],
)
def test_one_odd_character_spoils_no_other(tmp_path, saved, text):
    (tmp_path / "a.txt").write_bytes(saved)
    assert read_text(tmp_path / "a.txt", 10**6) == text


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("鸟", "gbk"),
        ("很好看", "gbk"),
        ("да", "cp1251"),
        ("Кошка", "cp1251"),
        ("ねこ", "shift_jis"),
        ("고양이", "cp949"),
    ],
)
def test_another_script_is_refused_with_its_line_until_its_encoding_is_given(
    tmp_path, word, encoding
):
    text = f"file,label\n1.png,cat\n2.png,{word}\n3.png,{word}\n"
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    with pytest.raises(UsageError, match=r"line 3: .* data\.encoding="):
        read_text(path, 1000)
    assert read_text(path, 1000, encoding) == text


@pytest.mark.parametrize("word", ["café", "кот", "猫很好", "it\u2019s", "żółć", "😀"])
@pytest.mark.parametrize("broken", [b"\xe9", b"\x9d", b"\xff"])
def test_one_broken_byte_in_utf8_is_named_by_its_line(tmp_path, word, broken):
    (path := tmp_path / "a.csv").write_bytes(f"{word}\n".encode() * 3 + b"a" + broken + b"b\n")
    with pytest.raises(UsageError, match="line 4: this is not UTF-8"):
        read_text(path, 1000)
