"""Label propagation: the baseline that needs neither features nor training."""

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.graphs.dataset import Dataset

ROUNDS = 30


def propagate_labels(dataset: Dataset, known: Array) -> tuple[Array, float]:
    """Every node's class, and the multiply-adds for each node. An edge weighs as much as its number of events.

    A node that no label reaches gets the commonest class.
    """
    nodes, classes, links = len(dataset.ids), len(dataset.classes), dataset.source != dataset.target
    ends = dataset.source[links], dataset.target[links]
    one_way = scipy.sparse.csr_matrix((np.ones(len(ends[0]), np.float32), ends), (nodes, nodes))
    weights = one_way + one_way.T
    totals, neighbours = np.maximum(weights @ np.ones((nodes, 1), np.float32), 1), np.diff(weights.indptr)
    beliefs, operations = np.zeros((nodes, classes), np.float32), 0
    for _ in range(ROUNDS):
        beliefs[known] = 0
        beliefs[known, dataset.labels[known]] = 1
        operations += int(np.count_nonzero(beliefs, 1) @ neighbours)
        beliefs = weights @ beliefs / totals
    commonest = np.bincount(dataset.labels[known]).argmax()
    return np.where(beliefs.any(1), beliefs.argmax(1), commonest), operations / nodes
