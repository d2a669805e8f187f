"""Clip records, manifest files and corpus readers."""

from .atomic import UNFINISHED, atomic_write, staging_folder, unique_name
from .clip import Clip, with_distinct_speakers
from .corpora import CORPORA, Corpus, read_corpus
from .errors import InputError, NoClipsError, check_among, counted, damage_refused, some, suggest
from .frame_labels import FrameLabels, read_frame_labels
from .garbage_collector import paused_gc
from .manifests import read_manifest, write_manifest
from .media_files import absolute, expanded, frame_files, parts
from .names import NO_VALUE, SPLIT_NAMES, label_key, name_key, natural_order, person_key, spellings
from .sources import Source, read_sources
from .tables.cells import numeric_cells
from .tables.table import column_key
from .tables.writing import write_csv

__all__ = ["Clip", "Corpus", "InputError", "read_corpus", "read_frame_labels", "read_manifest"]
__all__ += ["read_sources", "write_manifest"]
