"""Specs, keys, the planner, the engine and the store. Knows no concrete feature."""

from . import telemetry
from .graph.feature import Feature
from .graph.rows import Row, Rows
from .graph.specs import ClipError, Empty, Mapper, Options, Runtime, Scanner, Spec
from .store.datasets import NotStoredError, StoredClip, StoredDataset, open_store
from .store.folder import Store
from .store.shards import DamagedError

__all__ = [
    "ClipError",
    "DamagedError",
    "Empty",
    "Feature",
    "Mapper",
    "NotStoredError",
    "Options",
    "Row",
    "Rows",
    "Runtime",
    "Scanner",
    "Spec",
    "Store",
    "StoredClip",
    "StoredDataset",
    "open_store",
]

# Everything that imports a reporting library imports this package first, in every process.
telemetry.switch_off()
