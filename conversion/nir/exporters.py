"""Recognises the library that wrote a NIR file, and so the time step and the reset that the file leaves unsaid."""

from typing import Any

import numpy as np

SNNTORCH_DT = 1e-4
USUAL_STEPS = SNNTORCH_DT, 1e-6, 1e-3, 1.0
USUAL_STEPS_TEXT = (
    "With each library's defaults, that is --dt 1e-4 for snnTorch; --dt 1e-6 for Norse 1.1, which writes each tau "
    "times its own step; --dt 1e-3 for Norse's development branch; and --dt 1 --reset subtract for Sinabs"
)
_CLOSE = 1e-4  # files hold float32


def shown_step(graph: Any) -> float | None:
    """Return the time step that the neurons' constants show, or None. If they need no step, it is snnTorch's."""
    timed = [node for node in _nodes(graph, "LIF", "LI") if not np.isinf(node.tau).all()]
    # With r = 1 throughout, which is what Norse and Sinabs write, a tau of 1e-4 may be chance.
    is_shown = all(map(_is_like_snntorchs, timed)) and not all(np.allclose(node.r, 1) for node in timed)
    return SNNTORCH_DT if is_shown or not timed else None


def subtracting_exporter(graph: Any, dt: float) -> str | None:
    """Name the library that may have written the file, if its neurons reset by subtraction by default.

    Both write float32. A graph in float64, as NumPy makes one, is taken to mean what NIR defines.
    """
    neurons = _nodes(graph, "LIF", "IF")
    if not neurons or any(np.asarray(node.r).dtype != np.float32 for node in neurons):
        return None
    if is_like_snntorchs(graph, dt):
        return "snnTorch"
    # Norse's default IF has one r for the whole layer.
    if all((dt == 1 if hasattr(node, "tau") else np.ndim(node.r)) and np.all(node.r == 1) for node in neurons):
        return "Sinabs"
    return None


def is_like_snntorchs(graph: Any, dt: float) -> bool:
    """Return whether all the graph's neurons are as snnTorch writes them."""
    return dt == SNNTORCH_DT and all(map(_is_like_snntorchs, _nodes(graph, "LIF", "IF")))


def _is_like_snntorchs(node: Any) -> bool:
    return hasattr(node, "tau") and np.allclose(np.ravel(node.r), np.ravel(node.tau) / SNNTORCH_DT, _CLOSE, 0)


def _nodes(graph: Any, *kinds: str) -> list[Any]:
    return [node for node in graph.nodes.values() if type(node).__name__ in kinds]
