import numpy as np
import pytest

from spikeloom.graphs.splits import stratified_split


def test_forty_percent_means_35_5_60_of_each_class():
    labels = np.repeat([0, 1, -1], [800, 200, 50])
    split = stratified_split(labels, 0.4, 0.05, seed=0)
    assert [np.bincount(labels[part]).tolist() for part in split] == [[280, 70], [40, 10], [480, 120]]
    assert set(split.test) != set(stratified_split(labels, 0.4, 0.05, seed=1).test)


@pytest.mark.parametrize("seed", range(40))
def test_any_small_labelling_is_divided_whole(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(-1, 4), [2, random.integers(3, 40), *random.integers(1, 6, 3)])
    split = stratified_split(labels, random.uniform(0.06, 0.99), 0.05, seed)
    assert sorted(np.concatenate(split)) == np.flatnonzero(labels >= 0).tolist()
    assert all(map(len, split))
