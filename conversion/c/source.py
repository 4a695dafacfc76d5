"""Renders the templates, and writes values as C. A user's text enters the source only through `string`."""

import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import jinja2
import numpy as np

_INTEGERS = "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "uint64"
_PLAIN = frozenset(b" !#$%&'()*+,-./:;<=>@[]^_`{|}~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")


@dataclass
class Constants:
    """The arrays of one generated file, and the `size` in bytes that they take."""

    definitions: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, name: str, values: Any, kind: str | None = None) -> str:
        """Define an array, by default in the smallest type that holds its values, and return its name."""
        array = np.ravel(values)
        kind = kind or ("float64" if array.dtype.kind == "f" else smallest_type(array))
        numbers = map(number, array.tolist() or [0])  # C has no empty array
        self.definitions.append(_definition("double" if kind == "float64" else f"{kind}_t", name, numbers))
        self.size += array.size * np.dtype(kind).itemsize
        return name

    def add_texts(self, name: str, texts: Iterable[str]) -> str:
        texts = list(texts) or [""]
        rows = "".join(f"    {string(text)},\n" for text in texts)
        self.definitions.append(f"static const char *const {name}[] = {{\n{rows}}};")
        self.size += sum(len(text.encode()) + 5 for text in texts)
        return name

    def each(self, name: str, values: Any) -> str:
        """Return an expression for neuron n's value. One that all neurons share takes no room."""
        return number(np.ravel(values)[0].item()) if not np.ptp(values) else f"{self.add(name, values)}[n]"

    def __str__(self) -> str:
        return "\n\n".join(self.definitions)


def smallest_type(values: Any) -> str:
    low, high = int(np.min(values, initial=0)), int(np.max(values, initial=0))
    return next(kind for kind in _INTEGERS if np.iinfo(kind).min <= low and high <= np.iinfo(kind).max)


def number(value: float) -> str:
    """Write a number exactly. Infinity becomes the largest double, as C names it only in a library."""
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else repr(math.copysign(np.finfo(float).max, value))
    return f"{value}u" if value >= 2**63 else str(int(value))


def string(text: str) -> str:
    """Write a string literal. Any byte that could end it, or start a trigraph, is an octal escape."""
    return '"{}"'.format("".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in text.encode()))


def render(template: str, **values: Any) -> str:
    text = _environment().get_template(template).render(**values)
    return re.sub(r"(?m)^}\n(?=[^\n#])", "}\n\n", text)  # Jinja drops the empty line after each of its statements


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("spikeloom.conversion.c"),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%%",
        keep_trailing_newline=True,
    )
    environment.filters |= {"number": number, "string": string}
    return environment


def _definition(kind: str, name: str, numbers: Iterable[str]) -> str:
    text = ", ".join(numbers)
    rows = textwrap.fill(text, 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return f"static const {kind} {name}[] = {{\n{rows}\n}};"
