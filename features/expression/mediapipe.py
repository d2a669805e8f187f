"""The files in MediaPipe's face landmarker, read without the `mediapipe` package."""

import re
import struct
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import yaml

from ...pipeline import Runtime
from ..networks.runtime import compile_graph, read_graph
from ..networks.weights import Published

LANDMARKER = Published(
    "face_landmarker.task",
    "https://storage.googleapis.com/mediapipe-models/face_landmarker/face_landmarker/float16/1/"
    "face_landmarker.task",
    "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff",
)
BLENDSHAPES = yaml.safe_load(Path(__file__).with_name("blendshapes.yaml").read_bytes())
MESH_POINTS = 468  # without the irises


def _member(name: str) -> bytes:
    with ZipFile(LANDMARKER.fetch().checkpoint[0]) as archive:
        return archive.read(name)


def network(name: str, shape: list[int], runtime: Runtime) -> Callable[..., list[np.ndarray]]:
    graph = read_graph(_member(f"{name}.tflite"), ".tflite")
    graph.reshape(shape)
    return compile_graph(graph, runtime.threads)


def rigid_points() -> tuple[list[int], np.ndarray, np.ndarray]:
    """The landmarks that expressions hardly move, their places on a frontal face, and weights.

    The file is a protocol buffer whose checksum is pinned, so its layout is known: after 8 bytes,
    five tagged floats for each point (x, y, z and a texture's two), and at the end pairs of a
    point's number and its weight.
    """
    data = _member("geometry_pipeline_metadata_landmarks.binarypb")
    tagged = np.frombuffer(data, [("tag", "u1"), ("value", "<f4")], 5 * MESH_POINTS, offset=8)
    pairs = re.findall(
        rb"\x12[\x07\x08]\x08([\x80-\xff]?[\0-\x7f])\x15(.{4})", data[-400:], re.DOTALL
    )
    numbers = [sum((byte & 127) << 7 * n for n, byte in enumerate(number)) for number, _ in pairs]
    weights = np.array([struct.unpack("<f", weight) for _, weight in pairs])
    return numbers, tagged["value"].reshape(-1, 5)[numbers, :3], weights / weights.sum()
