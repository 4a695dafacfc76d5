"""Loads benchmark graphs by name. PyTorch Geometric downloads each once into the cache."""

import urllib.error
from typing import Any

from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.base.progress import log
from spikeloom.graphs.features import cache_folder

NAMED = {
    "cora": ("Planetoid", "Cora"),
    "citeseer": ("Planetoid", "CiteSeer"),
    "pubmed": ("Planetoid", "PubMed"),
    "amazon-photo": ("Amazon", "Photo"),
    "amazon-computers": ("Amazon", "Computers"),
}


def load_named(name: str) -> Any:
    """Load a benchmark as PyTorch Geometric `Data`."""
    try:
        from torch_geometric import datasets
    except ImportError as error:
        raise UnavailableError(
            f"{name}: no such file, and loading it by name needs PyTorch Geometric: pip install torch-geometric"
        ) from error
    (collection, title), folder = NAMED[name], cache_folder() / "datasets"
    log.info("Loading %s with PyTorch Geometric, in %s", title, folder)
    try:
        return getattr(datasets, collection)(str(folder), title)[0]
    except Exception as error:  # its downloaders raise errors of several libraries
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise InputError(f"{name}: PyTorch Geometric could not fetch it into {folder}: {cause}") from error
