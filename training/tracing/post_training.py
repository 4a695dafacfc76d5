"""Post-training quantization of a float model, changing as few of its answers as possible."""

import itertools
from typing import NamedTuple

from torch import nn

from spikeloom.base.errors import CheckFailedError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.outliers import CEILINGS
from spikeloom.sim.executor import classify
from spikeloom.tasks.task import Task
from spikeloom.training.loaders.loader import Loader
from spikeloom.training.tracing.converting import checkpoint_of, model_logits

_CLOSE_ENOUGH = 0.01


class Conversion(NamedTuple):
    """A checkpoint, the `loader` whose features it reads, and messages for the user about how it was made."""

    checkpoint: Checkpoint
    loader: Loader
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def quantize_post_training(model: nn.Module, loader: Loader, task: Task) -> Conversion:
    """Quantize with each input scale and way of clipping outliers, and return the one that changes fewest answers.

    Answers are compared on the calibration samples. The search stops at the first that is close enough.
    """
    best = None
    fewest_changed = 2.0
    refusals = []
    nodes = loader.calibration_nodes
    expected = model_logits(model, loader.on("train"), nodes)
    candidates = itertools.chain([loader], loader.other_scales())
    for candidate, ceiling in ((candidate, ceiling) for candidate in candidates for ceiling in (None, *CEILINGS)):
        try:
            checkpoint = checkpoint_of(model, candidate, ceiling=ceiling)
        except CheckFailedError as error:  # no unit holds its potentials
            refusals.append(error)
            continue
        network = checkpoint.quantize()
        found = classify(network, candidate.graph.seen, nodes)[0] * network.scale
        changed = task.answers_differ(expected, found).mean()
        if changed < fewest_changed:
            best = Conversion(checkpoint, candidate, _notes(ceiling))
            fewest_changed = changed
        if changed <= _CLOSE_ENOUGH:
            break
    if best is None:
        raise refusals[0]
    return best


def _notes(ceiling: float | None) -> tuple[str, ...]:
    if ceiling is None:
        return ()
    if ceiling == CEILINGS[0]:
        return ("Outlying weights have projections of their own.",)
    return (f"Weights and biases were cut off at {ceiling:,} times the median size in their layer.",)
