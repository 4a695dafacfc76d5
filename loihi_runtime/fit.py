"""An estimate of what the chip's graph takes of one chip. Intel's compiler has the last word.

Each group of neurons has cores of its own. On a core, each source's synapses fill whole words.
"""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.conversion.circuit import Circuit, Group
from spikeloom.conversion.lowering import MOST_SYNAPSES, count_synapses, lower
from spikeloom.conversion.network import Network
from spikeloom.loihi_runtime.limits import Limit

_REMEDY = "use smaller --widths or --fanouts, or fewer feature dimensions"


@dataclass(frozen=True)
class _Placement:
    """One copy of a group spans `parts` cores, or else `sharers` copies share one."""

    group: Group
    synapses: int
    words: int
    parts: int
    sharers: int
    widest_fan_in: int

    def cores(self, copies: int) -> int:
        return self.parts * math.ceil(copies / self.sharers)


def assess_fit(network: Network, limits: Mapping[str, Limit], fallback: bool = False) -> dict[str, Any]:
    """Amounts are for one copy of the graph. `problem` is None if it fits."""
    most = {name: limit.value for name, limit in limits.items()}
    shared: dict[str, Any] = {"limits": {name: limit._asdict() for name, limit in limits.items()}, "fallback": fallback}
    shared["sample"] = network.sample_name
    synapses = sum(map(count_synapses, network.spiking_stages))
    if synapses > MOST_SYNAPSES:
        cores = math.ceil(synapses / most["synapses_per_word"] / most["words_per_core"])
        problem = f"one tree has {synapses:,} synapses, above the limit {MOST_SYNAPSES:,}, and needs {cores:,} cores"
        return shared | {"fits": False, "cores": cores, "trees_per_chip": 0, "problem": f"{problem}; {_REMEDY}"}

    circuits = [lower(stage, fallback) for stage in network.spiking_stages]
    placements = [_place(circuit, group, most) for circuit in circuits for group in circuit.groups]
    synapses = sum(placement.synapses for placement in placements)

    def is_too_many(copies: int) -> bool:
        return sum(p.cores(copies) for p in placements) > most["cores"] or synapses * copies > most["synapses"]

    problem_found = _problem(placements, most)
    copies = 0 if problem_found else bisect.bisect_left(range(1, most["synapses"] + 1), True, key=is_too_many)
    return shared | {
        "fits": problem_found is None,
        "problem": problem_found,
        "cores": sum(placement.cores(1) for placement in placements),
        "neurons": sum(placement.group.size for placement in placements),
        "synapses": synapses,
        "words": sum(placement.words for placement in placements),
        "copies": copies,
        "trees_per_chip": copies * min(circuit.lanes for circuit in circuits),
        "input_values_per_step": sum(s.slots * s.channels for circuit in circuits for s in circuit.stage.inputs),
        "clock_values_per_step": sum(circuit.clock.shape[1] for circuit in circuits),
        "populations": [
            {"name": p.group.name, "kind": p.group.kind, "is_helper": p.group.name != p.group.owner}
            | {"neurons": p.group.size, "synapses": p.synapses, "words": p.words, "cores": p.cores(1)}
            for p in placements
        ],
        "projections": [
            {"source": link.source, "target": link.target, "synapses": int(link.weights.nnz), "words": words}
            | {"cores": words / most["words_per_core"]}
            for circuit in circuits
            for link in circuit.links
            if link.is_projection and (words := int(_words(link.weights.tocoo(), 1, most)[0]))
        ],
    }


def fit_table(fit: Mapping[str, Any]) -> str:
    rows = [(row["name"], row) for row in fit.get("populations", ())]
    rows += [(f"All, for one {fit['sample']}", fit)] if rows else []
    rows += [(f"{row['source']} to {row['target']}", row) for row in fit.get("projections", ())]
    columns = "neurons", "synapses", "words", "cores"
    width = max((len(title) for title, _ in rows), default=0)
    lines = [f"{'Estimated fit':<{width}}" + "".join(f"{column:>11}" for column in columns)]
    for title, row in rows:
        lines.append(
            f"{title:<{width}}" + "".join(f"{round(row[c], 2):>11,}" if c in row else " " * 11 for c in columns)
        )
    if fit["fits"]:
        lines.append(
            "{trees_per_chip:,} {sample}s fit a chip. Each step, the host sends up to {input_values_per_step:,} values "
            "for each {sample} and {clock_values_per_step:,} for all.".format(**fit)
        )
    return "\n".join(lines) if rows else ""


def _words(weights: scipy.sparse.coo_matrix, parts: int, most: Mapping[str, int]) -> Array:
    """Words on each of `parts` cores that share the rows evenly."""
    core = weights.row.astype(np.int64) * parts // weights.shape[0]
    counts = scipy.sparse.csr_matrix((np.ones(len(core), np.int64), (core, weights.col)), (parts, weights.shape[1]))
    counts.data = -(-counts.data // most["synapses_per_word"])
    return np.asarray(counts.sum(1)).ravel()


def _place(circuit: Circuit, group: Group, most: Mapping[str, int]) -> _Placement:
    incoming = scipy.sparse.hstack([link.weights for link in circuit.links if link.target == group.name], "coo")
    parts = math.ceil(group.size / most["neurons_per_core"])
    while (words := _words(incoming, parts, most)).max() > most["words_per_core"] and parts < group.size:
        parts = min(max(parts + 1 + parts // 32, math.ceil(words.sum() / most["words_per_core"])), group.size)
    total = int(words.sum())
    sharers = min(most["neurons_per_core"] // group.size, most["words_per_core"] // total) if parts == 1 else 1
    return _Placement(group, int(incoming.nnz), total, parts, max(sharers, 1), int(np.bincount(incoming.row).max()))


def _problem(placements: list[_Placement], most: Mapping[str, int]) -> str | None:
    widest = max(placements, key=lambda placement: placement.widest_fan_in)
    if widest.widest_fan_in > most["words_per_core"]:
        return (
            f"one neuron of {widest.group.name} needs {widest.widest_fan_in:,} words of synapse memory, above a "
            f"core's limit of {most['words_per_core']:,}; {_REMEDY}"
        )
    largest = max(placements, key=lambda placement: placement.synapses)
    for name, amount in (
        ("cores", sum(p.cores(1) for p in placements)),
        ("synapses", sum(p.synapses for p in placements)),
    ):
        if amount > most[name]:
            return (
                f"one tree needs {amount:,} {name}, above the limit {most[name]:,}; the largest population is "
                f"{largest.group.name}, with {largest.synapses:,} synapses; {_REMEDY}"
            )
    return None
