from datetime import date

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from tests.graphs.readers.reading import events, features, labels, microseconds, read

EDGES = pd.DataFrame({"Source": [0, 1], "Target": [1, 2], "Time": [5, 6]})


def test_a_frame_with_zoned_dates_and_nullable_ids():
    when = pd.to_datetime(["2020-01-01T02:00+02:00"])
    frame = pd.DataFrame({"src": pd.array([2**60 + 1], dtype="Int64"), "dst": [2.0], "date": when})
    assert events(read(frame)) == [(str(2**60 + 1), "2", microseconds("2020-01-01"))]


@pytest.mark.parametrize(("column", "role"), [("Target", "target"), ("Time", "time")])
def test_a_gap_in_a_frame_is_refused(column, role):
    with pytest.raises(InputError, match=f"the edge frame, row 1: the {role} is missing"):
        read(EDGES.assign(**{column: [1, None]}))


@pytest.mark.parametrize(
    "given",
    [
        {0: 4, "2": 5, 1: None},
        pd.Series([5, 4], index=[2, 0]),
        pd.DataFrame({"label": [5, 4], "node": [2, 0]}),
        pd.DataFrame({"label": [5, 4], "age": [1, 1]}, index=[2, 0]),
        pd.DataFrame({"label": [4, None, 5], "age": [1, 1, 1]}),
        np.array([4, -1, 5]),
        [4, np.nan, 5],
    ],
)
def test_labels_in_memory(given):
    assert labels(read_dataset(EDGES, DataSettings(), labels=given)) == {"0": "4", "2": "5"}


@pytest.mark.parametrize(
    "given",
    [
        {1: [3, 4], 0: np.array([1, 2])},
        pd.DataFrame([[3, 4], [1, 2]], index=[1, 0]),
        pd.DataFrame({"p": [3, 1], "id": [1, 0], "q": [4, 2]}),
        np.array([[1, 2], [3, 4]]),
        sparse.csr_matrix([[1, 2], [3, 4]]),
    ],
)
def test_features_in_memory(given):
    assert features(read_dataset(EDGES, DataSettings(), features=given)) == {"0": [1, 2], "1": [3, 4]}


def test_networkx():
    graph = nx.MultiDiGraph()
    graph.add_edge("b", 7, date=date(2020, 1, 1), weight=3)
    graph.add_edge("b", 7, date=date(2020, 1, 2))
    graph.add_node("b", label=1, x=[1.0, 2.0])
    graph.add_node("alone")
    dataset = read(graph)
    assert events(dataset) == [("b", "7", microseconds(day)) for day in ("2020-01-01", "2020-01-02")]
    assert (labels(dataset), features(dataset)) == ({"b": "1"}, {"b": [1, 2]})
    assert "alone" in dataset.ids
    graph.add_edge(7, "b")
    with pytest.raises(InputError, match=r"edge \(7, 'b'\): the time is missing"):
        read(graph)


def test_networkx_without_attributes_and_with_a_chosen_label():
    assert events(read(nx.path_graph(2), directed=True)) == [("0", "1", 0), ("1", "0", 0)]
    assert read(nx.karate_club_graph(), label_columns="node,club").classes == ("Mr. Hi", "Officer")
    with pytest.raises(InputError, match="both written '1'"):
        read(nx.Graph([(1, "1")]))


def test_a_sparse_matrix():
    dataset = read(sparse.csr_matrix(([2, 0], ([0, 1], [2, 0])), shape=(4, 4)))
    assert (events(dataset), len(dataset.ids), dataset.time_kind) == ([("0", "2", 0)], 4, "none")
    with pytest.raises(InputError, match="must be square"):
        read(sparse.eye(2, 3))


def test_a_benchmark_archive(tmp_path):
    arrays = {"labels": [1, 0, 1], "train_idx": [2], "val_idx": [0], "test_idx": [1]}
    for name, matrix in {"adj": sparse.eye(3, k=2).tocsr(), "attr": sparse.eye(3, 2).tocsr()}.items():
        arrays |= {f"{name}_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "g.npz", **arrays, metadata=np.array({}, dtype=object))
    dataset = read(tmp_path / "g.npz")
    assert (events(dataset), labels(dataset)) == ([("0", "2", 0)], {"0": "1", "1": "0", "2": "1"})
    assert features(dataset) == {"0": [1, 0], "1": [0, 1], "2": [0, 0]}
    assert [part.tolist() for part in dataset.split] == [[2], [0], [1]]
    np.savez(tmp_path / "g.npz", **arrays | {"labels": np.array([1, 0, 1], dtype=object)})
    with pytest.raises(InputError, match="holds Python objects"):
        read(tmp_path / "g.npz")


def test_pytorch_geometric():
    geometric = pytest.importorskip("torch_geometric.data")
    from torch import eye, tensor

    masks = dict(zip(("train_mask", "val_mask", "test_mask"), eye(3).bool(), strict=True))
    x = eye(3, 1, requires_grad=True)
    data = geometric.Data(x, tensor([[0, 2], [1, 0]]), y=tensor([1, -1, 0]), time=tensor([7, 8]), **masks)
    dataset = read(data)
    assert events(dataset) == [("0", "1", 7), ("2", "0", 8)]
    assert (labels(dataset), features(dataset)["0"]) == ({"0": "1", "2": "0"}, [1])
    assert [part.tolist() for part in dataset.split] == [[0], [1], [2]]

    stream = geometric.TemporalData(tensor([5, 9]), tensor([9, 100]), tensor([1, 2]), y=tensor([0, 1]))
    assert (events(read(stream)), labels(read(stream))) == ([("5", "9", 1), ("9", "100", 2)], {})


def test_an_unknown_object():
    with pytest.raises(InputError, match="cannot read a graph from int"):
        read(3)
