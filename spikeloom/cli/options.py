"""A flag for each field of the settings, so that flags, configuration keys and arguments cannot drift apart."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import typer
from pydantic.fields import FieldInfo

from spikeloom.graphs.settings import RATIOS, DataSettings
from spikeloom.training.models import MODELS
from spikeloom.training.settings import ExampleSettings, TrainingSettings

_Command = TypeVar("_Command", bound=Callable[..., None])
_Panels = Mapping[str, Mapping[str, FieldInfo]]

READING: _Panels = {"Data": DataSettings.model_fields}
SPLITTING: _Panels = {
    "Task and split": {name: ExampleSettings.model_fields[name] for name in ("task", *sorted(RATIOS))}
}
TRAINING: _Panels = {
    "Task, split and features": ExampleSettings.model_fields,
    "Model and training": TrainingSettings.model_fields,
} | {model.title: model.own_fields() for model in MODELS.values()}


def with_settings(*groups: _Panels) -> Callable[[_Command], _Command]:
    """Turn a command's `**options` into flags. One that is not given is None, and the settings check the rest."""
    flags: dict[str, inspect.Parameter] = {}
    for group in groups:
        for panel, fields in group.items():
            for name, field in fields.items():
                flags.setdefault(name, _flag(name, field, panel))

    def decorate(command: _Command) -> _Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        parameters = [*own, *flags.values()]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _flag(name: str, field: FieldInfo, panel: str) -> inspect.Parameter:
    is_switch = field.annotation is bool
    default = field.default
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
    option = typer.Option(
        f"--{name.replace('_', '-')}",
        help=field.description,
        metavar=None if is_switch else "VALUE",
        show_default=False if is_switch or default is None else shown,
        rich_help_panel=panel,
    )
    kind: Any = (bool if is_switch else str) | None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])
