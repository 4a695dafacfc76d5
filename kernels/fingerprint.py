"""A kernel's cache key: a digest of the source of its module, and of all that the module imports at any remove.

The imports are read from the text, because an imported constant does not say where it came from.
"""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path

_IMPORT = re.compile(r"^(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def fingerprint(*modules: str) -> str:
    digests = (_read(name)[0] for name in imported_closure(*modules))
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def imported_closure(*modules: str) -> list[str]:
    """Return these loaded modules, and all that they import at the top level from Spikeloom or their own package."""
    closure = list(modules)
    for module in closure:
        closure += [name for name in _read(module)[1] if name not in closure]
    return closure


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """Return the digest of a module's source, and the modules that it imports."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    packages = "spikeloom", module.partition(".")[0]
    names = set()
    for origin, members in _IMPORT.findall(source.decode()):
        if not origin or origin.partition(".")[0] in packages:
            names |= {origin, *(f"{origin}.{member}".lstrip(".") for member in re.findall(r"[\w.]+", members))}
    imported = [name for name in names if name.partition(".")[0] in packages and name in sys.modules]
    return hashlib.sha256(source).digest(), sorted(imported)
