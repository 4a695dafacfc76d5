"""A per-user cache of diffusion features, so that runs on one graph compute them once."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from spikeloom import __version__
from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.progress import log
from spikeloom.graphs.diffusion import diffusion_features
from spikeloom.graphs.store import TemporalGraph

CACHE_BYTES = 2_000_000_000


def cache_folder() -> Path:
    return Path(os.environ.get("SPIKELOOM_CACHE") or platformdirs.user_cache_dir("spikeloom"))


def cached_diffusion_features(graph: TemporalGraph, dimensions: int) -> Array:
    recipe = {"version": __version__, "shape": [graph.snapshots, dimensions], "window": graph.window}
    events = {"keys": graph.keys, "source": graph.source, "target": graph.target, "step": graph.step}
    folder = cache_folder()
    path = folder / f"diffusion-{storage.checksum(recipe, events)[:32]}.safetensors"
    with suppress(InputError):  # a missing or damaged entry is computed again
        return storage.load(path, "features").arrays["values"]
    features = diffusion_features(graph, dimensions)
    if features.nbytes <= CACHE_BYTES:
        try:
            storage.save(path, "features", recipe, {"values": features})
            _drop_oldest(folder)
        except (InputError, OSError) as error:
            log.warning("Features were not cached: %s", error)
    return features


def _drop_oldest(folder: Path) -> None:
    kept = 0
    for entry in sorted(folder.glob("diffusion-*.safetensors"), key=lambda path: -path.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > CACHE_BYTES:
            entry.unlink(missing_ok=True)
