"""`predict`."""

from typing import Any

import numpy as np
import pandas as pd

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.config import gather_options
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log, progress
from spikeloom.base.settings import DataSettings
from spikeloom.conversion.network import Network, Readout
from spikeloom.conversion.ranges import Extent
from spikeloom.graphs.extension import extend
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.snapshots import Timeline
from spikeloom.reporting.predictions import prediction_table, write_table
from spikeloom.runs.folder import PathLike, as_path
from spikeloom.runs.outputs import require_writable
from spikeloom.runs.summary import summarise
from spikeloom.sim.executor import add_extents, by_arrival, classify, execute
from spikeloom.sim.host import Source
from spikeloom.steps.converting import open_converted
from spikeloom.steps.simulation import count_violations, range_problem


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
    opened = open_converted(run)
    manifest, stored = opened.manifest, opened.data
    if manifest["timeline"] is None:
        raise InputError(f"{opened.path}: holds a stack of layers, which reads samples and not a graph")
    if embeddings is not None and opened.network.reads_whole_graph:
        raise InputError(f"{opened.path}: GSAT's spikes are attention, not embeddings; see `spikeloom export-graph`")
    if out is not None and embeddings is not None and as_path(out).resolve() == as_path(embeddings).resolve():
        raise InputError(f"{out}: cannot hold both the predictions and the embeddings")
    require_writable(opened, out, b"node,class,confidence", overwrite)
    require_writable(opened, embeddings, b"'descr': '|u1'", overwrite)
    if stored.scaling is None and features is not None and str(features) != "diffusion":
        raise InputError(f"{opened.path}: was trained on diffusion features, so it cannot read yours")
    options = {
        "columns": columns or manifest["settings"]["columns"],
        "date_order": date_order or manifest["date_order"],
        "features": features if stored.scaling else "diffusion",
        "directed": manifest["settings"]["directed"],
    }
    given, objects = gather_options(None, options)
    dataset = read_dataset(data, DataSettings.parse(given), **objects)
    timeline = Timeline.from_json(manifest["timeline"])
    extended = extend(stored.source.graph, stored.source.features, stored.scaling, timeline, dataset)
    source, network = Source(extended.graph, extended.features), opened.network
    logits, spikes, extents = _score(network, source, extended.nodes, embeddings is not None)

    counts = {
        "nodes": len(extended.nodes),
        "new_nodes": len(extended.graph.ids) - len(stored.source.graph.ids),
        "later_events": extended.later_events,
        "featureless_nodes": int(np.sum(~source.is_live[:, extended.nodes].any(0))),
        "range_violations": count_violations(extents),
    }
    for warning in (*dataset.warnings, *_warnings(counts, stored.scaling is None), range_problem(network, extents)):
        if warning:
            log.warning("Warning: %s", warning)
    table = prediction_table(dataset.ids, logits * network.readout.scale, manifest["classes"])
    if out is not None:
        write_table(as_path(out), table)
    if embeddings is not None:
        with storage.replacing(as_path(embeddings)) as scratch, scratch.open("wb") as file:
            np.save(file, spikes)
    table.attrs["summary"] = summarise(opened) | {"predict": counts}
    return table


def _score(
    network: Network, source: Source, nodes: Array, keeps_spikes: bool
) -> tuple[Array, Array, dict[str, Extent]]:
    stage, readout, order, done = network.spiking_stages[-1], network.readout, by_arrival(source, nodes), 0
    if not isinstance(readout, Readout):
        all_logits, all_extents = classify(network, source, nodes)
        return all_logits, np.empty(0), all_extents
    logits = np.empty((len(nodes), len(readout.bias)), np.int64)
    spikes = np.empty((stage.steps, len(nodes) * keeps_spikes, -(-readout.weights.shape[1] // 8)), np.uint8)
    extents: dict[str, Extent] = {}
    with progress("Predicting", len(nodes)) as bar:
        for batch in execute(network, source, nodes[order]):
            rows, done = order[done : done + len(batch.nodes)], done + len(batch.nodes)
            logits[rows] = batch.logits
            if keeps_spikes:
                spikes[:, rows] = np.packbits(batch.signals[readout.source][:, :, 0], 2)
            add_extents(extents, batch.extents)
            bar.advance(len(rows))
    return logits, spikes, extents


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
