"""Clip records, manifest files and corpus readers."""

from .clip import Clip
from .corpora import CORPORA, Corpus, read_corpus
from .errors import InputError, NoClipsError, suggest
from .frame_labels import FrameLabels, read_frame_labels
from .manifests import read_manifest, write_manifest
from .media_files import frame_files
from .sources import Source, read_sources
from .tables.writing import write_csv

__all__ = [
    "CORPORA",
    "Clip",
    "Corpus",
    "FrameLabels",
    "InputError",
    "NoClipsError",
    "Source",
    "frame_files",
    "read_corpus",
    "read_frame_labels",
    "read_manifest",
    "read_sources",
    "suggest",
    "write_csv",
    "write_manifest",
]
