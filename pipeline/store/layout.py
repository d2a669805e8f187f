"""Every path inside a store (docs/store.md)."""

from pathlib import Path

from ...data_manifests import UNFINISHED


class StoreLayout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.format = root / "format.json"
        self.digests = root / "digests.json"
        self.features, self.receipts = root / "features", root / "receipts"
        self.datasets, self.pins, self.runs = root / "datasets", root / "pins", root / "runs"
        self.leases, self.damaged = root / "leases", root / "damaged"

    def clip_table(self, dataset: str) -> Path:
        return self.datasets / dataset / "clips.json"

    def feature_names(self, dataset: str) -> Path:
        return self.datasets / dataset / "features"

    def former(self, dataset: str) -> Path:
        return self.datasets / dataset / "former"

    def temporaries(self) -> list[Path]:
        """Unfinished files, in the store's own folders only."""
        folders = ["", "pins/", "runs/", "leases/", "features/*/", "receipts/*/", "datasets/**/"]
        found = (path for folder in folders for path in self.root.glob(f"{folder}.*{UNFINISHED}"))
        return [path for path in found if path.is_file()]


def spec_path(feature_folder: Path) -> Path:
    return feature_folder / "spec.json"


def receipts_folder(feature_folder: Path) -> Path:
    """Outside the feature's folder, so that receipts survive the loss of that folder."""
    return StoreLayout(feature_folder.parents[1]).receipts / feature_folder.name


def receipt_path(shard: Path) -> Path:
    return receipts_folder(shard.parent) / f"{shard.stem}.json"
