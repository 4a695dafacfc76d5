"""The tasks of a sequence model that the user has trained, and that `convert_stack` or `import_nir` has converted."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.data import Data, Examples
from spikeloom.graphs.samples import SampleData
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.settings import TaskSettings
from spikeloom.tasks.task import Baseline, BaselineResult, Task

if TYPE_CHECKING:
    from torch import Tensor

_LARGE_DIFFERENCE = 1 / 4  # of the outputs' spread


class SequenceClassification(Classification):
    """Gives each sequence a class."""

    name = "sequences"
    columns = "sample", "class", "confidence"
    data_type = SampleData
    model = None
    other_scores = ("micro_f1",)  # the same number as accuracy

    def examples(self, dataset: Any, settings: TaskSettings) -> Examples:
        raise InputError("samples come with their labels, from a SampleLoader")


def _mean_answers(dataset: Any, data: Data, settings: Any) -> BaselineResult:
    targets = data.labels[data.split.test]
    mean = targets.reshape(-1, len(data.classes)).mean(0)
    return BaselineResult(np.resize(mean, targets.shape))


class SequenceRegression(Task):
    """Gives real values for each sequence, or for each of its steps. A row of logits then holds step after step."""

    name = "sequence-values"
    metrics: Mapping[str, str] = {"r2": "R²", "rmse": "Root mean square error", "mae": "Mean absolute error"}
    columns = "sample", "value"
    data_type = SampleData
    model = None
    teachers = ()
    baselines: Mapping[str, Baseline] = {"mean": Baseline("The test targets' mean", _mean_answers, is_quick=True)}
    other_scores = "rmse_of_mean", "mae_of_mean"

    def examples(self, dataset: Any, settings: TaskSettings) -> Examples:
        raise InputError("samples come with their targets, from a SampleLoader")

    def loss(self, model: Any, inputs: Any, labels: "Tensor") -> "Tensor":
        outputs: Tensor = model(inputs)
        return ((outputs.sum(0) if outputs.ndim > labels.ndim else outputs) - labels).square().mean()

    def score(self, labels: Array, logits: Array, outputs: Sequence[str]) -> dict[str, Any]:
        """Score all values together, beside always answering each output's mean. R² compares the two."""
        targets = labels.reshape(-1, len(outputs))
        errors, spread = logits.reshape(targets.shape) - targets, targets - targets.mean(0)
        rmse, rmse_of_mean = (float(np.sqrt(np.square(values).mean())) for values in (errors, spread))
        return {
            "r2": 1 - (rmse / rmse_of_mean) ** 2 if rmse_of_mean else float(not rmse),
            "rmse": rmse,
            "mae": float(np.abs(errors).mean()),
            "rmse_of_mean": rmse_of_mean,
            "mae_of_mean": float(np.abs(spread).mean()),
        }

    def predictions(self, logits: Array, outputs: Sequence[str]) -> Sequence[Array]:
        return [logits]

    def header(self, data: Data) -> list[str]:
        return ["sample", *(["step"] if data.description.get("targets") == "each step" else []), *data.classes]

    def table(self, data: Data, ids: Sequence[str], predictions: Sequence[Array]) -> pd.DataFrame:
        values = predictions[0].reshape(-1, len(data.classes))
        steps = len(values) // len(ids)
        places = {"sample": np.repeat(np.array(ids, object), steps), "step": np.tile(np.arange(steps), len(ids))}
        return pd.DataFrame(places | dict(zip(data.classes, values.T, strict=True)), columns=self.header(data))

    def answers_differ(self, logits: Array, others: Array) -> Array:
        spread = np.sqrt(logits.var(0).mean()) or logits.std() or np.abs(logits).max()
        differs: Array = np.sqrt(np.square(logits - others).mean(1)) > _LARGE_DIFFERENCE * spread
        return differs

    def warnings(self, graph: Data, nodes: Array, logits: Array) -> list[str]:
        scores = self.score(graph.labels[nodes], logits, graph.classes)
        if scores["r2"] > 0 or not scores["rmse_of_mean"]:
            return []
        return [
            f"the network does not beat the targets' mean: its root mean square error is {scores['rmse']:.4g}, "
            f"and that of always answering the mean is {scores['rmse_of_mean']:.4g}"
        ]
