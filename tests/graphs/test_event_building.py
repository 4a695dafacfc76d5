import re

import numpy as np
import pandas as pd
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.events.building import build_log
from spikeloom.graphs.settings import ReadingSettings
from tests.graphs.readers.reading import read


def split(sizes, train_ratio=0.85, validation_ratio=0.15):
    times = np.repeat(np.arange(len(sizes)), sizes)
    dataset = read(pd.DataFrame({"source": "a", "target": "b", "time": times}))
    return build_log(dataset, ReadingSettings(), train_ratio, validation_ratio)


@pytest.mark.parametrize(
    ("sizes", "verb"),
    [
        ([90, 5, 5], "raise"),
        ([5, 5, 90], "lower"),
        ([5, 50, 45], "lower"),
        ([9_998, 1, 1], "raise"),
        ([1, 1, 999], "lower"),
    ],
)
def test_the_advice_on_a_split_with_an_empty_period_works(sizes, verb):
    with pytest.raises(InputError, match=verb) as refusal:
        split(sizes)
    ratios = map(float, re.findall(r"-ratio (\S+)", str(refusal.value)))
    assert [part.stop - part.start for part in split(sizes, *ratios).periods.values()] == sizes


@pytest.mark.parametrize("sizes", [[1], [50, 50]])
def test_no_ratio_is_advised_where_none_works(sizes):
    with pytest.raises(InputError, match=r"give finer times, as it needs at least 3$"):
        split(sizes)
