"""`predict`."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.config import gather_options
from spikeloom.base.errors import InputError
from spikeloom.base.mapping import reserve_disk
from spikeloom.base.progress import log, progress
from spikeloom.base.settings import diffusion_fading
from spikeloom.base.workers import Workers
from spikeloom.conversion.network import Network, Readout
from spikeloom.conversion.ranges import Extent
from spikeloom.graphs.extension import extend
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import COMPUTED_FEATURES, DataSettings
from spikeloom.graphs.snapshots import Timeline
from spikeloom.reporting.predictions import decide, prediction_table, write_table
from spikeloom.runs.folder import PathLike, Run, as_path
from spikeloom.runs.outputs import require_writable
from spikeloom.runs.summary import summarise
from spikeloom.sim.executor import add_extents, classify, stream
from spikeloom.sim.host import Source
from spikeloom.steps.converting import open_converted
from spikeloom.steps.simulation import count_violations, range_problem
from spikeloom.steps.workers import joined

_NODES_IN_A_ROUND = 65_536


def predict(
    run: PathLike,
    data: Any,
    out: PathLike | None = None,
    *,
    embeddings: PathLike | None = None,
    features: Any = None,
    columns: Any = None,
    date_order: str | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Score every node of `data`, whose events are added to the run's graph. The run is not changed.

    Args:
        out: A CSV file to write.
        embeddings: A .npy file for the last layer's spikes: uint8 `[steps, nodes, channels / 8]`.
        features: Those of new nodes, if the run was trained on your own.
        columns: As for `train`. Default: the run's; so is `date_order`'s.
        overwrite: Replace `out` and `embeddings` if they are other files than an earlier prediction's.

    Returns:
        The columns node, class and confidence. `attrs["summary"]` holds the summary, with a key `predict`.
    """
    with joined() as workers:
        workers.from_lead(lambda: open_converted(run).path)
        return _predict(Run(run), data, out, embeddings, features, columns, date_order, overwrite, workers)


def _predict(
    opened: Run,
    data: Any,
    out: PathLike | None,
    embeddings: PathLike | None,
    features: Any,
    columns: Any,
    date_order: str | None,
    overwrite: bool,
    workers: Workers,
) -> pd.DataFrame:
    manifest, stored = opened.manifest, opened.data
    if manifest["timeline"] is None:
        raise InputError(f"{opened.path}: holds a stack of layers, which reads samples and not a graph")
    if embeddings is not None and opened.network.reads_whole_graph:
        raise InputError(f"{opened.path}: GSAT's spikes are attention, not embeddings; see `spikeloom export-graph`")
    if out is not None and embeddings is not None and as_path(out).resolve() == as_path(embeddings).resolve():
        raise InputError(f"{out}: cannot hold both the predictions and the embeddings")
    workers.from_lead(lambda: require_writable(opened, out, b"node,class,confidence", overwrite))
    workers.from_lead(lambda: require_writable(opened, embeddings, b"'descr': '|u1'", overwrite))
    if stored.scaling is None and features is not None and str(features) not in COMPUTED_FEATURES:
        raise InputError(f"{opened.path}: was trained on computed features, so it cannot read yours")
    options = {
        "columns": columns or manifest["settings"]["columns"],
        "date_order": date_order or manifest["date_order"],
        "features": features if stored.scaling else "diffusion",
        "directed": manifest["settings"]["directed"],
    }
    given, objects = gather_options(None, options)
    dataset = read_dataset(data, DataSettings.parse(given), **objects)
    timeline = Timeline.from_json(manifest["timeline"])
    known, fading = stored.source, diffusion_fading(manifest["settings"])
    extended = extend(known.graph, known.features, known.is_live, stored.scaling, timeline, dataset, fading)
    source, network = Source(extended.graph, extended.features), opened.network
    with _embedding_file(embeddings if workers.leads else None, network, len(extended.nodes)) as spikes:
        chosen, confidence, extents = _score(network, source, extended.nodes, embeddings is not None, spikes, workers)

    counts = {
        "nodes": len(extended.nodes),
        "new_nodes": len(extended.graph.ids) - len(stored.source.graph.ids),
        "later_events": extended.later_events,
        "featureless_nodes": int(np.sum(~np.asarray(source.is_live.any(0))[extended.nodes])),
        "range_violations": count_violations(extents),
    }
    for warning in (*dataset.warnings, *_warnings(counts, stored.scaling is None), range_problem(network, extents)):
        if warning:
            log.warning("Warning: %s", warning)
    table = prediction_table(dataset.ids, chosen, confidence, manifest["classes"])
    if out is not None and workers.leads:
        write_table(as_path(out), table)
    table.attrs["summary"] = summarise(opened) | {"predict": counts}
    return table


@contextmanager
def _embedding_file(name: PathLike | None, network: Network, nodes: int) -> Iterator[Array | None]:
    if name is None:
        yield None
        return
    stage = network.spiking_stages[-1]
    shape = stage.steps, nodes, -(-stage.populations[-1].channels // 8)
    with storage.replacing(as_path(name)) as scratch:
        spikes = np.lib.format.open_memmap(scratch, "w+", np.uint8, shape)
        with scratch.open("rb+") as file:
            reserve_disk(file, scratch.parent, scratch.stat().st_size)
        yield spikes
        spikes.flush()


def _score(
    network: Network, source: Source, nodes: Array, packs_spikes: bool, spikes: Array | None, workers: Workers
) -> tuple[Array, Array, dict[str, Extent]]:
    """Classes, confidences and extents. The workers share one round of nodes after another, so little is held."""
    readout = network.readout
    if not isinstance(readout, Readout):
        logits, extents = classify(network, source, nodes)
        return *decide(logits * readout.scale), extents
    chosen, confidence, extents, done = np.empty(len(nodes), np.int64), np.empty(len(nodes)), {}, 0
    size = _NODES_IN_A_ROUND * workers.count
    with progress("Predicting", len(nodes)) as bar:
        for first in range(0, len(nodes), size):
            own = [
                (
                    decide(batch.logits * readout.scale),
                    np.packbits(batch.signals[readout.source][:, :, 0], 2) if packs_spikes else None,
                    batch.extents,
                )
                for batch in stream(network, source, workers.share(nodes[first : first + size]))
            ]
            for decided, packed, seen in itertools.chain(*workers.gather(own)):
                rows = slice(done, done := done + len(decided[0]))
                chosen[rows], confidence[rows] = decided
                if spikes is not None:
                    spikes[:, rows] = packed
                add_extents(extents, seen)
                bar.advance(len(decided[0]))
    return chosen, confidence, extents


def _warnings(counts: dict[str, int], uses_diffusion: bool) -> list[str]:
    warnings = []
    if counts["later_events"]:
        warnings.append(
            f"{counts['later_events']:,} events are later than the run's, or untimed; they join the last snapshot"
        )
    if counts["featureless_nodes"]:
        cause = "are not connected to any trained node" if uses_diffusion else "have no features"
        warnings.append(f"{counts['featureless_nodes']:,} nodes {cause}, so their classes say little")
    return warnings
