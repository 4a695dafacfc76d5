"""A frame of features finds its nodes as the same table does in a file."""

import numpy as np
import pandas as pd
import pytest

from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings

EDGES = pd.DataFrame({"source": range(30), "target": np.roll(range(30), 1), "time": range(30)})
TABLE = pd.DataFrame({"account": range(30), "age": np.arange(30) % 7 + 20}).sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    "frame",
    [TABLE.reset_index(drop=True), TABLE, TABLE.set_index("account"), TABLE[["age"]], TABLE[["age"]].sort_index()],
    ids=["numbered rows", "shuffled rows", "named index", "unnamed index", "by position"],
)
def test_the_ids_are_in_the_first_column_or_in_the_index(frame):
    dataset = read_dataset(EDGES, DataSettings(), features=frame)
    nodes = np.array(dataset.ids, int)
    assert dataset.features.names == ("age",)
    np.testing.assert_array_equal(dataset.features.take(0, np.arange(30))[:, 0], nodes % 7 + 20)
