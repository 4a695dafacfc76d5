"""The task of giving each sequence a class."""

from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.graphs.data import Examples
from spikeloom.graphs.samples import SampleData
from spikeloom.tasks.classes.task import Classification
from spikeloom.tasks.settings import TaskSettings


class SequenceClassification(Classification):
    """Scores a sequence model that the user has trained, and that `convert_stack` or `import_nir` has converted."""

    name = "sequences"
    columns = "sample", "class", "confidence"
    data_type = SampleData
    model = None
    other_scores = ("micro_f1",)  # the same number as accuracy

    def examples(self, dataset: Any, settings: TaskSettings) -> Examples:
        raise InputError("samples come with their labels, from a SampleLoader")
