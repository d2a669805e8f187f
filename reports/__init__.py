"""Pages for features, results and predictions: each one HTML file that works offline."""

from .comparisons import comparison_page
from .inspection import Inspection, inspect
from .pages import check_page
from .predictions import prediction_page
from .runs import run_page, train

__all__ = ["Inspection", "comparison_page", "inspect", "prediction_page", "run_page", "train"]
