"""Reads and prepares the user's DATA for training."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from spikeloom.base.progress import log
from spikeloom.base.units import plural, size_text
from spikeloom.graphs.data import Data
from spikeloom.graphs.dataset import UNLABELLED, Schema
from spikeloom.graphs.description import Description
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.tasks.registry import TASKS, task_for
from spikeloom.training.models import MODELS
from spikeloom.training.settings import Settings

_FEW_VALIDATION_EXAMPLES = 20


def read(source: Any, settings: Settings, schema: Schema | None = None, **objects: Any) -> Any:
    """Read DATA into the dataset that the settings' task learns from."""
    return TASKS[settings.task].data_type.read(source, settings, schema, **objects)


def prepare(dataset: Any, settings: Settings, spill: Path | None = None) -> Data:
    """Give a dataset its targets, split and features.

    Args:
        spill: The folder in which large computed features are built, so that a run can take their file.
    """
    task = TASKS[settings.task]
    examples = replace(task.examples(dataset, settings), are_classes=task.reads_labels)
    data = task.data_type.prepare(dataset, examples, settings, spill)
    nouns = plural(data.noun)
    warnings = [*data.warnings, *MODELS[settings.model].data_warnings(settings, data)]
    held = len(data.split.validation)
    if held < _FEW_VALIDATION_EXAMPLES and not settings.keeps_last_epoch(held):
        warnings.append(
            f"the best epoch is chosen on only {held} validation {nouns}, so the choice is "
            f"mostly chance; label more {nouns}, or raise --validation-ratio"
        )
    data = replace(
        data,
        settings=ReadingSettings.from_json(settings.model_dump(mode="json")),
        decision_rule=dict(examples.facts),
        description=_common_figures(data, task.reads_labels) | data.description,
        notes=(*data.notes, *examples.notes),
        warnings=tuple(warnings),
    )
    log.info("Read %s", size_text(data.description))
    if settings.teacher != "none":
        data = task_for(data).taught(data)
    log_messages(data)
    return data


def log_messages(data: Data) -> None:
    for note in data.notes:
        log.info("Note: %s", note)
    for warning in data.warnings:
        log.warning("Warning: %s", warning)


def _common_figures(data: Data, has_classes: bool) -> Description:
    figures = {
        "kind": data.kind,
        "example": data.noun,
        plural(data.noun): len(data.ids),
        "classes": len(data.classes) if has_classes else 0,
        "labelled": int(np.count_nonzero(data.labels != UNLABELLED)) if has_classes else 0,
        "split": {name: len(examples) for name, examples in data.split._asdict().items()},
        "features": f"{data.channels:,} channels",
    }
    return cast(Description, figures)
