"""DeepWalk features on each snapshot, with the SpikeNet authors' settings."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.memory import require_memory
from spikeloom.base.progress import progress
from spikeloom.base.threads import parallel_map, thread_count
from spikeloom.graphs.diffusion import start_vectors
from spikeloom.graphs.features import allocate_features, quantize_features
from spikeloom.graphs.store import TemporalGraph

WALKS, LENGTH, WINDOW, NEGATIVES = 128, 10, 10, 1


def deepwalk_features(graph: TemporalGraph, dimensions: int, zeros: Array | None = None) -> Array:
    """Compute DeepWalk features.

    They are laid out as `diffusion_features`, and standardised over the nodes that exist at each step.
    """
    nodes, threads = len(graph.ids), min(thread_count(), graph.snapshots)
    require_memory(
        threads * (nodes * (24 * dimensions + 800) + 48 * len(graph.source)),
        f"DeepWalk on {nodes:,} nodes",
        "use --features diffusion",
    )
    features = allocate_features(graph.snapshots, nodes, dimensions) if zeros is None else zeros
    skipped = graph.snapshots - len(features)

    def embed(step: int) -> None:
        present = np.flatnonzero(graph.first_step <= step)
        if len(present):
            start, neighbours = graph.adjacency(step, present)
            entries = np.ones(len(neighbours), bool), np.searchsorted(present, neighbours), start
            links = scipy.sparse.csr_matrix(entries, (len(present),) * 2) + scipy.sparse.identity(len(present), bool)
            links.sum_duplicates()
            vectors = _train(links, start_vectors(graph.keys[present], dimensions))
            standardised = (vectors - vectors.mean(0)) / (vectors.std(0) + 1e-12)
            features[step - skipped, present] = quantize_features(standardised)

    with progress("DeepWalk", len(features)) as bar:
        for _ in parallel_map(embed, range(skipped, graph.snapshots)):
            bar.advance()
    return features


def _train(links: scipy.sparse.csr_matrix, start: Array) -> Array:
    """Train one snapshot's vectors.

    Snapshots start from the same vectors, which keeps them comparable. One worker makes the result repeat.
    """
    from gensim.models import Word2Vec

    model = Word2Vec(
        vector_size=start.shape[1], window=WINDOW, negative=NEGATIVES, sg=1, min_count=0, workers=1, seed=0
    )
    visits = np.zeros(len(start), np.int64)
    for walks in _walks(links):
        visits += np.bincount(walks.ravel(), minlength=len(start))
    model.build_vocab_from_freq(dict(enumerate(visits.tolist())))
    order = np.array(model.wv.index_to_key)
    model.wv.vectors[:] = start[order] / (2 * start.shape[1])
    sentences = (walk for walks in _walks(links) for walk in walks.tolist())
    model.train(sentences, total_examples=WALKS * len(start), epochs=1)
    vectors: Array = model.wv.vectors[np.argsort(order)]
    return vectors


def _walks(links: scipy.sparse.csr_matrix) -> Iterator[Array]:
    """Return rounds of one random walk from each node, the same on every call."""
    random, degree = np.random.default_rng(0), np.diff(links.indptr)
    for _ in range(WALKS):
        places = [random.permutation(len(degree))]
        while len(places) < LENGTH:
            places.append(links.indices[links.indptr[places[-1]] + random.integers(degree[places[-1]])])
        yield np.stack(places, 1)
