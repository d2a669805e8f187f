"""The default recipe beside a GPU, against decoding and faces alone on all cores.

Without a GPU the GPU is simulated. Its networks then take time but no processor, which measures
how well the cores are kept busy, and nothing about a real GPU.
"""

import sys
import tempfile
from pathlib import Path

from copies import copies
from sides import CORPORA, extracted, parser, recordings, show, timed

from emofeat.data_manifests import Clip, write_manifest
from emofeat.pipeline.running.devices import gpus

SIMULATE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from emofeat.pipeline.running import gpu_client, devices
devices._usable_gpus = lambda: ["cuda:0"]
gpu_client.GpuProcess.module = "tests.support.simulated_gpu"
"""
COMMAND = "from emofeat.cli import main; main()"
# This decodes both streams, and tracks and crops as the default recipe does.
FACES_ALONE = "features: {crops: {size: 112}, logmel: {}}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpus", nargs="?", default="meld", choices=CORPORA)
    arguments.add_argument("--clips", type=int, default=100, help="copies, no two alike")
    arguments.add_argument("--folder", type=Path, help="keep the copies here, and use them again")
    arguments.add_argument("--times", type=int, default=1, help="take each so often, cut anew")
    options, is_real = arguments.parse_args(), bool(gpus("auto"))
    with tempfile.TemporaryDirectory() as name:
        scratch, sources = Path(name), recordings(options.data, options.corpus)
        paths = copies(sources, (options.folder or scratch) / options.corpus, options.clips)
        clips = [
            Clip(f"{path.stem}-{n}", str(path), start=n / 1000)
            for path in paths
            for n in range(options.times)
        ]
        write_manifest(clips, manifest := scratch / "clips.csv")
        (recipe := scratch / "faces.yaml").write_text(FACES_ALONE)
        extracted(paths[0])  # fetches and exports the weights
        others = {"decoding and faces alone": extracted(manifest, "--recipe", recipe).seconds}
        if is_real:
            others["the same recipe with --device cpu"] = extracted(manifest).seconds
        line = ["extract", manifest, "--store", scratch / "store", "--json"]
        ours = timed(sys.executable, "-c", COMMAND if is_real else SIMULATE + COMMAND, *line)
    start = ours.printed["startup_seconds"]
    print(f"{len(clips)} clips; the {'real' if is_real else 'simulated'} GPU starts in {start} s")
    show(
        ("against", "its seconds", "with the GPU", "ratio"),
        [(name, took, ours.seconds, ours.seconds / took) for name, took in others.items()],
    )


if __name__ == "__main__":
    main()
