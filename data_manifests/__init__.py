"""Clip records, manifest files and corpus readers."""

from .clip import Clip
from .errors import InputError, suggest
from .media_files import frame_files

__all__ = ["Clip", "InputError", "frame_files", "suggest"]
