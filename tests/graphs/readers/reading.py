"""Short ways to read a dataset and to see it under the user's own ids."""

import numpy as np

from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.settings import DataSettings


def read(data, **options):
    return read_dataset(data, DataSettings(**options))


def save(folder, content, name="edges.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(path)


def events(dataset):
    rows = zip(dataset.source, dataset.target, dataset.time.tolist(), strict=True)
    return [(dataset.ids[source], dataset.ids[target], time) for source, target, time in rows]


def labels(dataset):
    return {node: dataset.classes[c] for node, c in zip(dataset.ids, dataset.labels, strict=True) if c >= 0}


def features(dataset, step=0):
    rows = zip(
        dataset.ids,
        dataset.features.dense().take(step, np.arange(len(dataset.ids))).tolist(),
        dataset.features.known,
        strict=True,
    )
    return {node: values for node, values, known in rows if known}


def microseconds(date):
    return int(np.datetime64(date, "us").astype(np.int64))
