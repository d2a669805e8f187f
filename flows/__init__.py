"""Prefect flows on Dask. Neither is imported until there is something to compute."""

from .checking import check
from .extraction.dry_run import Forecast, forecast
from .extraction.report import ExtractReport
from .extraction.run import extract, extract_here
from .segmenting import segment
from .serving import serve

__all__ = ["ExtractReport", "Forecast", "check", "extract", "extract_here", "forecast", "serve"]
__all__ += ["segment"]
