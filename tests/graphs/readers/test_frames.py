from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from tests.graphs.readers.reading import events, features, labels, microseconds, read

EDGES = {"src": [0, 1], "dst": [1, 2], "time": [5, 6]}
each_library = pytest.mark.parametrize(
    "frame", [pl.DataFrame, pa.table, pa.record_batch, lambda columns: pa.table(columns).to_reader()]
)


@each_library
def test_every_input_may_be_a_frame(frame):
    dataset = read_dataset(
        frame(EDGES),
        DataSettings(),
        labels=frame({"node": [2, 1, 0], "label": ["a", "b", "a"]}),
        features=frame({"p": [0.5, 1.5], "node": [2, 0]}),
        split=frame({"node": [2, 1, 0], "split": ["train", "val", "test"]}),
    )
    assert events(dataset) == [("0", "1", 5), ("1", "2", 6)]
    assert (labels(dataset), features(dataset)) == ({"0": "a", "1": "b", "2": "a"}, {"0": [1.5], "2": [0.5]})
    assert [part.tolist() for part in dataset.split] == [[2], [1], [0]]


@each_library
def test_large_ids_survive_gaps(frame):
    given = frame({"node": [2**60 + 1, 2**60 + 2], "label": [2**60 + 1, None]})
    assert labels(read_dataset(frame(EDGES), DataSettings(), labels=given)) == {str(2**60 + 1): str(2**60 + 1)}


def test_polars_types():
    frame = pl.DataFrame({"src": ["007"], "dst": ["b"], "date": [date(2020, 3, 4)]}).cast({"dst": pl.Categorical})
    zoned = frame.with_columns(pl.col("date").cast(pl.Datetime).dt.replace_time_zone("Etc/GMT+2"))
    assert events(read(frame)) == [("007", "b", microseconds("2020-03-04"))]
    assert events(read(zoned)) == [("007", "b", microseconds("2020-03-04T02"))]
    with pytest.raises(InputError, match="there are no edges"):
        read(frame.clear())
    with pytest.raises(InputError, match=r"the edge frame: .*\.collect\(\)"):
        read(frame.lazy())
    with pytest.raises(InputError, match="cast it to text or numbers"):
        read(frame.with_columns(src=pl.lit(1, pl.Int128)))


@pytest.mark.parametrize(
    "given",
    [
        pl.Series([4, -1, 5]),
        pl.Series([4, None, 5]),
        pa.chunked_array([[4], [None, 5]]),
        pa.table(pd.DataFrame({"label": [5, 4, None]}, index=[2, 0, 1])),
    ],
)
def test_one_column_of_labels(given):
    assert labels(read_dataset(pl.DataFrame(EDGES), DataSettings(), labels=given)) == {"0": "4", "2": "5"}
