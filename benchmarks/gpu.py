"""Extraction and training on a GPU, against eager torch. Needs neither Prefect nor a download.

The networks have seeded weights, which run as fast as trained ones, and the clips are the demo's.
The eager side is given its crops and sound, so it pays for neither decoding nor faces.
"""

import argparse
import tempfile
import time
from pathlib import Path

import timm
import torch
import transformers
from copies import copies
from epoch import epochs
from sides import show

from emofeat.flows import extract_here
from emofeat.flows.demo_sample import SECONDS, make_sample
from emofeat.pipeline import open_store


def extraction(folder: Path, clips: int, device: str, workers: int | None) -> None:
    resnet = timm.create_model("resnet50").eval()
    wav2vec2 = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config()).eval()
    torch.save(resnet.state_dict(), folder / "resnet50.pt")
    wav2vec2.save_pretrained(folder / "wav2vec2")
    sample = [Path(clip.path) for clip in make_sample(folder / "sample")]
    paths, rows = copies(sample, folder / "clips", clips), []
    extract_here(paths, folder / "crops", features=["crops"], device="cpu")
    crops = [torch.from_numpy(c["crops"].values) for c in open_store(folder / "crops").values()]
    sound = torch.randn(1, round(16_000 * SECONDS))
    resnet, wav2vec2 = resnet.to(device), wav2vec2.to(device)
    with torch.inference_mode():
        for part in (crops[:2], crops):  # the first warms up
            began = time.perf_counter()
            for faces in part:
                resnet(faces.to(device).permute(0, 3, 1, 2) / 255).cpu()
                wav2vec2(sound.to(device), output_hidden_states=True).hidden_states[4].cpu()
    eager = clips / (time.perf_counter() - began)
    for precision in ("float32", "bfloat16"):
        features = {
            "resnet50": {"weights": str(folder / "resnet50.pt"), "precision": precision},
            "wav2vec2": {"weights": str(folder / "wav2vec2"), "precision": precision},
        }
        how = {"recipe": {"features": features}, "device": device, "workers": workers}
        report = extract_here(paths, folder / precision, **how)
        if report.failed:
            raise SystemExit(report.failed[0].reason)
        ours = clips / (report.seconds - report.startup_seconds)
        rows.append((precision, eager, ours, ours / eager))
    show(("precision", "eager networks alone, clips/s", "emofeat, all stages", "ratio"), rows)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    arguments.add_argument("--clips", type=int, default=480)
    arguments.add_argument("--workers", type=int)
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        extraction(Path(folder), options.clips, options.device, options.workers)
        epochs(Path(folder), options.clips, torch.device(options.device))


if __name__ == "__main__":
    main()
