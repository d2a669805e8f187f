"""Each command's work. Prefect and Dask are imported only by a run that uses them."""

from .checking import check
from .extraction.dry_run import Forecast, forecast
from .extraction.report import ExtractReport
from .extraction.run import extract, extract_here
from .segmenting import segment
from .serving import open_ui, serve

__all__ = ["ExtractReport", "Forecast", "check", "extract", "extract_here", "forecast", "serve"]
__all__ += ["open_ui", "segment"]
