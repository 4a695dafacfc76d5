"""The built-in models by name, and reading the options of whichever was chosen. Nothing here imports PyTorch."""

from collections.abc import Mapping
from typing import Any

from pydantic import create_model

from spikeloom.base.errors import InputError
from spikeloom.base.options import Section
from spikeloom.training.models.gsat.settings import GsatSettings
from spikeloom.training.models.spikenet.settings import SpikeNetSettings
from spikeloom.training.models.streamnet.settings import StreamNetSettings
from spikeloom.training.settings import CLASS_OPTIONS, EVENT_OPTIONS, Settings

MODELS: dict[str, type[Settings]] = {"spikenet": SpikeNetSettings, "gsat": GsatSettings, "streamnet": StreamNetSettings}


def _every_field() -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for model in MODELS.values():
        for name, field in model.model_fields.items():
            fields.setdefault(name, (field.annotation, field))
    return fields


EveryOption: type[Section] = create_model("EveryOption", __base__=Section, **_every_field())
"""The options of all models, each checked on its own."""


def parse_settings(options: Mapping[str, Any]) -> Settings:
    """Another model's option is refused, unless it has its default value."""
    from spikeloom.training.tasks import TASKS  # `--help` imports this module, and must load nothing heavy

    given: Any = EveryOption.parse(options)
    task = TASKS[given.task]
    if "model" not in options:
        given = EveryOption.parse({**options, "model": task.model})
    if given.model not in MODELS:
        raise InputError(f"model = {options['model']!r}: choose {' or '.join(MODELS)}")
    model = MODELS[given.model]
    if model.reads_events != task.reads_events:
        raise InputError(f"the model {given.model} cannot learn the task {task.name}; that needs --model {task.model}")
    if given.teacher not in ("none", *task.teachers):
        raise InputError(f"the task {task.name} has no teacher {given.teacher}; pass --teacher none")
    checked = given.model_dump(exclude_unset=True)
    defaults = {**model.defaults(checked), **task.defaults(checked)}
    for name in sorted(CLASS_OPTIONS & checked.keys()):
        if not task.reads_labels and checked[name] not in (None, defaults.get(name)):
            raise InputError(f"{name} = {checked[name]!r} is about the classes of nodes, not the task {task.name}")
    for name in sorted(unused_options(given.model) & checked.keys()):
        default = defaults.get(name, EveryOption.model_fields[name].default)
        if checked.pop(name) != default:
            advice = "; it needs --task links or --task events" if name in EVENT_OPTIONS else ""
            raise InputError(f"{name} is not an option of the model {given.model}{advice}")
    return model.parse({**defaults, **checked})


def unused_options(name: str | None) -> set[str]:
    """Those that the named model has no use for. A model of the user's own has no name."""
    if name not in MODELS:
        return set()
    model = MODELS[name]
    return (EveryOption.model_fields.keys() - model.model_fields.keys()) | model.fixed
