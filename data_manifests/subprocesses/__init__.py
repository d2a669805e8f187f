"""Starting subprocesses that never outlive their parent."""

from .lifetime import end_with_parent, spawn
