"""Data sets given from Python."""

import shutil
import threading

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

import evolve
from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers import data
from specimens import (
    CLASSES,
    LABELS,
    PIXELS,
    assert_clean,
    assert_rows,
    picture,
    png,
    refusal,
    settings,
)

PLANES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2)


class Pets(Dataset):
    classes = CLASSES

    def __init__(self, item=lambda row: (picture(PIXELS[row]), LABELS[row]), held=None):
        self.item, self.held = item, held

    def __len__(self):
        return 15

    def __getitem__(self, row):
        return self.item(row)


class Stream(IterableDataset):
    classes = CLASSES

    def __iter__(self):
        return zip(PIXELS, LABELS, strict=True)


def adopted(dataset, **options):
    name, pickled = data.adopt(dataset, DataSettings())
    return data.load(settings(name, **options), pickled)


KINDS = {
    "Pillow images": Pets(),
    "tensors from 0 to 1": Pets(lambda row: (PLANES[row] / 255, torch.tensor(LABELS[row]))),
    "arrays and one-hot": Pets(lambda row: (PIXELS[row], np.eye(3)[LABELS[row]], "more")),
    "mappings": Pets(lambda row: {"img": png(PIXELS[row]), "fine_label": LABELS[row], "id": row}),
    "a list with text labels": [(PIXELS[row], CLASSES[LABELS[row]]) for row in range(15)],
    "a subset": Subset(Pets(), range(15)),
    "an iterable": Stream(),
    "one that cannot be pickled": Pets(held=threading.Lock()),
}


@pytest.mark.parametrize("cache_gb", [1, 0])
@pytest.mark.parametrize("kind", KINDS)
def test_any_data_set_reads_as_clean_data(kind, cache_gb):
    assert_clean(adopted(KINDS[kind], cache_gb=cache_gb))


def test_standardised_tensors_keep_their_values():
    found = adopted(TensorDataset(PLANES / 64 - 2, torch.from_numpy(LABELS)))
    assert found.info.values == "raw"
    assert np.array_equal(found.images.pixels, PIXELS / 64 - 2)


def test_splits_and_a_limit():
    found = adopted({"train": Pets(), "validation": Subset(Pets(), [2, 9]), "test": None}, limit=6)
    assert found.info.train_size == 6
    assert_rows(found.images.take(found.folds[0].valid), [2, 9])


def test_this_machine_needs_only_the_name_and_another_the_object(cache):
    name, pickled = data.adopt(Pets(), DataSettings())
    info = data.describe(settings(name), pickled)
    assert_clean(data.load(settings(name)))
    assert data.load_test(settings(name), info) is None
    shutil.rmtree(cache)
    assert "Give it again" in refusal(name)
    assert data.describe(settings(name), pickled) == info


def test_random_transforms_give_one_fixed_draw_and_a_warning(caplog, cache):
    noisy = Pets(lambda row: (torch.rand(3, 8, 8) * np.random.rand(), LABELS[row]))
    state = torch.get_rng_state()
    first = np.array(adopted(noisy).images.pixels)
    assert "transforms its images at random" in caplog.text
    assert torch.equal(state, torch.get_rng_state())
    shutil.rmtree(cache)
    torch.rand(1)
    assert np.array_equal(adopted(noisy).images.pixels, first)


def test_randomness_that_no_seed_reaches_is_the_same_on_every_machine(cache):
    noisy = Pets(lambda row: (np.random.default_rng().random((8, 8)), LABELS[row]))
    name, pickled = data.adopt(noisy, DataSettings())
    info = data.describe(settings(name), pickled)
    shutil.rmtree(cache)
    assert data.describe(settings(name), pickled) == info


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Pets(lambda row: (PIXELS[row], 1 // (row - 4))), "item 4 of the Pets: integer division"),
        (Pets(lambda row: PIXELS[row]), r"not an \(image, label\) pair"),
        (Pets(lambda row: (np.zeros(64), 0)), r"has shape \(1, 64\)"),
        (DataLoader(Pets()), "such as the loader's .dataset"),
        ({"all": Pets()}, "Call one train"),
        ([], "is empty"),
        (5, "dataset cannot be of type int"),
    ],
)
def test_what_is_not_images_and_labels_is_refused(dataset, message):
    with pytest.raises(UsageError, match=message):
        adopted(dataset)


@pytest.mark.slow
def test_a_search_streams_it_to_a_worker_and_resumes_only_on_the_same_data(tmp_path):
    def search(dataset, trials):
        small = {"epochs": 1, "layers": 1, "init_channels": 2, "data.cache_gb": 0}
        where = {"workers": 1, "stream": "cpu", "out": tmp_path / "run", "resume": True}
        return evolve.search(small, dataset=dataset, trials=trials, strategy="random", **where)

    def pets(pixels):
        rows = list(zip(pixels, LABELS, strict=True))
        return Subset(rows, range(15))

    assert [trial.state for trial in search(pets(PIXELS), 1).trials] == ["complete"]
    assert len(search(pets(PIXELS.copy()), 1).trials) == 1
    with pytest.raises(UsageError, match="is not what the run"):
        search(pets(PIXELS[::-1]), 2)
