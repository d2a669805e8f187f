"""The default recipe beside a simulated GPU, against decoding and faces alone on all cores.

The card's networks take time but no processor, so this measures how well the cores are kept busy,
and nothing about a real card.
"""

import sys
import tempfile
from pathlib import Path

from copies import copies
from sides import CORPORA, extracted, parser, recordings, show, timed

from emofeat.data_manifests import Clip, write_manifest

WITH_CARD = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from emofeat.cli import main
from emofeat.pipeline.running import card_link, devices
devices._usable_cards = lambda: ["cuda:0"]
card_link.CardProcess.module = "tests.support.simulated_card"
main()
"""
# This decodes both streams, and tracks and crops as the default recipe does.
FACES_ALONE = "features: {crops: {size: 112}, logmel: {}}"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpus", nargs="?", default="meld", choices=CORPORA)
    arguments.add_argument("--clips", type=int, default=100, help="copies, no two alike")
    arguments.add_argument("--folder", type=Path, help="keep the copies here, and use them again")
    arguments.add_argument("--times", type=int, default=1, help="take each so often, cut anew")
    options = arguments.parse_args()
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
        extracted(paths[0])  # fetches the weights
        alone = extracted(manifest, "--recipe", recipe).seconds
        line = ["extract", manifest, "--store", scratch / "store", "--json"]
        with_card = timed(sys.executable, "-c", WITH_CARD, *line).seconds
    show(
        ("clips", "decoding and faces", "default recipe with a card", "ratio"),
        [(len(clips), alone, with_card, with_card / alone)],
    )


if __name__ == "__main__":
    main()
