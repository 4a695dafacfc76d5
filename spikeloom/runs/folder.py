"""Reading and writing a run's files."""

import importlib.metadata
import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from spikeloom import __version__
from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.checkpoint import Checkpoint
from spikeloom.conversion.files import fingerprint, load_checkpoint, load_network, save_checkpoint, save_network
from spikeloom.conversion.network import Network
from spikeloom.graphs.graph import Graph
from spikeloom.runs import staging
from spikeloom.runs.graph_files import restore_graph, stored_features, stored_graph
from spikeloom.training.tasks import task_of
from spikeloom.training.tasks.task import Task

PathLike = str | os.PathLike[str]

_LIBRARIES = "torch", "numpy", "scipy", "numba", "scikit-learn", "duckdb", "lava-nc"


def as_path(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise InputError(f"{name!r} is not the name of a file or folder")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def write_run(folder: Path, manifest: Mapping[str, Any], graph: Graph, checkpoint: Checkpoint) -> None:
    """`manifest` adds to the graph's own record. A file that already holds the features is moved in."""
    files = {staging.GRAPH: storage.save(folder / staging.GRAPH, "graph", *stored_graph(graph))}
    if graph.features_file:
        with staging.as_input_error(folder):
            graph.features_file.path.replace(folder / staging.FEATURES)
        files[staging.FEATURES] = graph.features_file.checksum
    else:
        files[staging.FEATURES] = storage.save(folder / staging.FEATURES, "features", {}, stored_features(graph))
    files[staging.CHECKPOINT] = save_checkpoint(folder / staging.CHECKPOINT, checkpoint)
    versions = {"spikeloom": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    content = {**graph.record, "classes": graph.classes, **manifest, "versions": versions, "files": files}
    storage.save(folder / staging.MANIFEST, "run", content)


class Run:
    """A finished run. Each file is read when first needed, and checked to belong with the others."""

    def __init__(self, folder: PathLike) -> None:
        self.path = as_path(folder)
        with staging.as_input_error(self.path):
            if not self.path.is_dir():
                raise InputError(f"{self.path}: is not a folder; RUN is the folder that --out named")
            staging.settle(self.path)
            if not staging.is_finished(self.path):
                if staging.unfinished(self.path):
                    raise InputError(f"{self.path}: its training has not finished; go on with `train --resume`")
                raise InputError(f"{self.path}: is not a run, as it has no {staging.MANIFEST}")
        self.manifest = storage.load(self.path / staging.MANIFEST, "run").content
        self._fresh_results: dict[str, dict[str, Any]] = {}

    @cached_property
    def graph(self) -> Graph:
        events = self._load(staging.GRAPH, "graph")
        features = self._load(staging.FEATURES, "features")
        return restore_graph(events, features.arrays, self.manifest)

    @property
    def task(self) -> Task:
        return task_of(self.manifest["settings"])

    @cached_property
    def checkpoint(self) -> Checkpoint:
        checkpoint, checksum = load_checkpoint(self.path / staging.CHECKPOINT, self.manifest["settings"])
        self._require_own(staging.CHECKPOINT, checksum)
        return checkpoint

    @cached_property
    def network(self) -> Network:
        return load_network(self.path / staging.NETWORK, self.manifest["files"][staging.CHECKPOINT])

    @property
    def is_converted(self) -> bool:
        return (self.path / staging.NETWORK).exists() and staging.result_file(self.path, "fit").exists()

    def save_network(self, network: Network) -> None:
        save_network(self.path / staging.NETWORK, network, self.manifest["files"][staging.CHECKPOINT])
        self.network = network

    def test_nodes(self, count: int | None) -> Array:
        if count is not None and count < 1:
            raise InputError(f"nodes = {count}: give at least 1")
        return self.graph.split.test[:count]

    def owns(self, path: Path) -> bool:
        files = [self.path / name for name in staging.TRAINED] + staging.derived_files(self.path)
        return path.resolve() in {file.resolve() for file in files}

    def verifications(self) -> dict[str, dict[str, Any]]:
        """By back end. The native engine comes first."""
        fresh = [name.removeprefix("verify-") for name in self._fresh_results if name.startswith("verify-")]
        names = dict.fromkeys(["native", *staging.verified_backends(self.path), *fresh])
        return {name: check for name in names if (check := self.result(f"verify-{name}"))}

    def result(self, name: str) -> dict[str, Any] | None:
        """What a step found on the run's present network, if it has run."""
        return self._fresh_results.get(name) or self._stored_result(name)

    def save_result(self, name: str, result: dict[str, Any], is_failure: bool = False) -> None:
        """A result on fewer nodes than the stored one lasts only as long as this object, unless it is a failure."""
        self._fresh_results[name] = result
        with suppress(InputError):  # a damaged result is replaced
            if not is_failure and result.get("nodes", 0) < (self._stored_result(name) or {}).get("nodes", 0):
                return
        content = {"network": fingerprint(self.network), "result": result}
        storage.save(staging.result_file(self.path, name), "result", content)

    def _stored_result(self, name: str) -> dict[str, Any] | None:
        path = staging.result_file(self.path, name)
        if not path.exists() or not (self.path / staging.NETWORK).exists():
            return None
        content = storage.load(path, "result").content
        return content["result"] if content["network"] == fingerprint(self.network) else None

    def _load(self, name: str, kind: str) -> storage.Stored:
        stored = storage.load(self.path / name, kind)
        self._require_own(name, stored.checksum)
        return stored

    def _require_own(self, name: str, checksum: str) -> None:
        if checksum != self.manifest["files"][name]:
            raise InputError(f"{self.path / name}: belongs to another run than {staging.MANIFEST} beside it")
