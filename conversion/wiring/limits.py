"""What one Loihi 2 holds. Intel's own figures are not public, so each names its source."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spikeloom.base.errors import InputError


class Limit(NamedTuple):
    value: int
    source: str


LIMITS = {
    "cores": Limit(120, "Lava's compiler constants"),
    "adapters": Limit(3, "inferred from Lava's compiler constants: one for each embedded core"),
    "outputs_per_adapter": Limit(900, "inferred from Lava's compiler constants: an embedded core's counters"),
    "neurons_per_core": Limit(8_192, "published, in secondary sources"),
    "synapses": Limit(120_000_000, "published, in secondary sources"),
    "words_per_core": Limit(12_000, "compiler log in lava-dl's PilotNet benchmark notebook"),
    "synapses_per_word": Limit(4, "estimated from the dense layers in that log"),
}


def values_of(limits: Mapping[str, Limit]) -> dict[str, int]:
    return {name: limit.value for name, limit in limits.items()}


def named_limits(given: Mapping[str, int | str] | Sequence[str] | str | None) -> Mapping[str, int | str]:
    """Texts such as `cores=120` as a mapping."""
    if isinstance(given, Mapping):
        return given
    texts = [given] if isinstance(given, str) else given or []
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


def chosen_limits(overrides: Mapping[str, int | str] | None = None) -> dict[str, Limit]:
    limits = dict(LIMITS)
    for given, value in (overrides or {}).items():
        name = given.strip().lower().replace("-", "_")
        if name not in LIMITS:
            raise InputError(f"unknown limit '{given}'; the limits are {', '.join(LIMITS)}")
        if not str(value).strip().isdecimal() or int(value) < 1:
            raise InputError(
                f"limit {name} = {value!r}: give a whole number above zero, as in {name}={LIMITS[name].value}"
            )
        limits[name] = Limit(int(value), "set by the user")
    return limits
