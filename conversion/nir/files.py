"""Reading and writing NIR files."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.conversion.builder import MAX_CHANNELS
from spikeloom.conversion.network import Network
from spikeloom.conversion.nir.portable import portable_graph, portable_refusal
from spikeloom.conversion.nir.stepped import stepped_graph, stepped_refusal

EXACT_FORMS = {"stepped": (stepped_refusal, stepped_graph), "portable": (portable_refusal, portable_graph)}
_MAX_ARRAY_VALUES = MAX_CHANNELS**2
_MAX_FILE_VALUES = 2 * _MAX_ARRAY_VALUES


def export_nir(network: Network, path: Path, form: str = "stepped") -> None:
    """Write one of the `EXACT_FORMS`."""
    refusal_of, graph_of = EXACT_FORMS[form]
    if network.chain is None:
        raise InputError("NIR cannot express the host's work between two spiking stages; SpikeNet and StreamNet export")
    if network.chip_refusal:
        raise InputError(f"the network cannot be exported: {network.chip_refusal}")
    if refusal := refusal_of(network):
        raise InputError(refusal)
    write_nir(network, path, partial(graph_of, chain=network.chain))


def write_nir(network: Network, path: Path, graph_of: Callable[[Any], Any]) -> None:
    """Write the graph that a function builds from the `nir` package, with the network's readout in its metadata."""
    assert network.chain
    nir, readout = _nir(), network.chain.readout
    graph = graph_of(nir)
    graph.metadata |= {"readout_weights": readout.weights, "readout_bias": readout.bias, "readout_scale": readout.scale}
    if readout.leak is not None:
        graph.metadata["readout_leak"] = readout.leak
    with storage.replacing(path) as scratch:
        nir.write(scratch, graph)


def is_nir_export(path: Path) -> bool:
    """Return whether `export_nir` wrote the file, and not another library."""
    _nir()
    import h5py  # NIR's files are HDF5, and it comes with the nir package

    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return "node/metadata/readout_source" in file


def read_nir(path: Path) -> Any:
    nir = _nir()
    if not path.is_file():
        raise InputError(f"{path}: is not a file")
    try:
        _require_small(path)
        graph = nir.read(path, type_check=False)  # exporters leave a layer's size open, which the check refuses
    except InputError:
        raise
    except Exception as error:  # the reader fails in many ways, assertions among them
        raise InputError(f"{path}: is not a NIR file that nir {nir.__version__} can read ({error})") from error
    if not isinstance(graph, nir.NIRGraph):
        raise InputError(f"{path}: holds a single {type(graph).__name__} node, not a graph")
    return graph


def _require_small(path: Path) -> None:
    """Refuse a file whose arrays declare too many values. They are compressed, so the file's size says little."""
    import h5py

    def arrays(group: Any) -> Iterator[Any]:
        for item in group.values():
            yield from [item] if isinstance(item, h5py.Dataset) else arrays(item)

    total = 0
    with h5py.File(path) as file:
        for array in arrays(file["node"]):
            values = math.prod(array.shape) * math.ceil(array.dtype.itemsize / 8)
            total += values
            if values > _MAX_ARRAY_VALUES:
                raise InputError(
                    f"{path}: {array.name.removeprefix('/node/nodes/')} is {list(array.shape)}, "
                    f"above the limit of {_MAX_ARRAY_VALUES:,} values"
                )
            if total > _MAX_FILE_VALUES:
                raise InputError(f"{path}: its arrays hold more than the limit of {_MAX_FILE_VALUES:,} values")


def _nir() -> Any:
    try:
        import nir
    except ImportError as error:
        raise UnavailableError("the nir package is not installed; add it with: pip install 'nir>=1.0.7'") from error
    return nir
