"""A digest of the code behind a model, so that a sweep redoes its runs once that has changed."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import util
from pathlib import Path


def source_digest(modules: Iterable[str]) -> str:
    """Of these modules, and of all that they import from their own packages or the user's files.

    Installed libraries are left out, and so is the part of emofeat that does not train.
    """
    waiting, libraries = list(modules), _library_folders()
    own = tuple(f"{_package(name)}." for name in waiting)
    sources: dict[str, bytes] = {}
    while waiting:
        name = waiting.pop()
        if name in sources or not (file := _file(name)):
            continue
        is_library = name.startswith("emofeat.") or file.startswith(libraries)
        if f"{name}.".startswith(own) or not is_library:
            sources[name] = Path(file).read_bytes()
            package = name if Path(file).stem == "__init__" else name.rpartition(".")[0]
            waiting += _imported(sources[name], package)
    digests = sorted(hashlib.sha256(source).digest() for source in sources.values())
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _library_folders() -> tuple[str, ...]:
    """Wherever something is installed: also with `--user`, or by a cluster's `module load`."""
    installed = (folder for folder in sys.path if any(Path(folder).glob("*.dist-info")))
    return tuple(f"{Path(path).absolute()}/" for path in (sysconfig.get_path("stdlib"), *installed))


def _package(module: str) -> str:
    parts = module.split(".")
    return ".".join(parts[:2]) if parts[0] == "emofeat" else parts[0]


def _file(module: str) -> str | None:
    """Found without importing anything: a module whose package is not yet loaded has no file."""
    file = getattr(sys.modules.get(module), "__file__", None)
    parent = module.rpartition(".")[0]
    if file is None and (not parent or hasattr(sys.modules.get(parent), "__path__")):
        with suppress(ValueError):
            file = getattr(util.find_spec(module), "origin", None)
    return file if file and file.endswith(".py") else None


@cache
def _imported(source: bytes, package: str) -> list[str]:
    names: list[str] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = util.resolve_name("." * node.level + (node.module or ""), package)
            names += (module, *(f"{module}.{alias.name}" for alias in node.names))
    return names
