"""The `inspect` command, which shows what is read from DATA."""

from typing import Any

from typing_extensions import Unpack

from spikeloom.commands.configuration import gather_options
from spikeloom.commands.option_keys import TrainOptions
from spikeloom.graphs.dataset import Dataset
from spikeloom.tasks.registry import TASKS
from spikeloom.training.models import parse_settings
from spikeloom.training.preparation import read


def inspect(data: Any, *, config: Any = None, **options: Unpack[TrainOptions]) -> dict[str, Any]:
    """Read `data` as `train` would, and describe it under the key `data`."""
    given, objects = gather_options(config, options, data)
    settings = parse_settings(given)
    dataset = read(data, settings, **objects)
    found = TASKS[settings.task].data_type.describe(dataset, settings)
    if isinstance(dataset, Dataset) and dataset.schema.header:
        found["schema"] = dataset.full_schema.describe()
    return {"data": found}
