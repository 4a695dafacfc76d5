"""`inspect`."""

from typing import Any

from spikeloom.base.config import gather_options
from spikeloom.base.settings import Settings
from spikeloom.graphs.inspection import describe
from spikeloom.graphs.readers.dispatch import read_dataset
from spikeloom.graphs.snapshots import plan_timeline


def inspect(data: Any, *, config: Any = None, **options: Any) -> dict[str, Any]:
    """Read `data` as `train` would, and describe it under the key `data`."""
    given, objects = gather_options(config, options)
    settings = Settings.parse(given)
    dataset = read_dataset(data, settings, **objects)
    return {"data": describe(dataset, plan_timeline(dataset, settings))}
