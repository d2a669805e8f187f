"""`store drop`: remove clips or speakers for good, or a feature's name, or a dataset."""

from .command import drop
from .report import DropReport

__all__ = ["DropReport", "drop"]
