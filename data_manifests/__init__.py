"""Clip records, manifest files and corpus readers."""

from .clip import Clip
from .errors import InputError, suggest
from .manifests import read_manifest, write_manifest
from .media_files import frame_files
from .sources import Source, read_sources
from .tables import write_csv

__all__ = [
    "Clip",
    "InputError",
    "Source",
    "frame_files",
    "read_manifest",
    "read_sources",
    "suggest",
    "write_csv",
    "write_manifest",
]
