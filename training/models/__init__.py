"""The models by name, and reading the options of whichever was chosen. Nothing here imports PyTorch."""

from collections.abc import Mapping
from typing import Any

from pydantic import create_model

from spikeloom.base.errors import InputError
from spikeloom.base.options import Section
from spikeloom.base.registry import Registry
from spikeloom.graphs.settings import EVENT_OPTIONS, READING_OPTIONS
from spikeloom.tasks.settings import CLASS_OPTIONS
from spikeloom.training.models.gsat.spec import GsatSpec
from spikeloom.training.models.spec import ModelSpec
from spikeloom.training.models.spikenet.spec import SpikeNetSpec
from spikeloom.training.models.streamnet.spec import StreamNetSpec
from spikeloom.training.settings import Settings

BUILT_IN_MODELS = SpikeNetSpec(), GsatSpec(), StreamNetSpec()
MODELS: Registry[ModelSpec] = Registry("model", "spikeloom.models", BUILT_IN_MODELS)


def _every_field() -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for model in BUILT_IN_MODELS:
        for name, field in model.options.model_fields.items():
            fields.setdefault(name, (field.annotation, field))
    return fields


EveryOption: type[Section] = create_model("EveryOption", __base__=Section, **_every_field())
"""The options of all built-in models, each checked on its own."""


def parse_settings(options: Mapping[str, Any]) -> Settings:
    """Validate a training's options and add the defaults. An option that does not apply must have its default."""
    from spikeloom.tasks.registry import TASKS  # `--help` imports this module, and must load nothing heavy

    chosen: Any = EveryOption.parse({name: options[name] for name in ("task", "model") if name in options})
    task = TASKS[chosen.task]
    if task.model is None:
        raise InputError(f"no model trains on the task {task.name}; train your own, and pass it to convert_stack")
    model = MODELS[chosen.model if "model" in options else task.model]
    own_fields = model.options.model_fields.keys() - EveryOption.model_fields.keys()  # those of an added model
    added = {name: value for name, value in options.items() if name in own_fields}
    given: Any = EveryOption.parse({name: options[name] for name in options if name not in added})
    if model.data_kind != task.data_type.kind:
        raise InputError(f"the model {model.name} cannot learn the task {task.name}; that needs --model {task.model}")
    if given.teacher not in ("none", *task.teachers):
        raise InputError(f"the task {task.name} has no teacher {given.teacher}; pass --teacher none")
    checked = given.model_dump(exclude_unset=True) | added | {"model": model.name}
    defaults = {**model.defaults(checked), **task.defaults(checked)}
    for name in sorted(CLASS_OPTIONS & checked.keys()):
        if not task.reads_labels and checked[name] not in (None, defaults.get(name)):
            raise InputError(f"{name} = {checked[name]!r} is about the classes of nodes, not the task {task.name}")
    for name in sorted(unused_options(model) & checked.keys()):
        if checked.pop(name) != defaults.get(name, EveryOption.model_fields[name].default):
            advice = "; it needs --task links or --task events" if name in EVENT_OPTIONS else ""
            raise InputError(f"{name} is not an option of the model {model.name}{advice}")
    return model.options.parse({**defaults, **checked})


def unused_options(model: ModelSpec) -> frozenset[str]:
    """Return the options that neither the model nor its kind of data uses."""
    from spikeloom.graphs.data import DATA_KINDS

    of_other_models = EveryOption.model_fields.keys() - model.options.model_fields.keys()
    return model.fixed | of_other_models | (READING_OPTIONS - DATA_KINDS[model.data_kind].options)
