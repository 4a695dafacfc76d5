"""Generates the options' stub for editors from the settings: `python -m tests.spikeloom.option_stub`."""

import types
from pathlib import Path
from typing import Annotated, Literal, Union, get_args, get_origin

from spikeloom.commands import option_keys
from spikeloom.graphs.settings import KEYWORDS, READING_OPTIONS, PreparationSettings
from spikeloom.training.models import EveryOption

STUB = Path(option_keys.__file__)
HEAD = '''"""The commands' keyword options, so that editors can complete them.

Generated from the settings by `python -m tests.spikeloom.option_stub`. Do not edit.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict
'''
COLUMNS = {"columns", "label_columns", "weight_column", "attributes", "outcomes", "outcome_time", "event_labels"}


def accepted(annotation):
    """The types that a caller may give. Lists and mappings may also be given as the text of their flag."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return accepted(arguments[0])
    if origin in (Union, types.UnionType):
        return [name for argument in arguments for name in accepted(argument)]
    if origin is Literal:
        return ["Literal[{}]".format(", ".join(f'"{value}"' for value in arguments))]
    if origin is tuple:
        (item,) = accepted(arguments[0])
        return [f"Sequence[{item}]", item, "str"]
    if origin is dict:
        return [f"Mapping[Any, {accepted(arguments[1])[0]}]", "str"]
    return ["None" if annotation is type(None) else annotation.__name__]


def line(name, field):
    text = "Any" if name in KEYWORDS else " | ".join(dict.fromkeys(accepted(field.annotation)))
    return f"    {name}: {text.replace('str', 'str | int') if name in COLUMNS else text}\n"


def stub_text():
    fields = {name: f for name, f in EveryOption.model_fields.items() if name not in PreparationSettings.model_fields}
    reading = {name: field for name, field in fields.items() if name in READING_OPTIONS | {"model"}}
    return (
        f"{HEAD}\n\nclass ReadOptions(TypedDict, total=False):\n"
        + "".join(line(name, field) for name, field in reading.items())
        + "\n\nclass TrainOptions(ReadOptions, total=False):\n"
        + "".join(line(name, field) for name, field in fields.items() if name not in reading)
    )


if __name__ == "__main__":
    STUB.write_text(stub_text())
