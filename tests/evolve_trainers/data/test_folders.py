import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from evolve.errors import UsageError
from evolve_trainers.data import read_inputs
from evolve_trainers.data.arrays import resized
from specimens import (
    CLASSES,
    GREY,
    PIXELS,
    assert_clean,
    assert_rows,
    class_folders,
    load,
    load_test,
    picture,
    png,
    refusal,
    save,
)

# Smooth, so that resizing and JPEG keep them.
SMOOTH = np.stack(
    [np.asarray(picture(one[:2, :2]).resize((16, 16), Image.BILINEAR)) for one in PIXELS]
)


def row_of(path):
    return int(path.stem)


def in_turn(*writers):
    return lambda path, pixels: writers[row_of(path) % len(writers)](path, pixels)


def saved_as(suffix, mode=None, **options):
    return lambda path, pixels: (
        picture(pixels).convert(mode).save(path.with_suffix(suffix), **options)
    )


def turned(suffix, **options):
    def write(path, pixels):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 1 + row_of(path) % 8
        stored = picture(pixels)
        for _ in range(3):  # four of any turn or mirroring make none
            stored.info["exif"] = exif.tobytes()
            stored = ImageOps.exif_transpose(stored.copy())
        stored.save(path.with_suffix(suffix), exif=exif, **options)

    return write


def deep(suffix):
    return lambda path, pixels: saved_as(suffix)(path, pixels.astype(np.uint16) * 257)


def padded(rows, columns):
    return lambda path, pixels: save(path, np.pad(pixels, ((rows,) * 2, (columns,) * 2, (0, 0))))


COLOUR_MESS = {
    "clean": save,
    "formats": in_turn(*map(saved_as, (".bmp", ".tif", ".ppm")), saved_as(".webp", lossless=True)),
    "upper case": in_turn(saved_as(".PNG"), saved_as(".Bmp")),
    "wrong suffix": saved_as(".jpg", format="PNG"),
    "RGBA": in_turn(save, saved_as(".png", "RGBA")),
    "CMYK": in_turn(save, saved_as(".tiff", "CMYK")),
    "EXIF in PNG": turned(".png"),
    "EXIF in TIFF": turned(".tif"),
    "no suffix": in_turn(save, lambda path, pixels: save(path.with_suffix(""), pixels)),
    "text after the suffix": lambda path, pixels: save(Path(f"{path}?w=640"), pixels),
    "non-ASCII names": lambda path, pixels: save(path.with_stem(f"{path.stem} 猫 é"), pixels),
}
GREY_MESS = {
    "clean": save,
    "as colour": in_turn(save, *(saved_as(".png", mode) for mode in ("RGB", "LA", "P"))),
    "some 16-bit": in_turn(save, deep(".png")),
    "all 16-bit": in_turn(deep(".png"), deep(".tif"), deep(".pgm")),
    "0 to 1": in_turn(save, lambda path, grey: saved_as(".tif")(path, grey / np.float32(255))),
}


@pytest.mark.parametrize("mess", COLOUR_MESS)
def test_colour_mess_reads_as_clean_data(tmp_path, mess):
    assert_clean(load(class_folders(tmp_path, write=COLOUR_MESS[mess])))


@pytest.mark.parametrize("mess", GREY_MESS)
def test_grey_mess_reads_as_clean_data(tmp_path, mess):
    assert_clean(load(class_folders(tmp_path, GREY, write=GREY_MESS[mess])), GREY)


@pytest.mark.parametrize(
    "write", [turned(".jpg", quality=100, subsampling=0), saved_as(".JPEG", "CMYK", quality=100)]
)
def test_jpegs_read_as_clean_data(tmp_path, write):
    assert_clean(load(class_folders(tmp_path, SMOOTH, write=write)), SMOOTH, within=4)


def test_mixed_sizes_read_as_clean_data(tmp_path):
    def enlarged(path, pixels):
        picture(pixels).resize((300, 300)).save(path.with_suffix(".jpg"), quality=95)

    found = load(class_folders(tmp_path, SMOOTH, write=in_turn(save, save, enlarged)))
    assert_clean(found, SMOOTH, within=10)


def test_grey_among_colour_and_transparency(tmp_path):
    expected = PIXELS.copy()
    expected[0], expected[1, :8] = GREY[0], 255
    class_folders(tmp_path)
    save(tmp_path / "cat/00.png", GREY[0])
    alpha = np.repeat(np.uint8([0, 255]), 128).reshape(16, 16, 1)
    save(tmp_path / "cat/01.png", np.dstack([PIXELS[1], alpha]))
    assert_clean(load(tmp_path), expected)


def test_twelve_bits_in_sixteen_keep_their_detail(tmp_path):
    levels = GREY.astype(np.uint16) * 16 + 1
    found = load(class_folders(tmp_path, levels))
    assert found.info.values == "fine"
    assert np.allclose(found.images.pixels, levels / 257)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (16, 24)),
        ({"max_size": 20}, (19, 19)),
        ({"max_size": 20, "resize": "crop"}, (16, 16)),
        ({"max_size": 8}, (8, 8)),
        ({"image_size": 32}, (32, 32)),
    ],
)
def test_the_size(tmp_path, options, size):
    found = load(class_folders(tmp_path, write=padded(0, 4)), **options)
    assert found.images.pixels.shape[1:3] == (found.info.height, found.info.width) == size


def test_cropping_keeps_the_centre_of_images_of_other_proportions(tmp_path):
    class_folders(tmp_path, write=in_turn(save, padded(0, 5), padded(40, 0)))
    assert_clean(load(tmp_path, resize="crop", duplicates="identical"))


@pytest.mark.parametrize("kind", ["files", "array"])
def test_the_ends_of_a_long_image_are_kept(tmp_path, kind):
    pixels = np.tile(GREY // 2, (1, 2, 16, 1))
    pixels[:, :, :16], pixels[:, :, -16:] = 255, 200
    np.savez(tmp_path / "a.npz", x=pixels, y=np.arange(15) // 5)
    path = class_folders(tmp_path / "a", pixels) if kind == "files" else tmp_path / "a.npz"
    found = load(path)
    trained = resized(found.images.pixels, found.info)
    assert trained.shape == (15, 64, 64, 1)
    assert (trained[:, :, 0] == 255).all() and (trained[:, :, -1] == 200).all()
    assert np.array_equal(next(read_inputs(path, found.info))[1], trained)


def test_a_class_without_suffixes_is_used_and_one_without_images_is_named(tmp_path, caplog):
    class_folders(tmp_path)
    for file in list((tmp_path / "dog").iterdir()):
        file.rename(file.with_suffix(""))
    (tmp_path / "cat/00.png:Zone.Identifier").write_text("[ZoneTransfer]")
    (tmp_path / "cat/notes").write_text("BMW and P1 are no images")
    (tmp_path / "fox").mkdir()
    (tmp_path / "fox/1.exr").write_bytes(b"v/1\x01")
    assert_clean(load(tmp_path))
    assert f"Leaving out {tmp_path / 'fox'}, whose files are in no image format" in caplog.text


@pytest.mark.parametrize(
    ("classes", "refused"),
    [
        (["dent", "chip", "dent chip"], True),
        (["red wine", "cheese", "cheese, red wine"], True),
        (["dent|chip", "dent|stain"], True),
        (["['dent']", "['dent', 'chip']"], True),
        (
            [
                "clear forest",
                "clear forest road",
                "hazy forest",
                "hazy forest road",
                "road forest clear river",
                "river clear forest",
            ],
            True,
        ),
        (["very bad", "bad", "neutral", "good", "very good"], False),
        (["tench, Tinca tinca", "great white shark", "tiger shark", "tiger", "hot dog"], False),
    ],
)
def test_labels_that_list_several_tags_are_refused(tmp_path, classes, refused):
    path = tmp_path / "a.npz"
    np.savez(path, x=PIXELS, y=np.resize(classes, 15))
    assert not refused or "data.combined_labels=true" in refusal(path)
    assert load(path, combined_labels=refused).info.classes == tuple(sorted(classes))


def test_litter_is_passed_over(tmp_path):
    root = class_folders(tmp_path / "pets" / "pets")
    for name in (".DS_Store", "cat/.DS_Store", "cat/._00.png", "cat/Thumbs.db", "README.txt"):
        (root / name).write_bytes(b"litter")
    for name in (
        "__MACOSX",
        "pets/__MACOSX",
        "pets/.ipynb_checkpoints",
        "pets/dog/.ipynb_checkpoints",
    ):
        save(tmp_path / "pets" / name / "cat" / "00.png", PIXELS[0])
    (root / "empty").mkdir()
    (tmp_path / "pets" / "notes").mkdir()
    (root / "cat" / "loop").symlink_to(root)
    (root / "émeu").rename(root / unicodedata.normalize("NFD", "émeu"))
    assert_clean(load(tmp_path / "pets"))


def test_links_and_folders_inside_classes(tmp_path):
    root = class_folders(tmp_path / "pets")
    (root / "dog").rename(tmp_path / "elsewhere")
    (root / "dog").mkdir()
    (root / "dog" / "images").symlink_to(tmp_path / "elsewhere")
    assert_clean(load(root))


@pytest.mark.parametrize("classes", [("2", "10", "11"), ("tractor", "train", "truck")])
def test_class_names_that_could_mislead(tmp_path, classes):
    assert_clean(load(class_folders(tmp_path, classes=classes)), classes=classes)


def test_images_outside_class_folders_are_mentioned(tmp_path, caplog):
    save(class_folders(tmp_path) / "preview.png", PIXELS[0])
    assert_clean(load(tmp_path))
    assert "in no class folder: 1" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("s_train/s_train", "valid", "s_test"),
    ],
)
def test_splits(tmp_path, names):
    parts = [[0, 1, 2, 5, 6, 7, 10, 11], [3, 8, 12], [13, 14]]
    for name, rows in zip(names, parts, strict=True):
        class_folders(tmp_path / name, rows=rows)
    found = load(tmp_path)
    assert_rows(found.images.take(found.folds[0].train), parts[0])
    assert_rows(found.images.take(found.folds[0].valid), parts[1])
    assert_rows(load_test(tmp_path), parts[2])
    assert sum(len(fold.valid) for fold in load(tmp_path, folds=2).folds) == 11


def test_a_search_does_not_open_the_test_split(tmp_path):
    class_folders(tmp_path / "train")
    fingerprint = load(tmp_path).info.fingerprint
    save(tmp_path / "test/cat/1.png", PIXELS[0]).write_bytes(b"damaged")
    assert load(tmp_path).info.fingerprint == fingerprint
    with pytest.raises(UsageError, match=r"test/cat/1\.png"):
        load_test(tmp_path)


@pytest.mark.parametrize("image", [None, "test/1.png", "test/test/1.png", "test/unknown/1.png"])
def test_no_labelled_test_split(tmp_path, image):
    class_folders(tmp_path / "train")
    if image:
        save(tmp_path / image, PIXELS[0])
    assert_clean(load(tmp_path))
    assert load_test(tmp_path) is None


def test_a_test_class_that_training_lacks(tmp_path):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "test", classes=("cat", "dogs", "émeu"))
    with pytest.raises(UsageError, match="has the class 'dogs'"):
        load_test(tmp_path)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ("1.png 2.png", "has no class folders"),
        ("train/1.png test/2.png", "train has no class folders"),
        ("cat/1.png cat/2.png", "has no class folders"),
        ("cat/1.png dog/1.png test/1.png", "test may be a class or a split"),
        ("cat/train/1.png cat/test/1.png dog/train/1.png", "a split inside the class 'cat'"),
        ("train/a/1.png train/b/1.png val/a/1.png valid/a/1.png", "look like the valid split"),
        ("train/a/1.png train/b/1.png val/images/1.png", "'images' for validation but not"),
        ("train/cat/1.png train/dog/1.png val/Cat/1.png", "are nearly the same"),
    ],
)
def test_ambiguous_layouts_are_refused(tmp_path, images, message):
    for name in images.split():
        save(tmp_path / name, PIXELS[0])
    assert message in refusal(tmp_path)


def test_unreadable_images_are_all_named_and_may_be_left_out(tmp_path, caplog):
    class_folders(tmp_path)
    bad = {"cat/empty.jpg": b"", "dog/cut.png": png(PIXELS[0])[:400], "dog/photo.HEIC": b"heic"}
    for name, content in bad.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "cat/link.png").symlink_to(tmp_path / "gone")
    for options in ({}, {"cache_gb": 0}):
        message = refusal(tmp_path, **options)
        assert message.startswith("4 images cannot be read")
        assert all(str(tmp_path / name) in message for name in [*bad, "cat/link.png"])
    assert_clean(load(tmp_path, skip_unreadable=True))
    assert "dog/cut.png" in caplog.text


def test_the_fingerprint_survives_a_move_but_no_change(tmp_path):
    root = class_folders(tmp_path / "first")
    fingerprints = [load(root).info.fingerprint]
    root = shutil.move(root, tmp_path / "second")
    assert load(root).info.fingerprint == fingerprints[0]
    save(root / "cat/00.png", PIXELS[1])
    assert np.array_equal(load(root).images.pixels[0], PIXELS[1])
    fingerprints.append(load(root).info.fingerprint)
    (root / "cat/04.png").rename(root / "dog/04.png")
    assert len({*fingerprints, load(root).info.fingerprint}) == 3
    assert load(root).info.classes == CLASSES
