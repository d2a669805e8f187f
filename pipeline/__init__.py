"""Specs, keys, the planner, the engine and the store. Knows no concrete feature."""

from .datasets import NotStoredError, StoredClip, StoredDataset, open_store
from .rows import Row, Rows
from .shards import DamagedError
from .store import Feature, Store

__all__ = [
    "DamagedError",
    "Feature",
    "NotStoredError",
    "Row",
    "Rows",
    "Store",
    "StoredClip",
    "StoredDataset",
    "open_store",
]
