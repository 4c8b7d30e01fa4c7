import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bucket import bucket  # noqa: F401
from evolve.blobs.gcs import Prefix
from evolve.core.job import BlobError
from evolve.errors import RunError
from evolve.record.segments import SegmentWriter, list_segments, read_segments

# ruff: noqa: F811


class Files(dict):
    """A prefix in memory, for more uploads than the emulator would take in the time."""

    fault = None
    reads = 0

    def write(self, name, content):
        if self.fault != "unsent":
            self[name] = content
        if self.fault:
            raise BlobError

    def read(self, name):
        self.reads += 1
        return self[name]

    def names(self):
        return list(self)


def mirrored(prefix):
    return read_segments(prefix, list_segments(prefix))


@pytest.fixture
def journal(tmp_path):
    with open(tmp_path / "journal", "a+b", buffering=0) as file:
        yield file


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([b"", b"a\n", b"torn", b"b\nc", b"d\ne\n"]),
            st.sampled_from([None, None, None, "unsent", "unanswered"]),
        ),
        min_size=40,
        max_size=70,
    )
)
def test_the_mirror_is_whole_lines_of_the_journal_whatever_fails(tmp_path_factory, steps):
    files, written = Files(), b""
    with open(tmp_path_factory.mktemp("run") / "journal", "a+b", buffering=0) as journal:
        writer = SegmentWriter(1, journal.fileno())
        for text, files.fault in steps:
            journal.write(text)
            written += text
            try:
                writer.upload(files)
            except BlobError:
                assert written.startswith(mirrored(files))
            else:
                assert mirrored(files) == written[: written.rfind(b"\n") + 1]


def test_a_long_run_is_read_in_few_requests(journal):
    files, writer = Files(), SegmentWriter(1, journal.fileno())
    lines = [b"%d\n" % n for n in range(1000)]
    for line in lines:
        journal.write(line)
        writer.upload(files)
    assert mirrored(files) == b"".join(lines)
    assert (len(files), files.reads) == (1000, 3 + 14 + 8)  # 1000 is 3E8 in base 16


def test_what_a_replaced_controller_adds_is_ignored(bucket, journal, tmp_path):
    prefix, old = Prefix.parse(bucket.url), SegmentWriter(9, journal.fileno())
    journal.write(b"a\n")
    old.upload(prefix)
    (tmp_path / "new").write_bytes(b"a\nb\n")
    with open(tmp_path / "new", "rb") as new:
        SegmentWriter(10, new.fileno()).upload(prefix)
    journal.write(b"late\nand longer\n")
    old.upload(prefix)
    assert mirrored(prefix) == b"a\nb\n"


@pytest.mark.parametrize("damage", ["missing", "corrupt"])
def test_a_damaged_segment_is_reported(bucket, journal, damage):
    prefix, writer = Prefix.parse(bucket.url), SegmentWriter(1, journal.fileno())
    for line in (b"a\n", b"b\n", b"c\n"):
        journal.write(line)
        writer.upload(prefix)
    middle = bucket.file(bucket.urls()[1])
    middle.delete() if damage == "missing" else middle.upload_from_string(b"b\n")
    with pytest.raises(RunError, match=damage):
        mirrored(prefix)
