from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from spikeloom.graphs.extension import extend
from spikeloom.graphs.features import fit_scaling, fit_snapshot_scaling, quantize_features
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings
from spikeloom.graphs.sparse_features import fit_sparse_scaling, scale_sparse
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare

EDGES = pd.DataFrame({"source": range(39), "target": range(1, 40), "time": [0] * 20 + [1] * 19})
NOISE = np.random.default_rng(0).integers(-9, 9, (40, 1))
ALL = np.ones(40, bool)


def read(features, edges=EDGES):
    return read_dataset(edges, DataSettings(), features=features)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, sparse.csr_matrix])
@pytest.mark.parametrize("values", [1_700_000_000 + NOISE, 1.7e9 + NOISE / 2**13])
def test_large_values_with_a_small_spread_keep_their_information(form, values):
    features = read(form(values)).features.dense()
    quantized, _ = fit_scaling(features, ALL).apply(features)
    assert np.array_equal(quantized[0], quantize_features((NOISE - NOISE.mean()) / NOISE.std()))


def test_a_constant_stays_zero():
    features = read(np.full((40, 1), 0.1)).features
    assert not fit_scaling(features, ALL).apply(features)[0].any()


def test_a_large_column_does_not_erase_word_counts():
    features = read(sparse.csr_matrix(np.hstack([np.eye(40), 1.7e9 + NOISE]))).features
    matrix, _ = scale_sparse(fit_sparse_scaling(features, ALL), features)
    assert matrix.diagonal().all()


def test_the_authors_scaling_in_training_and_for_a_new_node():
    values = np.random.default_rng(0).normal([[[0, 5]], [[90, 20]]], 3, (2, 41, 2))
    dataset = read(values[:, :40])
    scaling = fit_snapshot_scaling(dataset.features, ALL)
    expected = np.stack([quantize_features((step - step[:40].mean()) / step[:40].std()) for step in values])
    quantized, _ = scaling.apply(dataset.features)
    assert np.array_equal(quantized, expected[:, :40])

    later = read(values, pd.DataFrame({"source": [3], "target": [40], "time": [1]}))
    labelled = replace(dataset, labels=np.arange(40, dtype=np.int32) % 2, classes=("a", "b"))
    graph = prepare(labelled, parse_settings({"only_own_features": True}))
    extended = extend(
        replace(graph.provenance, scaling=scaling, tables=quantized), later, graph.labels, graph.split.known
    )
    assert np.array_equal(extended.provenance.tables, expected)
    assert "the rows of 1 known node are not used ('3')" in extended.warnings[0]
