"""The chip's graph in Lava's own processes. The CPU simulator and Loihi 2 run this same graph."""

from collections.abc import Iterable
from typing import Any

import scipy.sparse
from lava.proc.graded.process import GradedReluVec, GradedVec
from lava.proc.lif.process import LIF, LIFReset
from lava.proc.sparse.process import Sparse
from lava.utils.weightutils import SignMode

from spikeloom.conversion.lava.graph import ProcessGraph
from spikeloom.conversion.stock_neuron import STATE_BITS
from spikeloom.conversion.wiring.parts import Group, Link, Wiring

GRADED_BITS = 24


def build_stock(wiring: Wiring, read: Iterable[str]) -> ProcessGraph:
    """Build the Lava processes for a wiring. The groups in `read` become its outputs."""
    graph = ProcessGraph({group.name: _neurons(group, wiring.cycle) for group in wiring.groups})
    for number, link in enumerate(wiring.links):
        synapses = _synapses(link, wiring.is_graded(link.source))
        graph.connect(link.source, synapses.s_in)
        synapses.a_out.connect(graph.processes[link.target].a_in)
        graph.processes[f"link {number}: {link.source} to {link.target}"] = synapses
    graph.outputs = {name: graph.processes[name].s_out for name in read}
    return graph


def build_synapses(weights: scipy.sparse.csr_matrix) -> ProcessGraph:
    """Build a Sparse process with weights from 1 to 255. It sums graded `values`, one Lava time step later."""
    synapses = Sparse(weights=weights, sign_mode=SignMode.EXCITATORY, num_message_bits=GRADED_BITS)
    return ProcessGraph(
        {"synapses": synapses}, {"values": [synapses.s_in]}, {"sums": synapses.a_out}, gives_values=True
    )


def _neurons(group: Group, cycle: int) -> Any:
    process, du, dv, vth, first_tick = group.dynamics
    shape = (group.size,)
    if group.dynamics.is_graded:
        return (GradedVec if process == "GradedVec" else GradedReluVec)(shape=shape, vth=vth)
    parameters = {"shape": shape, "du": du, "dv": dv, "vth": vth, "bias_mant": group.bias, "bias_exp": STATE_BITS}
    if process == "LIF":
        return LIF(**parameters)
    return LIFReset(**parameters, reset_interval=cycle, reset_offset=(first_tick + 1) % cycle)  # Lava counts from 1


def _synapses(link: Link, is_graded: bool) -> Any:
    bits = GRADED_BITS if is_graded else 0
    return Sparse(
        weights=link.weights,
        weight_exp=link.exponent,
        num_weight_bits=link.bits,
        sign_mode=SignMode.MIXED,
        num_message_bits=bits,
    )
