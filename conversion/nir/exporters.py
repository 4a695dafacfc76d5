"""Recognises the library that wrote a NIR file, and so the time step and the reset that the file leaves unsaid."""

from typing import Any

import numpy as np

from spikeloom.conversion.nir.structure import INTEGRATORS, NEURONS, kind_of, leaves

SNNTORCH_DT = 1e-4
USUAL_STEPS = SNNTORCH_DT, 1e-6, 1e-3, 1.0
USUAL_STEPS_TEXT = (
    "With each library's defaults, that is --dt 1e-4 for snnTorch; --dt 1e-6 for Norse 1.1, which writes each tau "
    "times its own step; --dt 1e-3 for Norse's development branch; and --dt 1 --reset subtract for Sinabs"
)
_CLOSE = 1e-4  # files hold float32


def shown_step(graph: Any) -> float | None:
    """Return the time step that the neurons' constants show, or None. If they need no step, it is snnTorch's."""
    nodes = _nodes(graph, *NEURONS, *INTEGRATORS)
    timed = [node for node in nodes if hasattr(node, "tau_syn") or not np.isinf(_tau(node)).all()]
    # With r = 1 throughout, which is what Norse and Sinabs write, a tau of 1e-4 may be chance.
    is_shown = all(map(_is_like_snntorchs, timed)) and not all(np.allclose(node.r, 1) for node in timed)
    return SNNTORCH_DT if is_shown or not timed else None


def subtracting_exporter(graph: Any, dt: float) -> str | None:
    """Name the library that may have written the file, if its neurons reset by subtraction by default.

    Both write float32 neurons, but for snnTorch's recurrent ones. Any other graph in float64, as NumPy makes one,
    is taken to mean what NIR defines.
    """
    neurons = _nodes(graph, *NEURONS)
    is_single = all(np.asarray(node.r).dtype == np.float32 for node in neurons)
    has_snntorchs_loop = any(name.endswith(".w_rec") for name, _ in leaves(graph))
    if is_like_snntorchs(graph, dt) and (is_single or has_snntorchs_loop):
        return "snnTorch"
    # Norse's default IF has one r for the whole layer.
    are_like_sinabss = (
        (dt == 1 if hasattr(node, "tau") else kind_of(node) == "IF" and np.ndim(node.r)) and np.all(node.r == 1)
        for node in neurons
    )
    return "Sinabs" if is_single and all(are_like_sinabss) else None


def is_like_snntorchs(graph: Any, dt: float) -> bool:
    """Return whether all the graph's neurons are as snnTorch writes them."""
    return dt == SNNTORCH_DT and all(map(_is_like_snntorchs, _nodes(graph, *NEURONS)))


def has_norses_synapses(graph: Any) -> bool:
    """Return whether its synapses are as Norse writes them. They take their input at once, which `w_in` omits."""
    nodes = _nodes(graph, "CubaLIF", "CubaLI")
    return bool(nodes) and all(
        np.asarray(node.r).dtype == np.float32 and np.all(node.r == 1) and np.all(node.w_in == 1) for node in nodes
    )


def _is_like_snntorchs(node: Any) -> bool:
    return kind_of(node) not in ("IF", "I") and np.allclose(np.ravel(node.r), _tau(node) / SNNTORCH_DT, _CLOSE, 0)


def _tau(node: Any) -> Any:
    return np.ravel(getattr(node, "tau_mem", getattr(node, "tau", np.inf)))


def _nodes(graph: Any, *kinds: str) -> list[Any]:
    return [node for _, node in leaves(graph) if kind_of(node) in kinds]
