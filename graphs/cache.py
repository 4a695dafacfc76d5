"""Computing features once: small ones are kept for the user, and large ones for a training."""

import fcntl
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from spikeloom.base import storage
from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.base.mapping import is_large
from spikeloom.base.progress import log
from spikeloom.graphs.deepwalk import deepwalk_features
from spikeloom.graphs.diffusion import diffusion_features
from spikeloom.graphs.features import allocate_features, cache_folder
from spikeloom.graphs.store import TemporalGraph

CACHE_BYTES = 2_000_000_000
METHODS: dict[str, Callable[..., Array]] = {"diffusion": diffusion_features, "deepwalk": deepwalk_features}
_RECIPES = {"diffusion": 2, "deepwalk": 1, "rolling": 1}  # a change of a method's results needs a new number


def cached_features(
    method: str,
    graph: TemporalGraph,
    dimensions: int,
    spill: Path | None = None,
    fading: Sequence[float] = (0,),
    skipped: int = 0,
) -> tuple[Array, storage.StoredFile | None]:
    """Return the features after the `skipped` snapshots and, if they are large, their file in the folder `spill`."""
    options = {"fading": list(fading)} if any(fading) or len(fading) > 1 else {}
    about = {"shape": [graph.snapshots, dimensions], "window": graph.window} | options
    about |= {"skipped": skipped} if skipped else {}
    shape = graph.snapshots - skipped, len(graph.ids), dimensions
    compute = partial(METHODS[method], graph, dimensions, **options)
    return cached(method, about, event_arrays(graph), shape, compute, spill)


def event_arrays(graph: TemporalGraph) -> dict[str, Array]:
    return {"keys": graph.keys, "source": graph.source, "target": graph.target, "step": graph.step}


def cached(
    method: str,
    about: Mapping[str, Any],
    inputs: Mapping[str, Array],
    shape: tuple[int, int, int],
    compute: Callable[[Array], Array],
    spill: Path | None,
) -> tuple[Array, storage.StoredFile | None]:
    """Return features from the cache, or compute and store them.

    `compute` fills zeros of that shape. `about` and `inputs` are all that its result depends on.
    """
    recipe = {"recipe": _RECIPES[method], **about}
    name = f"{method}-{storage.checksum(recipe, inputs)[:32]}.safetensors"
    if is_large(shape):
        return _spilled(compute, shape, spill / name) if spill else (compute(allocate_features(*shape)), None)
    folder = cache_folder()
    with suppress(InputError):  # a missing or damaged entry is computed again
        return storage.load(folder / name, "features").arrays["values"], None
    features = compute(allocate_features(*shape))
    try:
        storage.save(folder / name, "features", recipe, {"values": features})
        _drop_oldest(folder)
    except (InputError, OSError) as error:
        log.warning("Features were not cached: %s", error)
    return features, None


def _spilled(
    compute: Callable[[Array], Array], shape: tuple[int, int, int], path: Path
) -> tuple[Array, storage.StoredFile]:
    """Compute large features into a mapped file.

    Of the workers that share the folder, one computes and the others wait.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with (path.parent / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            stored = storage.load(path, "features")
        except InputError:
            for remnant in path.parent.glob("*.partial"):
                remnant.unlink()
            with storage.filling(path, "features", shape) as features:
                compute(features)
            stored = storage.load(path, "features")
    return stored.arrays["values"], storage.StoredFile(path, stored.checksum)


def _drop_oldest(folder: Path) -> None:
    kept = 0
    entries = (entry for method in _RECIPES for entry in folder.glob(f"{method}-*.safetensors"))
    for entry in sorted(entries, key=lambda path: -path.stat().st_mtime):
        kept += entry.stat().st_size
        if kept > CACHE_BYTES:
            entry.unlink(missing_ok=True)
