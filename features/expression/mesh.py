"""`landmarks`: MediaPipe's mesh of 478 points. The other measures here are read from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ...data_manifests import Clip
from ...pipeline import Mapper, Row, Runtime, Scanner, Spec
from ..faces.boxes import centres, overlaps, sides
from ..faces.interpolation import with_frames
from ..images.selection import tick
from ..media.frame import Frame
from ..media.video import Video
from . import mediapipe
from .measure import FaceMeasure

SIDE, POINTS, GROWTH = 256, 478, 1.5
EYE_CORNERS = [33, 263]
RECENT_SECONDS = 0.1  # for so long, the last mesh tells where to look


def _box(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points[:, :2].min(0), points[:, :2].max(0)])


class MeshNetwork:
    def __init__(self, runtime: Runtime) -> None:
        self.run = mediapipe.network("face_landmarks_detector", [1, SIDE, SIDE, 3], runtime)

    def within(self, frame: Frame, box: np.ndarray, eyes: np.ndarray) -> np.ndarray | None:
        """The mesh in a crop around a box that is level with two eyes, or None if there is none."""
        angle = np.arctan2(*(eyes[1] - eyes[0])[1::-1])
        scale = GROWTH * sides(box).max() / SIDE
        turn = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        matrix = np.eye(3)
        matrix[:2, :2], matrix[:2, 2] = turn, centres(box) - turn @ [SIDE / 2, SIDE / 2]
        crop = frame.cut(matrix, SIDE, SIDE)
        points, presence, *_ = self.run(np.multiply(crop[None], 1 / 255, dtype=np.float32))
        if presence.item() <= 0:
            return None
        points = points.reshape(POINTS, 3)
        return np.column_stack([points[:, :2] @ turn.T + matrix[:2, 2], points[:, 2] * scale])

    def near(self, frame: Frame, mesh: np.ndarray | None) -> np.ndarray | None:
        return None if mesh is None else self.within(frame, _box(mesh), mesh[EYE_CORNERS])

    def of_face(self, frame: Frame, face: np.ndarray, last: np.ndarray | None) -> np.ndarray | None:
        """One pass where the last mesh serves. A detector's box is rough, and takes two."""
        mesh = self.near(frame, last)
        if mesh is not None and overlaps(_box(mesh), face, of_smaller=True) > 0.5:
            return mesh
        eyes = face[5:9].reshape(2, 2) if len(face) > 6 else np.array([[0, 0], [1, 0]])
        return self.near(frame, self.within(frame, face, eyes))


class Landmarks(FaceMeasure, Scanner):
    """In pixels of the upright picture. `z` is on the same scale, and grows with distance."""

    kind = "landmarks"
    default_input = False
    published = mediapipe.LANDMARKER

    def inputs(self) -> tuple[Spec, ...]:
        return self.faces, Video()

    def keeps_cells(self) -> bool:
        return True

    def columns(self) -> tuple[str, ...]:
        return ("x", "y", "z")

    def _chosen(self, faces: Iterable[Row], frames: Iterable[Row]) -> Iterable[tuple[Row, Frame]]:
        pairs = ((face, frame) for face, frame in with_frames(faces, frames) if frame is not None)
        if not (rate := self.per_second):
            return pairs
        ticks = groupby(pairs, key=lambda pair: tick(pair[1], pair[0].start, rate))
        return (next(group) for _, group in ticks)

    def load(self, runtime: Runtime) -> Callable[..., Iterator[Row]]:
        network, nobody = MeshNetwork(runtime), np.zeros((POINTS, 3), np.float32)

        def scan(clip: Clip, faces: Iterator[Row], frames: Iterator[Row]) -> Iterator[Row]:
            mesh, time, shot = None, -np.inf, None
            for face, frame in self._chosen(faces, frames):
                is_recent = face.start - time <= RECENT_SECONDS and face.value[-1] == shot
                last, time, shot = mesh if is_recent else None, face.start, face.value[-1]
                mesh = network.of_face(frame, face.value, last) if face.valid else None
                yield Row(nobody if mesh is None else mesh, face.start, face.end, mesh is not None)

        return scan


class OfMesh(FaceMeasure, Mapper):
    """Features with the same face and rate share one pass of the mesh."""

    published = mediapipe.LANDMARKER

    def inputs(self) -> tuple[Landmarks]:
        return (Landmarks(faces=self.faces, per_second=self.per_second),)

    def width(self) -> int:
        return len(self.columns() or ())

    def load_measure(self, runtime: Runtime) -> Callable[[np.ndarray], np.ndarray]:
        raise NotImplementedError

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], Iterator[np.ndarray]]:
        measure, nothing = self.load_measure(runtime), np.zeros(self.width())
        return lambda meshes: (measure(mesh) if mesh.any() else nothing for mesh in meshes)


class Blendshapes(OfMesh):
    """From 0 to 1, under MediaPipe's names. They are not action units."""

    kind = "blendshapes"

    def columns(self) -> tuple[str, ...]:
        return tuple(mediapipe.BLENDSHAPES["names"])

    def load_measure(self, runtime: Runtime) -> Callable[[np.ndarray], np.ndarray]:
        points = np.array(mediapipe.BLENDSHAPES["points"])
        run = mediapipe.network("face_blendshapes", [1, len(points), 2], runtime)
        return lambda mesh: run(mesh[None, points, :2])[0].ravel()


class HeadPose(OfMesh):
    """Degrees from facing the camera. Positive is towards the picture's right, down, and
    anticlockwise.
    """

    kind = "head_pose"

    def columns(self) -> tuple[str, ...]:
        return ("yaw", "pitch", "roll")

    def load_measure(self, runtime: Runtime) -> Callable[[np.ndarray], np.ndarray]:
        rigid = mediapipe.rigid_points()
        return lambda mesh: angles(_frontal(mesh, *rigid)[1])


class FaceShape(OfMesh):
    """The landmarks with the head's position, size and pose removed, for a model to read."""

    kind = "face_shape"

    def width(self) -> int:
        return 3 * mediapipe.MESH_POINTS  # the irises' points are left out

    def load_measure(self, runtime: Runtime) -> Callable[[np.ndarray], np.ndarray]:
        rigid = mediapipe.rigid_points()
        return lambda mesh: _frontal(mesh, *rigid)[0][: mediapipe.MESH_POINTS].ravel()


def _frontal(
    mesh: np.ndarray, numbers: list[int], frontal: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mesh facing the camera at unit size, and the rotation from there to its real pose.

    This is a weighted Procrustes fit of the points that expressions hardly move. Its y axis
    points upwards, and its z axis towards the camera.
    """
    points = mesh * [1, -1, -1]
    points -= (points[numbers] * weights).sum(0)
    u, _, v = np.linalg.svd(points[numbers].T @ ((frontal - (frontal * weights).sum(0)) * weights))
    turn = (u * [1, 1, np.linalg.det(u @ v)]) @ v
    return points @ turn / np.sqrt((points[numbers] ** 2 * weights).sum()), turn


def angles(turn: np.ndarray) -> np.ndarray:
    """Yaw, pitch and roll of a rotation that rolls first and yaws last."""
    yaw, roll = np.arctan2(turn[0, 2], turn[2, 2]), np.arctan2(turn[1, 0], turn[1, 1])
    return np.degrees([yaw, np.arcsin(np.clip(-turn[1, 2], -1, 1)), roll])
