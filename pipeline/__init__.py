"""Specs, keys, the planner, the engine and the store. Knows no concrete feature."""

from . import telemetry
from .files import cache_folder, read_json, write_json
from .graph.feature import Feature
from .graph.identity import digest_of, identity_of, same_meaning
from .graph.keys import Digests, Part, clip_key
from .graph.nodes import Graph
from .graph.rows import Row, Rows
from .graph.specs import ClipError, Empty, Mapper, Options, Remark, Runtime, Scanner, Spec
from .store.datasets import NotStoredError, StoredClip, StoredDataset, open_store
from .store.folder import Store
from .store.leases import lease
from .store.shards import DamagedError

__all__ = ["ClipError", "Empty", "Mapper", "Options", "Row", "Rows", "Runtime", "Scanner", "Spec"]
__all__ += ["DamagedError", "NotStoredError", "StoredClip", "StoredDataset", "open_store"]

# Everything that imports a reporting library imports this package first, in every process.
telemetry.switch_off()
