"""The `read_graph` function, which prepares data for a model of the user's own."""

import os
from typing import Any

from typing_extensions import Unpack

from spikeloom.base.errors import InputError
from spikeloom.commands.configuration import gather_options
from spikeloom.commands.option_keys import ReadOptions
from spikeloom.graphs.data import Data
from spikeloom.tasks.nodes.task import NodeClassification
from spikeloom.tasks.registry import TASKS
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import prepare, read


def read_graph(data: Any, **options: Unpack[ReadOptions]) -> Data:
    """Read a graph as `train` does, cut it into snapshots, split it, and scale or compute its features.

    Args:
        data: As for `train`.
        options: Those of `train` that concern the data, the split and computed features. `model="gsat"` gives
            one snapshot and sparse features, as a `GraphLoader` needs them. The tasks `links` and `events` give
            a stream, for an `EventLoader`.
    """
    given, objects = gather_options(None, options, data)
    settings = parse_settings(given)
    if unused := sorted(given.keys() - ReadOptions.__annotations__.keys()):
        raise InputError(f"{unused[0]} does not concern reading; give it to the loader, the model or the optimiser")
    if isinstance(data, str) and data == "demo" and not os.path.lexists(data):
        data, own_options = TASKS[settings.task].demo()
        settings = parse_settings(own_options | given)
    if isinstance(TASKS[settings.task], NodeClassification):  # the loss is the user's own
        settings = settings.model_copy(update={"class_weights": "none", "metric": "micro_f1"})
    # What the user's model makes of neighbours and of time is not known, so it gets all of both.
    whole = {"labels_may_suffice": False} | ({} if "recent_snapshots" in given else {"recent_snapshots": None})
    settings = settings.model_copy(update=whole)
    return prepare(read(data, settings, **objects), settings)
