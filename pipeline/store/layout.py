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
        self.erased = root / "erased"
        self.reserve = root / "reserve"  # earlier releases kept free room in this file

    def versions(self, dataset: str) -> Path:
        return self.datasets / dataset / "versions"

    def version(self, dataset: str, number: int) -> Path:
        """In a folder of its own, because renaming a folder fails if another got there first."""
        return self.versions(dataset) / f"{number:08}" / "version.json"

    def tables(self, dataset: str) -> Path:
        return self.datasets / dataset / "tables"

    def format1_files(self, dataset: str) -> tuple[Path, Path, Path]:
        """The table of clips, and the folders of feature names and of former clips."""
        folder = self.datasets / dataset
        return folder / "clips.json", folder / "features", folder / "former"

    def temporaries(self) -> list[Path]:
        """Unfinished files, in the store's own folders only, and any `reserve`."""
        flat = ["", "pins/", "runs/", "leases/", "erased/"]
        folders = [*flat, "features/*/", "receipts/*/", "datasets/**/"]
        patterns = [self.reserve.name, *(f"{folder}.*{UNFINISHED}" for folder in folders)]
        return [path for pattern in patterns for path in self.root.glob(pattern)]


def spec_path(feature_folder: Path) -> Path:
    return feature_folder / "spec.json"


def receipts_folder(feature_folder: Path) -> Path:
    """Outside the feature's folder, so that receipts survive the loss of that folder."""
    return StoreLayout(feature_folder.parents[1]).receipts / feature_folder.name


def receipt_path(shard: Path) -> Path:
    return receipts_folder(shard.parent) / f"{shard.stem}.json"
