"""Store maintenance: one call for each `emofeat store` command (docs/store.md)."""

from .collecting import CollectReport, collect_garbage
from .copying import CopyReport, copy
from .dropping.command import DropReport, drop
from .exporting import ExportReport, export
from .listing import Listing, list_store
from .restoring import LogEntry, log, restore
from .verifying import VerifyReport, verify

__all__ = ["collect_garbage", "copy", "drop", "export", "list_store", "log", "restore", "verify"]
