"""The base class of prepared data: examples with ids, targets and a split. Each kind is a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from typing_extensions import Self

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.storage import StoredFile
from spikeloom.base.units import plural
from spikeloom.graphs.dataset import UNLABELLED, Schema
from spikeloom.graphs.description import Description
from spikeloom.graphs.settings import RATIOS, ReadingSettings
from spikeloom.graphs.source import NetworkInputs
from spikeloom.graphs.splits import Split

SplitPart = Literal["train", "validation", "test", "all"]
DATA_KINDS: dict[str, type["Data"]] = {}
"""Every subclass of `Data`, by the `kind` that a run stores."""


@dataclass(frozen=True)
class Examples:
    """What a task wants learned from a dataset.

    Attributes:
        labels: The targets: an array of integers or floats, with a row for each example.
        outputs: A name for each logit. They decide the size of the model's readout.
        split: The examples to train on, to validate on and to test on.
        class_weights: If the labels are classes, a weight for each. Computed features are then chosen to suit them.
        notes: What was decided, for the report.
        facts: What the task needs again later, in JSON's types. The run stores them, and `for_run` gets them.
        are_classes: Whether the labels are classes. It is set from the task's `reads_labels`.
    """

    labels: Array
    outputs: tuple[str, ...]
    split: Split
    class_weights: Array | None = None
    notes: Sequence[str] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    are_classes: bool = False


class StoredData(NamedTuple):
    """What a run's files hold of its data.

    Attributes:
        content: Anything in JSON's types.
        arrays: Arrays by name. The run adds `labels`, `train`, `validation` and `test`.
        features: Large arrays, which go in a file of their own and are mapped into memory.
        features_file: A file that already holds `features`.
    """

    content: dict[str, Any]
    arrays: dict[str, Array]
    features: Mapping[str, Array] = {}
    features_file: StoredFile | None = None


class StandIns(NamedTuple):
    """Labelled examples, at `positions` in `inputs`, that resemble the new ones which `is_for` marks."""

    inputs: NetworkInputs
    positions: Array
    is_for: Array


class Extension(NamedTuple):
    """New examples for `predict`: those at `positions` in `data`. `counts` go into the summary.

    Attributes:
        stand_ins: For examples that are unlike those of training, if there are any.
    """

    data: "Data"
    positions: Array
    counts: Mapping[str, int] = {}
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    stand_ins: StandIns | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Data(ABC):
    """Examples that are ready to learn from. Elsewhere an example is its position in `ids`.

    Attributes:
        kind: The name under which a run stores this class.
        noun: What messages and the report call one example.
        options: The reading options that apply. Any other is refused.
        labels: Each example's position in `classes`, or -1. Another task has its own targets here.
        classes: The name of each of a model's outputs.
        split: The examples for `train`, `validation` and `test`.
        settings: The options that it was prepared with.
        schema: How its table was read.
        decision_rule: What the task chose on the training and validation examples, such as thresholds.
        description: Figures for the summary and the report. Like `notes` and `warnings`, they decide nothing.
        pseudo_labels: With a teacher, the class to learn for each example, or -1. They are not stored.
    """

    kind: ClassVar[str]
    noun: ClassVar[str]
    options: ClassVar[frozenset[str]] = frozenset({"task", "labels", "seed", *RATIOS})

    labels: Array
    classes: tuple[str, ...]
    split: Split
    settings: ReadingSettings = field(default_factory=ReadingSettings.model_construct)
    schema: Schema = field(default_factory=Schema)
    decision_rule: dict[str, Any] = field(default_factory=dict)
    description: Description = field(default_factory=lambda: Description())
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    pseudo_labels: Array | None = None

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            earlier = DATA_KINDS.get(cls.kind, cls)
            if repr(earlier) != repr(cls):  # a notebook may define one class twice
                raise InputError(f"there is already a kind of data named '{cls.kind}'")
            DATA_KINDS[cls.kind] = cls

    def __repr__(self) -> str:
        sizes = f"{plural(self.noun)}={len(self.ids)}, channels={self.channels}, classes={len(self.classes)}"
        return f"{type(self).__name__}({sizes})"

    @classmethod
    def read(cls, source: Any, settings: Any, schema: Schema | None = None, **objects: Any) -> Any:
        """Read the user's DATA into a dataset, which the task's `examples` and `prepare` then get.

        Args:
            schema: If given, how an earlier table was read, which this one must follow.
            objects: `labels`, `features` or `split`, where they were given as objects and not as files.
        """
        raise InputError(f"{plural(cls.noun)} cannot be read from a file")

    @classmethod
    def describe(cls, dataset: Any, settings: Any) -> dict[str, Any]:
        """Describe a dataset for `inspect`."""
        raise InputError(f"inspect cannot describe {plural(cls.noun)}")

    @classmethod
    def prepare(cls, dataset: Any, examples: Examples, settings: Any, spill: Path | None) -> Self:
        """Build the data from what `read` gave. Large features may be kept in the folder `spill`."""
        raise InputError(f"{plural(cls.noun)} cannot be prepared for training")

    @abstractmethod
    def save(self) -> StoredData:
        """Return what `load` needs beyond the fields of `Data` itself."""

    @classmethod
    @abstractmethod
    def load(cls, stored: StoredData, **fields: Any) -> Self:
        """Rebuild the data from what `save` gave. `fields` are those of `Data` itself."""

    def read_later(self, source: Any, options: Mapping[str, Any]) -> Any:
        """Read the DATA of `predict`. `options` are that command's, and are None unless given."""
        if given := [name for name, value in options.items() if value is not None]:
            raise InputError(f"a run on {plural(self.noun)} takes no {given[0]} when it predicts")
        return self.read(source, self.settings.model_copy(update={"labels": None}), self.schema)

    def extend(self, dataset: Any) -> Extension:
        """Return the examples to predict in a dataset that `read_later` gave."""
        raise InputError(f"a run on {plural(self.noun)} cannot take new ones")

    @property
    @abstractmethod
    def whole(self) -> NetworkInputs:
        """The network's inputs for all examples."""

    @property
    def seen(self) -> NetworkInputs:
        """The inputs that training may read."""
        return self.whole

    @property
    def ids(self) -> Sequence[str]:
        return self.whole.ids

    @property
    def channels(self) -> int:
        """The number of input channels."""
        return self.whole.channels

    def feature_operations(self) -> list[float]:
        """Return the multiply-adds per example that computing each time step's features took."""
        return []

    def id_columns(self, ids: Sequence[str]) -> dict[str, list[str]]:
        """Return the columns that name these examples in a table."""
        return {self.noun: list(ids)}

    def part(self, name: SplitPart) -> Array:
        """Return the examples of one part of the split. With a teacher, `train` has all that have a pseudo-label."""
        if name not in get_args(SplitPart):
            raise InputError(f"part = {name!r}: choose {', '.join(get_args(SplitPart))}")
        if name == "all":
            return np.arange(len(self.ids))
        if name == "train" and self.pseudo_labels is not None:
            return np.flatnonzero(self.pseudo_labels != UNLABELLED)
        examples: Array = getattr(self.split, name)
        return examples

    def positions(self, ids: Sequence[Any]) -> Array:
        """Find the examples that have these ids."""
        for name in ids:
            if str(name) not in self._positions:
                raise InputError(f"the data has no {self.noun} {name!r}")
        return np.array([self._positions[str(name)] for name in ids], np.int64)

    def with_messages(self, notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> Self:
        """Return a copy with more notes at the end, and more warnings at the front."""
        return replace(self, notes=(*self.notes, *notes), warnings=(*warnings, *self.warnings))

    def stored(self) -> StoredData:
        """Return all that a run's two data files hold."""
        own = self.save()
        return own._replace(arrays=own.arrays | {"labels": self.labels, **self.split._asdict()})

    def without_computed(self) -> StoredData:
        """Return what is `stored`, less any features that follow from the rest. Processors round those differently."""
        return self.stored()

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.ids)}
