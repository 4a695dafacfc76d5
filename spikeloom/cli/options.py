"""A flag for each field of the settings, so that flags, configuration keys and arguments cannot drift apart."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel

from spikeloom.base.settings import ModelSettings, TrainingSettings
from spikeloom.graphs.settings import DataSettings

_Command = TypeVar("_Command", bound=Callable[..., None])

_SECTIONS: dict[str, type[BaseModel]] = {"Data": DataSettings, "Model": ModelSettings, "Training": TrainingSettings}


def with_settings(*sections: str) -> Callable[[_Command], _Command]:
    """Turn a command's `**options` into flags. One that is not given is None, and the settings check the rest."""

    def decorate(command: _Command) -> _Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = [flag for section in sections for flag in _flags(section)]
        command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
        return command

    return decorate


def _flags(section: str) -> Iterator[inspect.Parameter]:
    for name, field in _SECTIONS[section].model_fields.items():
        is_switch, default = field.annotation is bool, field.default
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        option = typer.Option(
            f"--{name.replace('_', '-')}",
            help=field.description,
            metavar=None if is_switch else "VALUE",
            show_default=False if is_switch or default is None else shown,
            rich_help_panel=section,
        )
        kind: Any = (bool if is_switch else str) | None
        yield inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])
