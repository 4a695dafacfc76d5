"""Settings from a TOML file and from options, which override the file."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spikeloom.base.errors import InputError
from spikeloom.graphs.readers.geometric import vector_options
from spikeloom.graphs.settings import KEYWORDS, separate_objects
from spikeloom.training.models import EveryOption

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def gather_options(
    config: str | os.PathLike[str] | None, options: Mapping[str, Any], data: Any = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that were given, and apart from them any labels, features or split that are objects."""
    given = _read_config(Path(config)) if config is not None else {}
    values, objects = separate_objects(options)
    given = {name: value for name, value in given.items() if name not in objects} | values
    return given | vector_options(data, given), objects


def _read_config(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text, which TOML requires; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: is not valid TOML: {error}") from error
    except RecursionError as error:
        raise InputError(f"{path}: is nested too deeply; an option is a value or a flat list") from error
    options: dict[str, Any] = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if isinstance(value, dict):
            raise InputError(f"{path}: has a section [{key}]; write every option at the top level")
        if name in options:
            raise InputError(f"{path}: sets {name} twice")
        is_file = name in KEYWORDS and isinstance(value, str) and value.lower() not in KEYWORDS[name]
        options[name] = str(path.parent / os.path.expanduser(value)) if is_file else value  # noqa: PTH111
    EveryOption.check_each(options, str(path))
    return options
