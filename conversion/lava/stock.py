"""The chip's graph in Lava's own processes. The CPU simulator and Loihi 2 run this same graph."""

from typing import Any

import scipy.sparse
from lava.proc.graded.process import GradedReluVec, GradedVec
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import Sparse
from lava.utils.weightutils import SignMode

from spikeloom.conversion.circuit import CLOCK, Circuit, Group, Link
from spikeloom.conversion.formats import ONE
from spikeloom.conversion.lava.graph import ProcessGraph

GRADED_BITS = 24
_DECAY_UNIT = 4096


def build_stock(circuit: Circuit, copies: int) -> ProcessGraph:
    graph = ProcessGraph({group.name: _neurons(group, copies, circuit.cycle) for group in circuit.groups})
    for number, link in enumerate(circuit.links):
        synapses = graph.processes[f"link {number}: {link.source} to {link.target}"] = _synapses(link, copies)
        graph.connect(link.source, synapses.s_in)
        synapses.a_out.connect(graph.processes[link.target].a_in)
    graph.outputs = {name: graph.processes[name].s_out for name in circuit.latency}
    return graph


def build_synapses(weights: scipy.sparse.csr_matrix) -> ProcessGraph:
    """Weights from 1 to 255 between graded `values` and their `sums`, which come one tick later."""
    synapses = Sparse(weights=weights, sign_mode=SignMode.EXCITATORY, num_message_bits=GRADED_BITS)
    return ProcessGraph(
        {"synapses": synapses}, {"values": [synapses.s_in]}, {"sums": synapses.a_out}, gives_values=True
    )


def _neurons(group: Group, copies: int, cycle: int) -> Any:
    shape = (copies * group.size,)
    if group.kind in ("value", "rectifier"):
        return (GradedVec if group.kind == "value" else GradedReluVec)(shape=shape, vth=0)
    # Lava adds 1 to du, and counts time steps from 1.
    dynamics = {"du": _DECAY_UNIT - 1 - group.decay * (_DECAY_UNIT // ONE), "dv": _DECAY_UNIT, "vth": 0}
    if group.kind == "comparator":
        return LIF(shape=shape, **dynamics)
    return LIFReset(shape=shape, reset_interval=cycle, reset_offset=(group.first_tick + 1) % cycle, **dynamics)


def _synapses(link: Link, copies: int) -> Any:
    stack = scipy.sparse.vstack if link.source == CLOCK else scipy.sparse.block_diag
    if link.is_projection:
        sign_mode = SignMode.MIXED
    else:
        sign_mode = SignMode.INHIBITORY if link.weights.data[0] < 0 else SignMode.EXCITATORY
    return Sparse(
        weights=stack([link.weights] * copies, format="csr"),
        weight_exp=link.exponent,
        sign_mode=sign_mode,
        num_message_bits=GRADED_BITS if link.is_graded else 0,
    )
