"""Prefect flows on Dask. Neither is imported until there is something to compute."""

from .checking import check
from .extracting import extract, extract_here
from .forecasting import Forecast, forecast
from .serving import serve
from .summary import ExtractReport

__all__ = ["ExtractReport", "Forecast", "check", "extract", "extract_here", "forecast", "serve"]
