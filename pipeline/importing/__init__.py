"""`import`: features made elsewhere, stored so that they train like extracted ones."""

from .command import ImportReport, import_features

__all__ = ["ImportReport", "import_features"]
