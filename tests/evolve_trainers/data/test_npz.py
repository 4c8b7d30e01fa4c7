import numpy as np
import pytest

from specimens import (
    CLASSES,
    GREY,
    LABELS,
    PIXELS,
    assert_clean,
    assert_rows,
    load,
    load_test,
    refusal,
)


@pytest.fixture
def npz(tmp_path):
    def make(**arrays):
        arrays = {"x_train": PIXELS, "y_train": LABELS, "classes": CLASSES} | arrays
        np.savez(tmp_path / "data.npz", **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / "data.npz"

    return make


MESS = {
    "channels first": {"x_train": PIXELS.transpose(0, 3, 1, 2)},
    "0 to 1": {"x_train": PIXELS / 255},
    "0 to 1 in half precision": {"x_train": (PIXELS / 255).astype(np.float16)},
    "0 to 255 as floats": {"x_train": PIXELS.astype(np.float32)},
    "wide integers": {"x_train": PIXELS.astype(np.int64)},
    "bytes in 16 bits": {"x_train": PIXELS.astype(np.uint16)},
    "16 bits": {"x_train": PIXELS.astype(np.uint16) * 257},
    "RGBA": {"x_train": np.concatenate([PIXELS, np.full_like(GREY, 255)], axis=-1)},
    "Fortran order": {"x_train": np.asfortranarray(PIXELS)},
    "text labels": {"y_train": np.array(CLASSES)[LABELS], "classes": None},
    "byte labels": {"y_train": np.char.encode(CLASSES, "utf8")[LABELS], "classes": None},
    "one-hot": {"y_train": np.eye(3)[LABELS]},
    "a column of labels": {"y_train": LABELS[:, None]},
    "float labels": {"y_train": LABELS.astype(float)},
    "labels from 1": {"y_train": LABELS + 1},
    "labels with gaps": {"y_train": LABELS * 7 + 2},
    "other names": {"x_train": None, "y_train": None, "X": PIXELS, "y": LABELS},
    "a test split that is never opened": {"x_test": np.array([None]), "y_test": np.array([None])},
}


@pytest.mark.parametrize("mess", MESS)
def test_mess_reads_as_clean_data(npz, mess):
    clean, messy = load(npz()), load(npz(**MESS[mess]))
    assert_clean(messy)
    assert messy.info == clean.info


def test_grey_images_need_no_channel_axis(npz):
    assert_clean(load(npz(x_train=GREY[..., 0])), GREY)


def test_numbers_name_their_classes_in_order_even_as_text(npz):
    for labels in (LABELS * 9 + 2, (LABELS * 9 + 2).astype(str)):
        assert_clean(load(npz(y_train=labels, classes=None)), classes=("2", "11", "20"))


def test_values_that_bytes_cannot_hold_are_kept(npz):
    fine = np.random.default_rng(0).random(PIXELS.shape)
    for given, values, stored in [
        (fine, "fine", fine * 255),
        (fine * 255, "fine", fine * 255),
        (fine / 10**4, "fine", fine / 10**4 * 255),
        (fine - 0.5, "raw", fine - 0.5),
    ]:
        found = load(npz(x_train=given))
        assert (found.info.values, found.images.pixels.dtype) == (values, np.float32)
        assert np.allclose(found.images.pixels, stored)


def test_statistics_are_those_of_the_training_rows(npz):
    found = load(npz())
    train = PIXELS[found.folds[0].train]
    assert found.info.mean == pytest.approx(train.mean(axis=(0, 1, 2)))
    assert found.info.std == pytest.approx(train.std(axis=(0, 1, 2)))


def test_cropped_arrays_keep_their_resolution(npz):
    wide = np.pad(PIXELS, ((0, 0), (0, 0), (3, 3), (0, 0)))
    assert load(npz(x_train=wide)).info.width == 22
    for options in ({"image_size": 8}, {"max_size": 8}):
        found = load(npz(x_train=wide), resize="crop", **options)
        assert (found.info.height, found.info.width) == (8, 8)
        assert np.array_equal(found.images.pixels, PIXELS)


def test_given_splits(npz):
    path = npz(
        y_train=LABELS + 1,
        x_val=PIXELS[8:10],
        y_val=LABELS[8:10] + 1,
        x_test=PIXELS[3:7] / 255,
        y_test=LABELS[3:7] + 1,
    )
    found = load(path)
    assert_rows(found.images.take(found.folds[0].valid), slice(8, 10))
    assert_rows(load_test(path), slice(3, 7))
    assert load_test(npz()) is None
    assert load_test(npz(x_test=PIXELS, y_test=np.full(15, -1))) is None


def test_the_fingerprint_follows_pixels_and_labels(npz):
    other = PIXELS.copy()
    other[9, 9, 9] += 1
    changes = [{}, {"x_train": other}, {"y_train": LABELS[::-1]}]
    assert len({load(npz(**change)).info.fingerprint for change in changes}) == 3


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y_train": None}, "Name the images x_train"),
        ({"y_train": LABELS[1:]}, "has 15 images but y_train has 14 labels"),
        ({"y_train": LABELS * 0}, "only the class 'cat'"),
        ({"y_train": LABELS / 2}, "Label 5 in"),
        ({"y_train": np.ones((15, 3))}, "not one-hot"),
        ({"y_train": np.arange(15)}, "labels from 0 to 14 but 3 class names"),
        ({"y_train": LABELS.astype(object)}, "holds Python objects"),
        ({"x_train": PIXELS.reshape(15, -1)}, "has shape (15, 768)"),
        ({"x_train": np.zeros((15, 3, 8, 3))}, "could be the channels"),
        ({"x_train": np.where(LABELS[:, None, None, None], np.nan, PIXELS)}, "in image 5"),
        ({"x_val": PIXELS / 255, "y_val": LABELS}, "differ in size or in their range"),
        ({"y_train": LABELS % 2, "x_val": PIXELS, "y_val": LABELS}, "'émeu' for validation but"),
    ],
)
def test_what_is_ambiguous_is_refused(npz, arrays, message):
    assert message in refusal(npz(**arrays))


def test_a_file_cut_short(npz):
    path = npz()
    path.write_bytes(path.read_bytes()[:5000])
    assert "is not a readable .npz file" in refusal(path)
