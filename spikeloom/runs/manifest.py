"""A run's manifest, and the record of a training that has begun."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from spikeloom.base import storage
from spikeloom.base.errors import InputError
from spikeloom.conversion.fidelity import FidelitySummary
from spikeloom.graphs.data import Data
from spikeloom.graphs.dataset import Schema
from spikeloom.graphs.description import Description
from spikeloom.graphs.settings import ReadingSettings
from spikeloom.migrations.data import earlier_checksums
from spikeloom.migrations.manifests import upgrade_manifest, upgrade_start
from spikeloom.runs.summary_keys import UpdateSummary

_DATA_FIELDS = "classes", "schema", "decision_rule", "description", "notes", "warnings"


class TrainingLog(TypedDict):
    """Each epoch's loss, validation scores and seconds, and the epoch that was kept, counted from 1."""

    epochs: list[dict[str, float]]
    best_epoch: int


@dataclass(frozen=True, kw_only=True)
class TrainingStart:
    """What a training began with, so that it can be resumed.

    Attributes:
        settings: The options, in JSON's types. A model of the user's own has only the reading options.
        sets_ratio: Whether the user gave a ratio, so that the split was drawn even if the data has its own.
        schema: How the table was read.
        data_checksum: That of the prepared data. None if no table gives that data.
    """

    settings: dict[str, Any]
    schema: Schema
    sets_ratio: bool = False
    data_checksum: str | None = None

    @staticmethod
    def read(path: Path) -> "TrainingStart":
        content = upgrade_start(storage.load(path, "start").content)
        content["schema"] = Schema.from_json(content["schema"])
        return TrainingStart(**content)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"schema": self.schema.to_json()}


@dataclass(frozen=True, kw_only=True)
class Manifest(TrainingStart):
    """All that a finished run knows, apart from its arrays.

    `settings`, `schema` and `decision_rule` decide its answers. `description`, `notes` and `warnings` are for people.

    Attributes:
        kind: The kind of its data.
        training: None for a model of the user's own.
        float_scores: Those of the float model on the test examples. None without labels.
        agreement: On how many test examples the integer network answers differently.
        fidelity: How each layer's spikes and weights compare in float and in integers.
        update: For a run that `update` made, how it compares with the old one.
        files: The checksum of each file that belongs with it.
    """

    kind: str
    classes: tuple[str, ...]
    decision_rule: Mapping[str, Any]
    description: Description
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    training: TrainingLog | None = None
    float_scores: dict[str, Any] | None = None
    agreement: dict[str, int] | None = None
    fidelity: FidelitySummary | None = None
    update: UpdateSummary | None = None
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(data: Data, settings: Mapping[str, Any] = {}, **fields: Any) -> "Manifest":
        """Describe a run on this data. `settings` are the model's, to which the data's own are added."""
        fields |= {name: getattr(data, name) for name in _DATA_FIELDS}
        return Manifest(settings={**settings, **data.settings.to_json()}, kind=data.kind, **fields)

    @staticmethod
    def from_json(stored: dict[str, Any], path: Path) -> "Manifest":
        try:
            content = dict(upgrade_manifest(stored))
            content |= {name: tuple(content[name]) for name in ("classes", "notes", "warnings")}
            content["schema"] = Schema.from_json(content["schema"])
            return Manifest(**content)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path}: is not a valid manifest: {error}") from error

    @property
    def reading_settings(self) -> ReadingSettings:
        return ReadingSettings.from_json(self.settings)

    def data_fields(self) -> dict[str, Any]:
        """Return the fields of `Data` that the manifest holds."""
        return {name: getattr(self, name) for name in _DATA_FIELDS} | {"settings": self.reading_settings}


def data_checksum(data: Data) -> str:
    """Return a checksum that leaves out what processors round differently, such as fitted numbers' last digits."""
    content, arrays, features, _ = data.without_computed()
    rounded = json.loads(json.dumps(content), parse_float=lambda number: f"{float(number):.12g}")
    return storage.checksum(rounded, {**arrays, **features})


def require_same_data(data: Data, checksum: str, at_start: str | None, out: Path) -> None:
    """Refuse data whose `checksum` is not the one that the training or the search in `out` had `at_start`."""
    if at_start != checksum and all(at_start != earlier for earlier in earlier_checksums(data)):
        raise InputError(
            f"{out}: was started on other data, labels or features; --resume needs the same, and before format "
            "version 6 also the same kind of processor"
        )
