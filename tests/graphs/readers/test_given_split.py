import numpy as np
import pandas as pd
import pytest

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from tests.graphs.readers.reading import read, save

EDGES = pd.DataFrame({"source": range(11), "target": range(1, 12)})
NODES = pd.DataFrame({"node": range(12), "team": list("ab") * 6})
PARTS = np.array(["train"] * 4 + ["val"] * 2 + ["test"] * 6)
EXPECTED = [[0, 1, 2, 3], [4, 5], [6, 7, 8, 9, 10, 11]]
MASKS = {f"{part}_mask": part == PARTS for part in ("train", "val", "test")}


def parts(dataset):
    return [sorted(part.tolist()) for part in dataset.split]


@pytest.mark.parametrize("columns", [{"split": PARTS}, {"Set": np.char.upper(PARTS)}, MASKS])
def test_a_split_in_the_label_table(tmp_path, columns):
    path = save(tmp_path, NODES.assign(**columns).to_csv(index=False))
    assert parts(read(EDGES, labels=path)) == EXPECTED


def test_a_split_file_names_its_nodes_in_any_column(tmp_path):
    given = pd.DataFrame({"age": [3, 4] * 6, "Data Split": PARTS, "user_id": range(12)})
    dataset = read_dataset(EDGES, DataSettings(split=save(tmp_path, given.to_csv(index=False))), labels=NODES)
    assert parts(dataset) == EXPECTED


def test_masks_in_the_feature_table_are_a_split_and_no_features():
    given = pd.DataFrame({"node": range(12), "age": range(12), **MASKS})
    dataset = read_dataset(EDGES, DataSettings(), labels=NODES, features=given)
    assert (parts(dataset), dataset.features.names) == (EXPECTED, ("age",))


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"split": [0, 1, 2] * 4}, "the split in 'split' is '0'"), (MASKS | {"val_mask": True}, "overlap")],
)
def test_an_unclear_split_is_refused(columns, message):
    with pytest.raises(InputError, match=message):
        read_dataset(EDGES, DataSettings(), labels=NODES.assign(**columns))


def geometric(**attributes):
    data = pytest.importorskip("torch_geometric.data")
    from torch import tensor

    tensors = {name: tensor(values) for name, values in attributes.items()}
    return read(data.Data(edge_index=tensor(EDGES.to_numpy().T), y=tensor([0, 1] * 6), num_nodes=12, **tensors))


@pytest.mark.parametrize("form", [np.uint8, np.int64, lambda mask: np.stack([mask, np.roll(mask, 2)], 1)])
def test_masks_of_any_type(form):
    assert parts(geometric(**{name: form(mask) for name, mask in MASKS.items()})) == EXPECTED


def test_without_a_validation_mask_the_test_nodes_stay():
    dataset = geometric(train_mask=MASKS["train_mask"], test_mask=MASKS["test_mask"])
    train, validation, test = parts(dataset)
    assert (sorted(train + validation), test) == (EXPECTED[0], EXPECTED[2])
    assert sorted(dataset.labels[validation]) == [0, 1]
    assert "no validation part" in dataset.warnings[0]


def test_unused_attributes_are_named():
    assert "unused: edge_attr, pos" in geometric(edge_attr=np.ones(11), pos=np.ones(12)).notes[0]
