"""Which files are media."""

import re
from pathlib import Path

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def frame_files(folder: Path) -> list[Path]:
    """The images in a folder, in the order of the numbers in their names."""

    def numbered(path: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", path.name)
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    images = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted((path for path in images if not path.name.startswith(".")), key=numbered)
