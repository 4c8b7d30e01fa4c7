"""Scientific TIFFs and 16-bit colour keep their values, on one scale for all files."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers import data
from specimens import GREY, LABELS, PIXELS, assert_clean, class_folders, load, refusal, settings

BANDS = np.random.default_rng(0).integers(3000, size=(15, 16, 16, 13), dtype=np.uint16)
TEN_BITS = PIXELS.astype(np.uint16) * 4 + 1


def tiff(**options):
    def write(path, pixels):
        planes = pixels.transpose(2, 0, 1) if options.get("planarconfig") == "separate" else pixels
        tifffile.imwrite(path.with_suffix(".tif"), planes.squeeze(), **options)

    return write


def assert_read(folder, expected):
    """Training and prediction both get these values."""
    found = load(folder)
    np.testing.assert_allclose(found.images.pixels, expected, rtol=1e-6)
    predicted = np.concatenate([pixels for _, pixels in data.read_inputs(folder, found.info)])
    assert np.array_equal(predicted, found.images.pixels)


@pytest.mark.parametrize("kind", ["int16", "int32", "uint32", "float32", "float64"])
def test_files_share_one_scale_whatever_their_own_values(tmp_path, kind):
    pixels = GREY.astype(np.int64) * 4
    pixels[::2] += 100_000 if kind == "uint32" else -400
    pixels[1] = pixels[1] > 500
    assert_read(class_folders(tmp_path, pixels.astype(kind), write=tiff()), pixels)


def test_unsigned_files_among_signed_ones_share_their_scale(tmp_path):
    pixels = GREY.astype(np.int16) * 4
    pixels[::2] -= 400
    files = [one if one.min() < 0 else one.astype(np.uint16) for one in pixels]
    assert_read(class_folders(tmp_path, files, write=tiff()), pixels)


def test_pillow_images_of_integers_share_one_scale():
    pixels = GREY.astype(np.int32) * 4
    pixels[::2] -= 400
    items = [(Image.fromarray(pixels[row, ..., 0]), LABELS[row]) for row in range(15)]
    name, pickled = data.adopt(items, DataSettings())
    assert np.array_equal(data.load(settings(name), pickled).images.pixels, pixels)


def test_a_dark_file_is_not_taken_for_one_from_0_to_1(tmp_path):
    pixels = GREY.astype(np.float32) * 0.7
    pixels[3] /= 255
    assert_read(class_folders(tmp_path, pixels, write=tiff()), pixels)


def test_a_file_outside_the_training_range_is_refused(tmp_path):
    info = load(class_folders(tmp_path / "data", GREY / np.float32(255), write=tiff())).info
    tiff()(tmp_path / "new.tif", GREY[0].astype(np.float32))
    with pytest.raises(UsageError, match="training images had values from 0 to 1"):
        list(data.read_inputs(tmp_path / "new.tif", info))


def ppm(path, pixels):
    path.write_bytes(b"P6 16 16 65535\n" + pixels.astype(">u2").tobytes())


def with_alpha(pixels):
    return np.dstack([pixels, np.full((16, 16), 65535, np.uint16)])


COLOUR = {
    "PNG": lambda path, pixels: path.write_bytes(imagecodecs.png_encode(pixels)),
    "RGBA PNG": lambda path, pixels: path.write_bytes(imagecodecs.png_encode(with_alpha(pixels))),
    "JPEG 2000": lambda path, pixels: path.write_bytes(imagecodecs.jpeg2k_encode(pixels)),
    "PPM": ppm,
    "TIFF": tiff(photometric="rgb", compression="lzw"),
    "RGBA TIFF": lambda path, pixels: tiff(photometric="rgb")(path, with_alpha(pixels)),
    "turned TIFF": lambda path, pixels: tiff(photometric="rgb", extratags=[(274, 3, 1, 6)])(
        path, np.rot90(pixels)
    ),
}


@pytest.mark.parametrize("form", COLOUR)
def test_sixteen_bit_colour_keeps_its_low_bits(tmp_path, form):
    assert_read(class_folders(tmp_path, TEN_BITS, write=COLOUR[form]), TEN_BITS / 257)


@pytest.mark.parametrize("count", [2, 4, 13])
@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize("kind", ["uint8", "uint16", "float32"])
def test_every_band_of_a_tiff_is_a_channel(tmp_path, count, layout, kind):
    pixels = BANDS[..., :count].astype(kind)
    write = tiff(photometric="minisblack", planarconfig=layout)
    assert_read(
        class_folders(tmp_path, pixels, write=write), pixels / (257 if kind == "uint16" else 1)
    )


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_bands_that_are_saved_as_pages_are_channels(tmp_path, axes):
    files = [one.transpose(axes) for one in BANDS]
    assert_read(class_folders(tmp_path, files, write=tiff()), BANDS / 257)


def test_ordinary_tiffs_read_as_other_images_do(tmp_path):
    assert_clean(load(class_folders(tmp_path, write=tiff(photometric="rgb"))))


def test_a_stack_of_images_in_one_tiff_is_named(tmp_path):
    class_folders(tmp_path)
    tifffile.imwrite(tmp_path / "cat/stack.tif", TEN_BITS[:5], photometric="rgb")
    assert "stack.tif: it holds a stack of images" in refusal(tmp_path)
