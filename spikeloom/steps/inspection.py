"""`inspect`."""

from typing import Any

from typing_extensions import Unpack

from spikeloom.graphs.events.building import build_log, describe_log
from spikeloom.graphs.inspection import describe
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.steps.configuration import gather_options
from spikeloom.steps.option_keys import TrainOptions
from spikeloom.training.models import parse_settings
from spikeloom.training.windows import plan_window


def inspect(data: Any, *, config: Any = None, **options: Unpack[TrainOptions]) -> dict[str, Any]:
    """Read `data` as `train` would, and describe it under the key `data`."""
    given, objects = gather_options(config, options)
    settings = parse_settings(given)
    dataset = read_dataset(data, settings, **objects)
    if settings.reads_events:
        events = build_log(dataset, settings, settings.train_ratio, settings.validation_ratio)
        return {"data": describe_log(dataset, events)}
    return {"data": describe(dataset, plan_window(dataset, settings).last_timeline)}
