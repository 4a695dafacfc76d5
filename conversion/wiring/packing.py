"""Merges a circuit into few Lava processes, with one port for the host."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.formats import WEIGHT_BITS
from spikeloom.conversion.wiring.circuit import Circuit, Place
from spikeloom.conversion.wiring.parts import INPUT, Dynamics, Group, Link, Port, Wiring, embedded, whole_links


class _Seat(NamedTuple):
    """The new location of a port or group: these `rows` of the `part`, which has `size` rows."""

    part: str
    rows: Array
    size: int


def pack(circuit: Circuit) -> Circuit:
    """Merge groups with equal dynamics. The output layer stays apart, since the host reads whole groups."""
    wiring = circuit.wiring
    port = Port(INPUT, sum(port.size for port in wiring.ports), any(port.is_graded for port in wiring.ports))
    seats = _seats(INPUT, {port.name: port.size for port in wiring.ports}, np.arange(port.size))
    results = {place.part for place in circuit.outputs if place.signal in circuit.stage.results}
    alike: dict[tuple[Dynamics, bool], list[Group]] = defaultdict(list)
    for group in wiring.groups:
        alike[group.dynamics, group.name in results].append(group)
    groups: list[Group] = []
    for (dynamics, _), members in alike.items():
        name = _name(members, {group.name for group in groups})
        order = _by_channel(members)
        seats |= _seats(name, {member.name: member.size for member in members}, np.argsort(order))
        bias = np.concatenate([member.bias for member in members])[order]
        groups.append(Group(name, dynamics, bias, sum(member.helpers for member in members)))

    def moved(place: Place) -> Place:
        return place._replace(part=seats[place.part].part, rows=seats[place.part].rows[place.rows])

    packed = Wiring((port,), tuple(groups), tuple(_merged_links(wiring.links, seats)), wiring.cycle)
    return replace(
        circuit, wiring=packed, inputs=tuple(map(moved, circuit.inputs)), outputs=tuple(map(moved, circuit.outputs))
    )


def _seats(part: str, sizes: dict[str, int], rows: Array) -> dict[str, _Seat]:
    own_rows = np.split(rows, np.cumsum(list(sizes.values()))[:-1])
    return {name: _Seat(part, own, len(rows)) for name, own in zip(sizes, own_rows, strict=True)}


def _by_channel(members: Sequence[Group]) -> Array:
    """Return an order that interleaves the members' neurons, so that cores fill evenly."""
    shares = []
    for member in members:
        copy, neuron = np.divmod(np.arange(member.size), member.size // member.copies)
        shares.append((copy + neuron % member.channels / member.channels) / member.copies)
    return np.argsort(np.concatenate(shares), kind="stable")


def _name(members: Sequence[Group], taken: set[str]) -> str:
    layers = dict.fromkeys(member.name.partition(".")[0] for member in members if not member.helpers)
    name = " + ".join(layers) or "helpers"
    names = itertools.chain([name], (f"{name} {number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken and name != INPUT)


def _merged_links(links: Sequence[Link], seats: dict[str, _Seat]) -> Iterator[Link]:
    """Yield the links between the merged groups. One that is not whole joins only others like it."""
    narrow: list[Link] = []
    totals: dict[tuple[str, str], scipy.sparse.csr_matrix] = {}
    for link in links:
        source = seats[link.source]
        target = seats[link.target]
        weights = embedded(link.weights, target.rows, source.rows, (target.size, source.size))
        if not link.is_whole:
            _join(narrow, Link(source.part, target.part, weights, link.exponent, bits=link.bits))
        else:
            ends = source.part, target.part
            totals[ends] = (weights * 2.0**link.exponent).astype(np.int64) + totals.get(ends, 0)
    yield from narrow
    for ends, weights in totals.items():
        # Even a link with no synapses stays, as Lava runs only processes that are connected.
        yield from list(whole_links(*ends, weights)) or [Link(*ends, weights.astype(np.int32), 0)]


def _join(links: list[Link], new: Link) -> None:
    for place, link in enumerate(links):
        is_alike = all(getattr(link, name) == getattr(new, name) for name in ("source", "target", "exponent", "bits"))
        if is_alike and not _clash(link, new):
            links[place] = replace(link, weights=link.weights + new.weights)
            return
    links.append(new)


def _clash(link: Link, other: Link) -> bool:
    if link.bits == WEIGHT_BITS:  # a product that rounds must be its target's only one in the link
        return bool((link.weights.getnnz(1) * other.weights.getnnz(1)).any())
    return bool(link.weights.multiply(other.weights).count_nonzero())
