"""Builds the `spikeloom` program from the table of commands, the functions' signatures and the settings."""

from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

import spikeloom
from spikeloom.cli.commands import COMMANDS, Command
from spikeloom.cli.flags import ARGUMENTS, OWN_FLAGS, SHARED_FLAGS
from spikeloom.cli.signatures import read_parameters

_JSON = Parameter("json", Parameter.KEYWORD_ONLY, default=False, annotation=bool)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(spikeloom.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train spiking graph networks, and run them spike for spike on Lava and Loihi 2."""


def _add(command: Command) -> None:
    """Register a command. Typer reads its flags from the signature of the callback."""
    parameters = {parameter.name: parameter for parameter in _function_flags(command.name)}
    for panels in command.settings:
        for panel, fields in panels.items():
            for name, field in fields.items():
                parameters.setdefault(name, _setting_flag(name, field, panel))

    def callback(**arguments: Any) -> None:
        command.run(**arguments)

    callback.__signature__ = Signature(list(parameters.values()))  # type: ignore[attr-defined]
    callback.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    app.command(command.name.replace("_", "-"), help=command.help)(callback)


def _function_flags(function: str) -> Iterator[Parameter]:
    """Yield an argument or a flag for each of the function's parameters that has a help text."""
    flags = SHARED_FLAGS | OWN_FLAGS.get(function, {})
    for parameter in (*read_parameters(function), _JSON):
        if flag := flags.get(parameter.name):
            text = flag.help.replace("[", r"\[")  # or Rich would take it for markup
            if parameter.name in ARGUMENTS:
                declaration = typer.Argument(help=text, metavar=flag.metavar)
            else:
                declaration = typer.Option(
                    _spelling(parameter.name), help=text, metavar=flag.metavar, callback=flag.normalize
                )
            kind: Any = flag.parsed_as or parameter.annotation
            default = Parameter.empty if flag.is_required else parameter.default
            yield parameter.replace(default=default, annotation=Annotated[kind, declaration])


def _setting_flag(name: str, field: FieldInfo, panel: str) -> Parameter:
    """Make the flag for a field of the settings. It passes on text, or None if not given, for the settings to check."""
    is_switch = field.annotation in (bool, bool | None)
    default = field.default
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
    option = typer.Option(
        _spelling(name),
        help=field.description,
        metavar=None if is_switch else "VALUE",
        show_default=False if is_switch or default is None else shown,
        rich_help_panel=panel,
    )
    kind: Any = bool if is_switch else str
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


def _spelling(name: str) -> str:
    return "--header/--no-header" if name == "header" else f"--{name.replace('_', '-')}"


for _command in COMMANDS:
    _add(_command)
