import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from tests.graphs.readers.reading import features, read, save

EDGES = pd.DataFrame({"source": range(29), "target": range(1, 30)})
CLASSES = np.arange(30) % 3
HONEST = np.arange(30) / 2 + CLASSES
ONLY_HONEST = {str(node): [value] for node, value in enumerate(HONEST)}
COPIES = {"same": CLASSES[:, None], "recoded": np.array([[7.5], [-1], [2]])[CLASSES], "one-hot": np.eye(3)[CLASSES]}


@pytest.mark.parametrize("header", [True, False])
def test_the_label_column_of_one_file_under_any_name_and_position(tmp_path, header):
    nodes = pd.DataFrame({"outcome": CLASSES.astype(float), "who": range(30), "p": HONEST})
    nodes.loc[4:, "outcome"] = None
    path = save(tmp_path, nodes.to_csv(index=False, header=header))
    dataset = read(EDGES, labels=path, features=path, label_columns="who,outcome" if header else "2,1")
    assert features(dataset) == ONLY_HONEST
    assert f"left out {repr('outcome') if header else 'column 1'}" in dataset.warnings[0]


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, pd.DataFrame, lambda rows: np.stack([rows, rows])])
def test_copies_are_left_out_now_and_from_a_later_file(copy, form):
    given = form(np.column_stack([COPIES[copy], HONEST]))
    dataset = read_dataset(EDGES, DataSettings(), labels=CLASSES, features=given)
    assert features(dataset) == ONLY_HONEST
    assert "their copies are not features" in dataset.warnings[0]
    assert features(read_dataset(EDGES, DataSettings(), features=given, earlier=dataset.schema)) == ONLY_HONEST


def test_a_constant_and_a_chance_agreement_are_kept():
    given = np.array([[1, 0], [1, 0], [1, 1], [1, 1]])
    assert read_dataset(EDGES, DataSettings(), labels=[0, 0, 1, 1], features=given).features.shape[2] == 2


def test_features_that_are_only_the_labels_are_refused():
    with pytest.raises(InputError, match="every column only repeats the labels"):
        read_dataset(EDGES, DataSettings(), labels=CLASSES, features=COPIES["one-hot"])
