"""Reading and writing a run's files."""

import importlib.metadata
import json
import os
import platform
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom import __version__
from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.conversion.files import AnyCheckpoint, fingerprint, load_checkpoint, load_network, save_model
from spikeloom.conversion.network import Network
from spikeloom.graphs.features import FeatureScaling
from spikeloom.graphs.splits import Split
from spikeloom.graphs.store import TemporalGraph
from spikeloom.runs import staging
from spikeloom.sim.host import Source

PathLike = str | os.PathLike[str]

_LIBRARIES = "torch", "numpy", "scipy", "numba", "scikit-learn", "duckdb", "lava-nc"


def as_path(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise InputError(f"{name!r} is not the name of a file or folder")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


@dataclass(frozen=True)
class RunData:
    """All that a run keeps of its data. `scaling` is None unless the features were the user's own."""

    source: Source
    labels: Array
    split: Split
    scaling: FeatureScaling | None = None

    def stored_graph(self) -> tuple[dict[str, Any], dict[str, Array]]:
        graph, scaling = self.source.graph, self.scaling
        content = {"snapshots": graph.snapshots, "window": graph.window, "directed": graph.directed}
        arrays = {"ids": np.frombuffer(json.dumps(graph.ids).encode(), np.uint8), "labels": self.labels}
        arrays |= {"source": graph.source, "target": graph.target, "step": graph.step} | self.split._asdict()
        arrays |= {"offset": scaling.offset, "spread": scaling.spread} if scaling else {}
        described = {"feature_names": scaling and scaling.names, "scaled_by_row": bool(scaling and scaling.by_row)}
        return content | described, arrays

    def stored_features(self) -> dict[str, Array]:
        matrix = self.source.features
        if not scipy.sparse.issparse(matrix):
            return {"values": matrix}
        return {
            "values": matrix.data,
            "columns": matrix.indices,
            "starts": matrix.indptr,
            "shape": np.array(matrix.shape),
        }

    @staticmethod
    def restore(stored: storage.Stored, parts: Mapping[str, Array]) -> "RunData":
        content, arrays = stored.content, stored.arrays
        events = arrays["source"], arrays["target"], arrays["step"]
        ids, names = tuple(json.loads(arrays["ids"].tobytes())), content["feature_names"]
        graph = TemporalGraph(ids, *events, content["snapshots"], content["window"], content["directed"])
        scaling = (
            None
            if names is None
            else FeatureScaling(arrays["offset"], arrays["spread"], tuple(names), content["scaled_by_row"])
        )
        features: Any = parts["values"]
        if "columns" in parts:
            features = scipy.sparse.csr_matrix((features, parts["columns"], parts["starts"]), tuple(parts["shape"]))
        return RunData(
            Source(graph, features), arrays["labels"], Split(*map(arrays.__getitem__, Split._fields)), scaling
        )


def write_run(
    folder: Path,
    manifest: Mapping[str, Any],
    data: RunData,
    checkpoint: AnyCheckpoint,
    features: storage.StoredFile | None = None,
) -> None:
    """A file that already holds the `features` is moved in."""
    if features:
        with staging.as_input_error(folder):
            features.path.replace(folder / staging.FEATURES)
    files = {
        staging.GRAPH: storage.save(folder / staging.GRAPH, "graph", *data.stored_graph()),
        staging.FEATURES: features.checksum
        if features
        else storage.save(folder / staging.FEATURES, "features", {}, data.stored_features()),
        staging.CHECKPOINT: fingerprint(checkpoint),
    }
    save_model(folder / staging.CHECKPOINT, checkpoint)
    versions = {"spikeloom": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    storage.save(folder / staging.MANIFEST, "run", {**manifest, "versions": versions, "files": files})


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
    def data(self) -> RunData:
        graph, features = self._load(staging.GRAPH, "graph"), self._load(staging.FEATURES, "features")
        return RunData.restore(graph, features.arrays)

    @cached_property
    def checkpoint(self) -> AnyCheckpoint:
        checkpoint = load_checkpoint(self.path / staging.CHECKPOINT)
        self._require_own(staging.CHECKPOINT, fingerprint(checkpoint))
        return checkpoint

    @cached_property
    def network(self) -> Network:
        return load_network(self.path / staging.NETWORK, self.manifest["files"][staging.CHECKPOINT])

    @property
    def is_converted(self) -> bool:
        return all((self.path / name).exists() for name in (staging.NETWORK, staging.RESULT_FILES["fit"]))

    def save_network(self, network: Network) -> None:
        save_model(self.path / staging.NETWORK, network, self.manifest["files"][staging.CHECKPOINT])
        self.network = network

    def test_nodes(self, count: int | None) -> Array:
        if count is not None and count < 1:
            raise InputError(f"nodes = {count}: give at least 1")
        return self.data.split.test[:count]

    def owns(self, path: Path) -> bool:
        return path.resolve() in {(self.path / name).resolve() for name in (*staging.TRAINED, *staging.DERIVED)}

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
        storage.save(self.path / staging.RESULT_FILES[name], "result", content)

    def _stored_result(self, name: str) -> dict[str, Any] | None:
        path = self.path / staging.RESULT_FILES[name]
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
