"""The tracker's faces against facenet-pytorch's own MTCNN on every frame.

The reference's main face is its largest of confidence 0.9 or more. The tracker stays with one
person, so "that face" counts the frames where both mean the same one, and "any" compares the
tracked box with the reference's nearest face.
"""

import tempfile
from pathlib import Path

import av
import numpy as np
from sides import CORPORA, parser, recordings, show

from emofeat.features.faces.boxes import overlaps, sides
from emofeat.flows import extract_here
from emofeat.pipeline import open_store


def reference(path: Path) -> list[np.ndarray]:
    from facenet_pytorch import MTCNN

    detector, found = MTCNN(), []
    with av.open(path) as media:
        for frame in media.decode(video=0):
            detector.min_face_size = max(20, frame.height // 10)
            boxes, scores = detector.detect(frame.to_ndarray(format="rgb24"))
            sure = np.zeros((0, 4)) if boxes is None else boxes[scores >= 0.9].astype(float)
            found.append(sure[np.argsort(-sides(sure).prod(axis=1))])
    return found


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("corpora", nargs="*", default=list(CORPORA))
    options, rows = arguments.parse_args(), []
    for corpus in options.corpora:
        paths = recordings(options.data, corpus)
        with tempfile.TemporaryDirectory() as store:
            extract_here(paths, store, features=["faces"], workers=1, device="cpu")
            tracks = [open_store(store)[path.stem]["faces"] for path in paths]
        expected = [reference(path) for path in paths]
        frames, main, nearest = 0, [], []
        for track, faces in zip(tracks, expected, strict=True):
            for index, boxes in enumerate(faces):
                frames += bool(len(boxes))
                if len(boxes) and len(track) and track.valid[index]:
                    shared = overlaps(boxes, track.values[index])
                    main.append(shared[0])
                    nearest.append(shared.max())
        rows.append(
            (
                corpus,
                frames,
                f"{len(main) / frames:.1%}",
                f"{np.mean(np.array(main) > 0.5):.1%}",
                float(np.mean(main)),
                float(np.mean(nearest)),
            )
        )
    show(("corpus", "frames", "a face", "that face", "IoU, main", "IoU, any"), rows)


if __name__ == "__main__":
    main()
