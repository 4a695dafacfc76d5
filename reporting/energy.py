"""Estimated energy: counted operations times published constants, one named table at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

SYNAPTIC_KINDS = "graded", "binary", "host"


class EnergyTable(NamedTuple):
    """One source's energy constants. `pj` prices each kind of work that `activity.py` counts."""

    title: str
    source: str
    constants: str
    pj: dict[str, float]


def _logic(number_format: str, multiply_add: float, add: float) -> EnergyTable:
    return EnergyTable(
        f"45 nm logic, {number_format}",
        "Horowitz, ISSCC 2014, as widely quoted; no memory traffic",
        f"Multiply-add {multiply_add} pJ, add {add} pJ. A graded operation is a multiply-add; a binary or host "
        "operation is an add. A neuron update is one of each, and a leak one more multiply-add.",
        {
            "graded": multiply_add,
            "binary": add,
            "host": add,
            "updates": multiply_add + add,
            "leaky_updates": multiply_add,
        },
    )


_SYNAPSE, _ACTIVE, _SPIKE = 23.6, 81.0, 1.7

TABLES = {
    "loihi1": EnergyTable(
        "Loihi 1",
        "Davies et al., IEEE Micro 2018, pre-silicon, as widely quoted",
        f"Synaptic operation {_SYNAPSE} pJ (a minimum; graded, host and helper operations are priced alike). Neuron "
        f"update {_ACTIVE:.0f} pJ, that of an active neuron: one with input or a potential, as nearly all here have. "
        f"Spike {_SPIKE} pJ.",
        dict.fromkeys((*SYNAPTIC_KINDS, "helper_ops"), _SYNAPSE)
        | {"updates": _ACTIVE, "spikes": _SPIKE, "helper_updates": _ACTIVE},
    ),
    "45nm_int8": _logic("int8", 0.23, 0.03),
    "45nm_float32": _logic("float32", 4.6, 0.9),
}

# Only to check our counts against SANA-FE's own, so it leaves out the host.
SANA_FE = EnergyTable(
    "SANA-FE's Loihi 1",
    "loihi.yaml in sanafe 2.2.13",
    "Synaptic operation 33.6 pJ, active neuron 72.8 pJ, spike 69.3 pJ, message to a core 111 pJ.",
    dict.fromkeys(("graded", "binary", "helper_ops"), 33.6)
    | {"updates": 72.8, "helper_updates": 72.8, "spikes": 69.3, "messages": 111.0},
)


def estimate_energy(stages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the totals for one example, and `stages` again with the energy of each."""
    priced = [
        {**stage, "pj": {name: price(stage["work"], table) for name, table in TABLES.items()}} for stage in stages
    ]
    # A host stage that does no work, such as the readout of a silent layer, has no row.
    kinds = dict.fromkeys([*(kind for stage in stages for kind in stage["work"]), *SYNAPTIC_KINDS])
    work = {kind: sum(stage["work"].get(kind, 0) for stage in stages) for kind in kinds}
    return {
        "synaptic_ops_per_node": sum(work[kind] for kind in SYNAPTIC_KINDS),
        "work_per_node": work,
        "estimated_pj_per_node": {name: price(work, table) for name, table in TABLES.items()},
        "helper_share": _helper_share(work),
        "stages": priced,
    }


def _helper_share(work: Mapping[str, float]) -> float:
    """Return the share of the energy, by Loihi 1's constants, that the chip's graph adds to the model's own."""
    helpers = price({kind: work.get(kind, 0) for kind in ("helper_ops", "helper_updates")}, TABLES["loihi1"])
    return helpers and helpers / price(work, TABLES["loihi1"])


def price(work: Mapping[str, float], table: EnergyTable) -> float:
    return sum(amount * table.pj.get(kind, 0) for kind, amount in work.items())
