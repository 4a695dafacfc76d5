"""Sequence models whose files lacked the input's scale and shape, and how the readout treats time."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.network import Network
from spikeloom.conversion.quantizer import FloatChain
from spikeloom.conversion.stages.gather import Gather
from spikeloom.conversion.stages.readout import ReadoutTime
from spikeloom.conversion.stages.trees import TreeGather


def upgrade_sequence_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """Complete the chain from the stored loader and module, which alone held these facts."""
    model = checkpoint.model
    if not checkpoint.parts or not model or model.loader["kind"] not in ("SampleLoader", "SequenceLoader"):
        return checkpoint
    (chain,) = checkpoint.parts
    assert isinstance(chain, FloatChain)
    assert isinstance(chain.gather, TreeGather)
    if not _lacks_scale(chain.gather):
        return checkpoint
    channels = chain.inputs[0].channels // (2 if chain.gather.input_threshold else 1)
    gather = replace(chain.gather, unit=model.loader["arguments"]["unit"], shape=(channels,))
    return replace(checkpoint, parts=(replace(chain, gather=gather, readout_time=_readout_time(model.structure)),))


def upgrade_sequence_network(network: Network, checkpoint: Callable[[], Checkpoint]) -> Network:
    """Complete a network from its upgraded checkpoint, which is only then read. Its fingerprint stays the same."""
    if not network.chain or not _lacks_scale(network.chain.gather):
        return network
    _, neurons, readout = network.chain
    chain = checkpoint().parts[0]
    assert isinstance(chain, FloatChain)
    gather = replace(chain.gather, removed=network.chain.gather.removed)  # type: ignore[type-var]
    return Network((gather, neurons, replace(readout, time=chain.readout_time)))


def _lacks_scale(gather: Gather) -> bool:
    return isinstance(gather, TreeGather) and not gather.has_slots and gather.unit is None


def _readout_time(structure: Mapping[str, Any]) -> ReadoutTime:
    arguments = structure["arguments"]
    if structure["kind"] != "Composition":
        return "fixed"
    last = arguments["layers"].get(arguments["calls"][arguments["output"] - 1].get("layer"), {"kind": "Linear"})
    if last["kind"] == "CountReadout":
        return "mean" if last["arguments"]["mean"] else "count"
    return "fixed" if last["kind"] == "StepReadout" or "." in last["kind"] else "sum"  # a dot marks a user's class
