"""The layout that all lines of a summary share."""

from collections.abc import Mapping
from typing import Any

from spikeloom.base.units import plural


def line(title: str, text: str) -> str:
    return f"{title:<10} {text}"


def differences(check: Mapping[str, Any], noun: str) -> str:
    return "{mismatches:,} spikes differ, of {spikes:,} on {nodes:,} {nouns}".format(**check, nouns=plural(noun))
