"""The main job from end to end, on a synthetic sample."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data_manifests import InputError, write_manifest
from .extraction.report import ExtractReport
from .extraction.request import Progress
from .extraction.run import extract

NOTICE = (
    "This sample is synthetic: one public-domain portrait set in motion, with voices made of "
    "harmonics. Its scores say nothing about real emotion."
)


@dataclass
class Demo:
    extract: ExtractReport
    metrics: dict[str, Any]
    paths: dict[str, str]


def run_demo(folder: str | Path, device: str = "auto", progress: Progress | None = None) -> Demo:
    """Make the sample in this folder, extract it as a Prefect flow, train, and write pages."""
    from .demo_sample import SPEAKER_PITCHES, make_sample

    folder = Path(folder).absolute()
    notice = folder / "SYNTHETIC.txt"
    if not notice.exists() and any(folder.glob("*")):
        raise InputError(f"{folder} holds other files. Give the demo a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    notice.write_text(NOTICE + "\n", encoding="utf-8")
    manifest, store = folder / "clips.csv", folder / "store"
    clips = make_sample(folder / "clips")
    write_manifest(clips, manifest)
    report = extract(manifest, store, device=device, ui=True, progress=progress)

    from ..reports import inspect, train
    from ..reports.runs import NAME

    split = f"speakers:{len(SPEAKER_PITCHES)}"
    run = train(store, folder / "run", dataset=report.dataset, split=split, device=device)
    whole = inspect(store, folder / "dataset.html", dataset=report.dataset)
    one = inspect(store, folder / "clip.html", [clips[0].id], dataset=report.dataset)
    paths = {
        "manifest": manifest,
        "features": store,
        "metrics and predictions": run.path,
        "the dataset's page": whole.page,
        "a clip's page": one.page,
        "the run's page": run.path / NAME,
    }
    return Demo(report, run.metrics, {what: str(path) for what, path in paths.items()})
