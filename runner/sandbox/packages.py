"""The packages that model-written code can import: where they are, and which versions."""

import importlib.util
import os
import re
import site
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

REQUIRED = ("sympy", "numpy", "scipy", "mpmath")
# What models also reach for, each under the name that pip records, with the name to import.
OPTIONAL: Mapping[str, str] = {
    **{name: name for name in ("cvxpy", "galois", "gmpy2", "matplotlib", "networkx", "numba", "ortools")},
    **{name: name for name in ("pandas", "pulp", "shapely", "statsmodels", "symengine", "torch")},
    "python_flint": "flint",
    "python_sat": "pysat",
    "scikit_learn": "sklearn",
    "z3_solver": "z3",
}
_OTHERS = "other packages"
_RECORD = re.compile(r"([^-]+)-([^-]+).*\.(?:dist|egg)-info")


def site_folders() -> list[str]:
    return [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]


def required_folders() -> list[Path]:
    """Each required package's own folder, which need not lie in a site folder."""
    specs = [importlib.util.find_spec(name) for name in REQUIRED]
    return [Path(spec.origin).absolute().parent for spec in specs if spec and spec.origin]


@cache
def package_versions() -> Mapping[str, str]:
    """For a lock: each maths package with its version, and one entry that stands for all other names."""
    installed = _installed(site_folders())
    for folder in required_folders():
        installed[folder.name] = _installed([folder.parent]).get(folder.name, "unknown")
    versions = {name: installed.pop(name) for name in REQUIRED if name in installed}
    versions |= {module: installed.pop(name) for name, module in OPTIONAL.items() if name in installed}
    checksum = zlib.crc32(os.fsencode(" ".join(sorted(installed))))
    return {**versions, _OTHERS: f"{len(installed)} (names {checksum:08x})"}


def maths_packages() -> list[str]:
    return [name for name in package_versions() if name != _OTHERS]


def _installed(folders: Iterable[str | Path]) -> dict[str, str]:
    """Each package's version, from folder names: importlib.metadata would parse a file for each."""
    found: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for record in filter(None, map(_RECORD.fullmatch, sorted(os.listdir(folder)))):
                found.setdefault(record[1].lower(), record[2])
    return found
