"""Reading and writing a run's files."""

import errno
import importlib.metadata
import os
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, overload

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.base.threads import parallel_map
from spikeloom.base.version import VERSION
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.files import fingerprint, load_checkpoint, load_network, save_checkpoint, save_network
from spikeloom.conversion.network import Network
from spikeloom.graphs.data import DATA_KINDS, Data, StoredData
from spikeloom.graphs.splits import Split
from spikeloom.migrations.checkpoints import decode_checkpoint
from spikeloom.migrations.data import upgrade_data
from spikeloom.migrations.results import upgrade_result
from spikeloom.migrations.sequences import upgrade_sequence_checkpoint, upgrade_sequence_network
from spikeloom.runs import staging
from spikeloom.runs.manifest import Manifest
from spikeloom.runs.outputs import require_writable
from spikeloom.runs.ownership import is_foreign, is_stored
from spikeloom.runs.results import ComparisonResult, SimulationResult
from spikeloom.sim.backends import BACKENDS
from spikeloom.tasks.registry import bound_task
from spikeloom.tasks.task import Task

PathLike = str | os.PathLike[str]

_LIBRARIES = "torch", "numpy", "scipy", "numba", "scikit-learn", "pandas", "lava-nc"


def as_path(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise InputError(f"{name!r} is not the name of a file or folder")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def write_run(folder: Path, manifest: Manifest, data: Data, checkpoint: Checkpoint) -> None:
    """Write a run's data, checkpoint and manifest. A file that already holds the features is moved in."""
    content, arrays, features, features_file = data.stored()
    files = {staging.GRAPH: storage.save(folder / staging.GRAPH, "graph", content, arrays)}
    if features_file:
        with staging.as_input_error(folder):
            features_file.path.replace(folder / staging.FEATURES)
        files[staging.FEATURES] = features_file.checksum
    else:
        files[staging.FEATURES] = storage.save(folder / staging.FEATURES, "features", {}, features)
    files[staging.CHECKPOINT] = save_checkpoint(folder / staging.CHECKPOINT, checkpoint)
    versions = {"spikeloom": VERSION, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    storage.save(folder / staging.MANIFEST, "run", replace(manifest, versions=versions, files=files).to_json())


class Run:
    """A finished run. Each file is read when first needed, and checked to belong with the others.

    Attributes:
        is_read_only: Writing to it has failed, so results are only held in memory.
        damaged_results: By name, what is wrong with each result that was asked for and could not be read.
    """

    def __init__(self, folder: PathLike) -> None:
        self.path = as_path(folder)
        with staging.as_input_error(self.path):
            if not self.path.is_dir():
                raise InputError(f"{self.path}: is not a folder; RUN is the folder that --out named")
            staging.settle(self.path)
            if not staging.is_finished(self.path):
                if is_stored(self.path / staging.SEARCH):
                    raise InputError(f"{self.path}: its search has not finished; go on with `search --resume`")
                if staging.unfinished(self.path):
                    raise InputError(f"{self.path}: its training has not finished; go on with `train --resume`")
                raise InputError(f"{self.path}: is not a run, as it has no {staging.MANIFEST}")
        stored = storage.load(self.path / staging.MANIFEST, "run")
        self.manifest = Manifest.from_json(stored.content, self.path / staging.MANIFEST)
        self._checksum = stored.checksum
        self.is_read_only = False
        self.damaged_results: dict[str, str] = {}
        self._fresh_results: dict[str, dict[str, Any]] = {}

    @cached_property
    def data(self) -> Data:
        manifest = self.manifest
        _ = self.task  # a plug-in brings its kind of data with its task
        if manifest.kind not in DATA_KINDS:
            raise InputError(f"{self.path}: holds data of the kind '{manifest.kind}'; import its class first")
        files = (staging.GRAPH, "graph"), (staging.FEATURES, "features")
        file, features = parallel_map(lambda name_and_kind: self._load(*name_and_kind), files)
        stored = StoredData(file.content, file.arrays, features.arrays)
        stored = upgrade_data(stored, manifest.kind, manifest.reading_settings, manifest.description)
        split = Split(*(stored.arrays[part] for part in Split._fields))
        return DATA_KINDS[manifest.kind].load(
            stored, labels=stored.arrays["labels"], split=split, **manifest.data_fields()
        )

    @cached_property
    def task(self) -> Task:
        return bound_task(self.manifest.settings["task"], self.manifest.description, self.manifest.decision_rule)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        decoder = partial(decode_checkpoint, settings=self.manifest.settings)
        checkpoint, checksum = load_checkpoint(self.path / staging.CHECKPOINT, decoder)
        self._require_own(staging.CHECKPOINT, checksum)
        return upgrade_sequence_checkpoint(checkpoint)

    @cached_property
    def network(self) -> Network:
        network = load_network(self.path / staging.NETWORK, self.manifest.files[staging.CHECKPOINT])
        return upgrade_sequence_network(network, lambda: self.checkpoint)

    @property
    def is_converted(self) -> bool:
        return (self.path / staging.NETWORK).exists() and staging.result_file(self.path, "fit").exists()

    def save_network(self, network: Network) -> None:
        with self._if_writable(), self.unchanged():
            save_network(self.own_file(staging.NETWORK), network, self.manifest.files[staging.CHECKPOINT])
        self.network = network

    def test_nodes(self, count: int | None) -> Array:
        if count is not None and count < 1:
            raise InputError(f"nodes = {count}: give at least 1")
        return self.data.split.test[:count]

    def require_writable(
        self, name: PathLike | None, is_earlier: Callable[[Path], bool], overwrite: bool, inputs: Iterable[object] = ()
    ) -> None:
        """Check that an output which the user named may be written."""
        if name is not None:
            require_writable(as_path(name), staging.run_files(self.path), is_earlier, overwrite, inputs)

    def own_file(self, name: str) -> Path:
        """Return the path of a file that a command writes in the run. Refuse if a user's file is there."""
        path = self.path / name
        with staging.as_input_error(self.path):
            if is_foreign(path):
                raise InputError(f"{path}: Spikeloom did not write this file, so it will not replace it; move it away")
        return path

    def verifications(self) -> dict[str, dict[str, Any]]:
        """Return the stored checks by back end, even those of one that is not installed here."""
        fresh = [name.removeprefix("verify-") for name in self._fresh_results if name.startswith("verify-")]
        names = dict.fromkeys([*(backend.name for backend in BACKENDS), *staging.verified_backends(self.path), *fresh])
        return {name: check for name in names if (check := self.result(f"verify-{name}"))}

    @overload
    def result(self, name: Literal["simulation"]) -> SimulationResult | None: ...  # type: ignore[overload-overlap]

    @overload
    def result(self, name: Literal["comparison"]) -> ComparisonResult | None: ...  # type: ignore[overload-overlap]

    @overload
    def result(self, name: str) -> dict[str, Any] | None: ...

    def result(self, name: str) -> Mapping[str, Any] | None:
        """Return what a command found on the run's present network. A damaged result is named and left out."""
        if name in self._fresh_results:
            return self._fresh_results[name]
        if not (self.path / staging.NETWORK).exists():
            return None
        _ = self.network  # its own damage is an error
        try:
            return self._stored_result(name)
        except InputError as error:
            if name not in self.damaged_results:
                self.damaged_results[name] = f"{error}; run its step again, or delete the file"
                log.warning("Warning: %s", self.damaged_results[name])
            return None

    def hold_result(self, name: str, result: Mapping[str, Any]) -> None:
        """Keep a result in memory, without storing it."""
        self._fresh_results[name] = dict(result)

    def is_largest(self, name: str, result: Mapping[str, Any]) -> bool:
        """Check whether a result covers at least as many examples as the stored one."""
        with suppress(InputError):  # a damaged result is replaced
            return bool(result.get("nodes", 0) >= (self._stored_result(name) or {}).get("nodes", 0))
        return True

    def save_result(self, name: str, result: Mapping[str, Any], is_failure: bool = False) -> None:
        """Store a result. One on fewer examples than the stored one is only held, unless it is a failure."""
        self.hold_result(name, result)
        content = {"network": fingerprint(self.network), "result": result}
        with self._if_writable(), self.unchanged():
            if is_failure or self.is_largest(name, result):
                storage.save(staging.result_file(self.path, name), "result", content)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Keep other writers out of the run, and refuse if another run has taken its place since it was opened."""
        with storage.locked(self.path):
            if storage.load(self.path / staging.MANIFEST, "run").checksum != self._checksum:
                raise InputError(f"{self.path}: was replaced by another run meanwhile; run the command again")
            yield

    def _stored_result(self, name: str) -> dict[str, Any] | None:
        path = staging.result_file(self.path, name)
        if not path.exists():
            return None
        stored = storage.load(path, "result")
        content = stored.content
        if not isinstance(content.get("result"), dict):
            raise InputError(f"{path}: holds no result")
        if content.get("network") != fingerprint(self.network):
            return None
        return upgrade_result(name, stored, self.manifest.kind)

    @contextmanager
    def _if_writable(self) -> Iterator[None]:
        """Ignore a failure to write, so that a read-only run can still be simulated, verified and used to predict."""
        try:
            yield
        except InputError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            if not self.is_read_only:
                log.warning("Warning: %s is read-only, so the results are not stored in it", self.path)
            self.is_read_only = True

    def _load(self, name: str, kind: str) -> storage.Stored:
        stored = storage.load(self.path / name, kind)
        self._require_own(name, stored.checksum)
        return stored

    def _require_own(self, name: str, checksum: str) -> None:
        if checksum != self.manifest.files[name]:
            raise InputError(f"{self.path / name}: belongs to another run than {staging.MANIFEST} beside it")
