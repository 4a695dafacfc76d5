"""The capacity of one Loihi 2. Intel's own figures are not public, so each limit names its source."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from spikeloom.base.errors import InputError


class Limit(NamedTuple):
    value: float
    source: str


_LOG = "inferred from the compiler's log in lava-dl's MNIST notebook"
LIMITS = {
    "cores": Limit(120, "Lava's compiler constants"),
    "adapters": Limit(3, "inferred from Lava's compiler constants: one for each embedded core"),
    "outputs_per_adapter": Limit(900, "inferred from Lava's compiler constants: an embedded core's counters"),
    "neurons_per_core": Limit(4_096, _LOG),
    "synapses": Limit(120_000_000, "published, in secondary sources"),
    "axons_per_core": Limit(16_000, _LOG),
    "words_per_core": Limit(16_000, _LOG),
    "total_words_per_core": Limit(20_000, _LOG),
    "synapses_per_word": Limit(3.1, _LOG),
}


def values_of(limits: Mapping[str, Limit]) -> dict[str, Any]:
    """Return the values by name. All but `synapses_per_word` are whole numbers."""
    return {name: limit.value for name, limit in limits.items()}


def named_limits(given: Mapping[str, int | str] | Sequence[str] | str | None) -> Mapping[str, int | str]:
    """Parse texts such as `cores=120` into a mapping."""
    if isinstance(given, Mapping):
        return given
    texts = [given] if isinstance(given, str) else given or []
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


def chosen_limits(overrides: Mapping[str, int | str] | None = None) -> dict[str, Limit]:
    """Return the limits with the user's overrides, which it validates."""
    limits = dict(LIMITS)
    for given, value in (overrides or {}).items():
        name = given.strip().lower().replace("-", "_")
        if name not in LIMITS:
            raise InputError(f"unknown limit '{given}'; the limits are {', '.join(LIMITS)}")
        is_ratio = name == "synapses_per_word"
        text = str(value).strip()
        if not re.fullmatch(r"\d{1,15}(\.\d+)?" if is_ratio else r"\d{1,15}", text) or float(text) < 1:
            kind = "a number from 1 up" if is_ratio else "a whole number above zero"
            raise InputError(f"limit {name} = {value!r}: give {kind}, as in {name}={LIMITS[name].value}")
        limits[name] = Limit(float(text) if "." in text else int(text), "set by the user")
    return limits
