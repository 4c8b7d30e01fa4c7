import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evolve.errors import UsageError
from evolve.settings.data import DataSettings
from evolve_trainers.data.folds import limited, make_folds
from evolve_trainers.data.images import Source

class_sizes = st.lists(st.integers(3, 60), min_size=2, max_size=6)


def source(labels, **columns):
    return Source("toy", np.empty(0), np.asarray(labels), (), **columns)


def labelled(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


def folds(labels, count=1, share=0.2, **columns):
    options = DataSettings(folds=count, valid_share=share)
    made = make_folds(source(labels, **columns), np.arange(len(labels)), options)
    assert len(made) == count
    for fold in made:
        assert sorted([*fold.train, *fold.valid]) == list(range(len(labels)))
    return made


@given(class_sizes, st.floats(0.01, 0.99))
def test_the_cut_takes_its_share_of_every_class(sizes, share):
    labels = labelled(sizes)
    (fold,) = folds(labels, share=share)
    assert np.abs(np.bincount(labels[fold.valid]) - share * np.array(sizes)).max() <= 1
    assert set(labels[fold.train]) == set(labels[fold.valid]) == set(labels)


@given(class_sizes, st.integers(2, 6))
def test_k_folds_validate_each_row_once_and_are_stratified(sizes, count):
    labels = labelled(sizes)
    made = folds(labels, count)
    assert sorted(np.concatenate([fold.valid for fold in made])) == list(range(len(labels)))
    held = np.array([np.bincount(labels[fold.valid], minlength=len(sizes)) for fold in made])
    assert np.ptp(held, axis=0).max() <= 1
    assert np.ptp(held.sum(axis=1)) <= 1


@given(st.integers(0, 1000), st.sampled_from([1, 2, 5]), st.booleans())
def test_groups_stay_whole_and_classes_in_proportion(seed, count, pure):
    rng = np.random.default_rng(seed)
    groups = rng.integers(120, size=600)
    labels = (groups if pure else rng.integers(12, size=600)) % 4 % 3
    for fold in folds(labels, count, groups=groups):
        assert not set(groups[fold.train]) & set(groups[fold.valid])
        shares = np.bincount(labels[fold.valid]) / np.bincount(labels)
        assert shares == pytest.approx([0.2 if count == 1 else 1 / count] * 3, abs=0.05)


def test_few_groups():
    labels, groups = np.arange(12) % 2, np.repeat([0, 1], [7, 5])
    assert folds(labels, groups=groups)[0].valid.tolist() == [7, 8, 9, 10, 11]
    with pytest.raises(UsageError, match="Bring more groups"):
        folds(labels, 3, groups=groups)


def test_given_folds_are_kept():
    labels, numbers = np.arange(8) % 2, np.array([-1, -1, 0, 0, 1, 1, 2, 2])
    assert [fold.valid.tolist() for fold in folds(labels, 2, folds=numbers)] == [[2, 3], [4, 5]]
    with pytest.raises(UsageError, match="has 3 folds"):
        folds(labels, 4, folds=numbers)


@given(class_sizes, st.integers(4, 100))
def test_a_limit_keeps_the_classes_in_proportion(sizes, limit):
    labels = labelled(sizes)
    rows = limited(source(labels), limit)
    assert len(set(rows)) == len(rows) == min(limit, len(labels))
    due = np.array(sizes) * len(rows) / len(labels)
    assert np.abs(np.bincount(labels[rows], minlength=len(sizes)) - due).max() < 2


def test_one_image_of_each_class_leaves_nothing_to_validate():
    with pytest.raises(UsageError, match="4 examples for training and 0 for validation"):
        folds(np.arange(4))


@given(class_sizes, st.integers(0, 400), st.booleans())
def test_few_examples_are_scored_on_more_shares_and_none_twice(sizes, wanted, grouped):
    labels = labelled(sizes)
    rows = np.arange(len(labels))
    given = source(labels, groups=rows // 2 if grouped else None)
    made = make_folds(given, rows, DataSettings(min_valid=wanted))
    scored = np.concatenate([fold.valid for fold in made])
    assert len(set(scored)) == len(scored) >= 0.5 * min(wanted, len(labels))
    assert grouped or len({len(fold.valid) for fold in made}) == 1
    assert len(made) <= max(np.ceil(wanted / (0.2 * len(labels))), 1)
    assert all(len(fold.train) + len(fold.valid) == len(labels) for fold in made)


def test_a_validation_split_that_the_data_brings_is_never_added_to():
    given = source(np.arange(20) % 2, valid=np.arange(20) < 4)
    (fold,) = make_folds(given, np.arange(20), DataSettings(min_valid=300))
    assert fold.valid.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("classes", "each", "validated"), [(10, 500, 1000), (10, 5000, 5000), (1000, 100, 10_000)]
)
def test_an_automatic_share_validates_on_enough_examples_and_no_more(classes, each, validated):
    (fold,) = folds(labelled([each] * classes), share="auto")
    assert len(fold.valid) == validated
