"""What `--out` is called agrees with what is written there."""

import pytest

from commands import refused


@pytest.mark.parametrize(
    "out",
    ["net.py", "net.PT", "net.safetensors", "m.onnx --format safetensors", "m.pt --format onnx"],
)
def test_a_suffix_that_is_not_the_formats_is_refused(here, out):
    assert "for a folder that evolve.load_model reads" in refused(
        "export", "r", "--out", *out.split()
    )
    assert not list(here.iterdir())


@pytest.mark.parametrize("out", ["model", "model.v2", "lr0.05", "m.ONNX", "."])
def test_other_names_are_accepted(here, out):
    assert "There is no run in r" in refused("export", "r", "--out", out)


def test_predictions_are_not_named_as_another_format(here):
    assert "predictions are CSV" in refused("predict", "m", "photos", "--out", "p.xlsx")
