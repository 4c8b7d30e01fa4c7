import pickle

from evolve.core.memo import BoundedCache


def test_a_bounded_cache_keeps_its_newest_entry_and_its_limit_even_after_pickling():
    cache = BoundedCache(3)
    for number in range(10):
        cache[number] = -number
        cache = pickle.loads(pickle.dumps(cache))
        assert cache[number] == -number
        assert len(cache) == number % 3 + 1
