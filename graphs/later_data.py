"""Reading data that comes after training as the run's own was read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.text import loose_spelling
from spikeloom.graphs.dataset import UNLABELLED, Dataset, Schema
from spikeloom.graphs.readers.contents import Contents
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.readers.times import Times
from spikeloom.graphs.settings import DataSettings, inherited_options, separate_objects

_INHERITED = "directed", "attributes", "outcomes", "outcome_time"


class _Unweighted(DataSettings):
    """Settings under which a column of weights is not read, and is named as unused."""

    @property
    def reads_weights(self) -> bool:
        return False


def read_like(
    source: Any,
    options: Mapping[str, Any],
    trained: DataSettings,
    schema: Schema,
    reads_attributes: bool = True,
    reads_weights: bool = False,
    is_stream: bool = False,
) -> Dataset:
    """Read a later table as the training table was read. The user's `options` override the `trained` ones."""
    inherited = {name: getattr(trained, name) for name in _INHERITED} | {"date_order": schema.date_order}
    if not schema.header:
        inherited["columns"] = trained.columns
    chosen = {
        **inherited_options(options, trained),
        **{name: options.get(name) or value for name, value in inherited.items()},
    }
    if options.get("labels") is not None and len(trained.label_columns or ()) == 2:
        chosen["label_columns"] = trained.label_columns
    if not reads_attributes:
        chosen["attributes"] = None
    if reads_weights and not schema.header:
        chosen["weight_column"] = trained.weight_column
    given, objects = separate_objects(chosen)
    settings = (DataSettings if reads_weights else _Unweighted).parse(given)
    return read_dataset(source, settings, earlier=schema, is_stream=is_stream, **objects)


def no_events(ids: Sequence[str], schema: Schema) -> Contents:
    """Return a run's nodes alone, as DATA for labels or features that come with no new event."""
    ends = np.zeros(0, np.int64)
    return Contents("the run", np.array(ids, object), ends, ends, Times(ends, "none"), schema=schema)


def known_classes(classes: Sequence[str], dataset: Dataset) -> tuple[Array, list[str]]:
    """Return the dataset's labels as positions in `classes` or `UNLABELLED`, and the names of its other classes."""
    places = {loose_spelling(name): place for place, name in enumerate(classes)}
    found = [places.get(loose_spelling(name), UNLABELLED) for name in dataset.classes]
    unknown = [name for name, place in zip(dataset.classes, found, strict=True) if place == UNLABELLED]
    return np.array([*found, UNLABELLED], np.int32)[dataset.labels], unknown
