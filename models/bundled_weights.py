"""Weights that a recipe names by their path travel in the bundle, so that it works when copied."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..data_manifests import atomic_write
from ..pipeline import Feature, cache_folder, digest_of
from ..pipeline.digests import digest

SMALL_SUFFIXES = (".json", ".txt", ".model")  # configuration and vocabulary


def _values_named_weights(tree: Any) -> Iterator[Any]:
    """In a recipe these are paths, and in an identity lists of digests."""
    if isinstance(tree, dict) and "kind" in tree and tree.get("weights"):
        yield tree["weights"]
    for branch in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(branch, dict | list):
            yield from _values_named_weights(branch)


def _copy_of(given: str, bundle: Path) -> Path:
    return bundle / "weights" / digest_of(given)[:8] / Path(given).name


def copy_weights(features: Mapping[str, Feature], bundle: Path) -> list[str]:
    """Gives a note for each path that no longer holds the weights that made the features."""
    wanted = {
        found
        for feature in features.values()
        for digests in _values_named_weights(feature.identity)
        for found in digests
    }
    notes = []
    named = _values_named_weights([feature.recipe for feature in features.values()])
    for given in dict.fromkeys(p for p in named if isinstance(p, str) and Path(p).is_absolute()):
        path, copy = Path(given), _copy_of(given, bundle)
        listed = path.iterdir() if path.is_dir() else [path]
        digests = {file: digest(file) for file in listed if file.is_file()}
        if wanted.isdisjoint(digests.values()):
            notes.append(f"The weights at {given} are gone or changed, so the bundle lacks them.")
            continue
        for file, found in digests.items():
            if found in wanted or file.suffix in SMALL_SUFFIXES:
                _link(file, found, copy / file.relative_to(path))
    return notes


def _link(file: Path, found: str, copy: Path) -> None:
    """All bundles on a disk share one copy. It is not the user's file, which may be saved over."""
    shared = cache_folder() / "bundled" / found
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        if not shared.exists():
            with atomic_write(shared) as temporary:
                shutil.copyfile(file, temporary)
        copy.hardlink_to(shared)
    except OSError:
        shutil.copyfile(file, copy)


def with_own_weights(recipe: Any, bundle: Path) -> Any:
    """A recipe that names the bundle's copies.

    Where there is neither a copy nor the original, weights are sought as if no path were given.
    """
    if isinstance(recipe, list):
        return [with_own_weights(item, bundle) for item in recipe]
    if not isinstance(recipe, dict):
        return recipe
    changed = {name: with_own_weights(value, bundle) for name, value in recipe.items()}
    if isinstance(given := recipe.get("weights"), str) and Path(given).is_absolute():
        candidates = (_copy_of(given, bundle).absolute(), Path(given))
        changed["weights"] = next((str(path) for path in candidates if path.exists()), None)
    return changed
