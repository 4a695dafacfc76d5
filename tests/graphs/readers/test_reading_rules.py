"""A run of format version 1 has a checksum of its data, so its files must give what they gave then."""

import json
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.reading_rules import ReadingRules
from spikeloom.graphs.settings import DataSettings
from spikeloom.migrations.reading import reading_rules
from tests.graphs.readers.reading import events, features, labels, read, save

EDGES = pd.DataFrame({"source": range(11), "target": range(1, 12)})
CLASSES = np.arange(12) % 2
UNIX_TIMES = 1_700_000_000 + np.arange(12)[:, None]


def read_as_stored(data, labels=None, features=None, **options):
    earlier = Schema(reading=reading_rules(1))
    return read_dataset(data, DataSettings(**options), labels=labels, features=features, earlier=earlier)


@pytest.mark.parametrize("version", [1, 5])
def test_rules_survive_being_stored(version):
    rules = reading_rules(version)
    assert ReadingRules.from_json(json.loads(json.dumps(rules.to_json()))) == rules


def test_a_dataset_keeps_the_rules_that_it_was_read_by():
    assert read_as_stored(EDGES).schema.reading == reading_rules(1) != ReadingRules()


@pytest.mark.parametrize("mark", ["-1", "none", "unknown"])
def test_later_marks_for_no_label_stay_classes(mark):
    assert labels(read_as_stored(EDGES, {0: "a", 1: "b", 2: mark, 3: "?"})) == {"0": "a", "1": "b", "2": mark}


def test_a_split_column_is_passed_over_and_masks_and_copies_stay_features():
    nodes = pd.DataFrame({"node": range(12), "y": CLASSES, "train_mask": 1 - CLASSES, "split": ["train", "test"] * 6})
    dataset = read_as_stored(EDGES, nodes, nodes)
    assert (dataset.split, dataset.features.names) == (None, ("y", "train_mask"))


@pytest.mark.parametrize(
    ("names", "form", "is_used"),
    [
        ("train_mask val_mask test_mask", np.array, True),
        ("train_mask test_mask", np.array, False),
        ("train_mask val_mask test_mask", lambda mask: np.stack([mask, mask], 1), False),
        ("train_idx val_idx test_idx", np.flatnonzero, False),
    ],
)
def test_only_three_plain_masks_are_a_split(names, form, is_used):
    parts = {name: form(np.arange(12) % 3 == part) for part, name in enumerate(names.split())}
    data = SimpleNamespace(edge_index=EDGES.to_numpy().T, num_nodes=12, y=CLASSES, **parts)
    assert (read_as_stored(data).split is not None) == is_used


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_matrix])
def test_large_features_keep_their_rounding(form):
    assert features(read_as_stored(EDGES, features=form(UNIX_TIMES)))["11"] == [1_700_000_000]


def test_a_later_run_is_not_taken_for_version_1():
    given = pd.DataFrame(UNIX_TIMES, columns=["joined"])
    earlier = read_dataset(nx.path_graph(12), DataSettings(), features=given).schema
    later = read_dataset(nx.path_graph(12), DataSettings(), features=given, earlier=earlier)
    assert features(later)["11"] == [1_700_000_011]


def test_the_edge_file_as_the_label_file_labels_its_sources(tmp_path):
    path = save(tmp_path, "source,target,time,label\na,b,1,x\nb,c,2,y\n")
    assert labels(read_as_stored(path, path)) == labels(read(path, labels=path)) == {"a": "x", "b": "y"}
    path = save(tmp_path, "source,target,source_label,target_label\na,b,x,y\nb,c,y,x\n")
    assert labels(read_as_stored(path, path, label_columns="source,source_label")) == {"a": "x", "b": "y"}


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("% asym posweighted\n1 2 7\n2 3 9\n", ("1", "2", 7)),
        ("0.5 1 2\n1.5 2 3\n", ("0.5", "1", 2)),
        ("t i j\n5 1 2\n", ("2", "1", 5)),
        ('Source,Target,timeset\n1,2,"<[2001.0]>"\n', ("1", "2", 0)),
        ("%MatrixMarket matrix coordinate real general\n3 3 1\n1 2 5\n", ("3", "3", 1)),
        ("".join(f"{900 + 20 * n} {n % 4} {(n + 1) % 4}\n" for n in range(20)), ("900", "0", 1)),
    ],
)
def test_columns_keep_their_roles(tmp_path, text, first):
    assert events(read_as_stored(save(tmp_path, text)))[0] == first


def test_start_is_no_time():
    assert read_as_stored(nx.Graph([(0, 1, {"start": 5})])).time_kind == "none"
