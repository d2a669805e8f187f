"""Prefect flows on Dask. Neither is imported until there is something to compute."""

from .extracting import extract, extract_here
from .summary import ExtractReport

__all__ = ["ExtractReport", "extract", "extract_here"]
