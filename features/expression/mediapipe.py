"""The files in MediaPipe's face landmarker, read without the `mediapipe` package."""

import re
import struct
from collections.abc import Callable
from zipfile import ZipFile

import numpy as np

from ...pipeline import Runtime
from ..networks.runtime import compile_graph, read_graph
from ..networks.weights import Published

LANDMARKER = Published(
    "face_landmarker.task",
    "https://storage.googleapis.com/mediapipe-models/face_landmarker/face_landmarker/float16/1/"
    "face_landmarker.task",
    "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff",
)
BLENDSHAPES = (
    "_neutral browDownLeft browDownRight browInnerUp browOuterUpLeft browOuterUpRight cheekPuff "
    "cheekSquintLeft cheekSquintRight eyeBlinkLeft eyeBlinkRight eyeLookDownLeft eyeLookDownRight "
    "eyeLookInLeft eyeLookInRight eyeLookOutLeft eyeLookOutRight eyeLookUpLeft eyeLookUpRight "
    "eyeSquintLeft eyeSquintRight eyeWideLeft eyeWideRight jawForward jawLeft jawOpen jawRight "
    "mouthClose mouthDimpleLeft mouthDimpleRight mouthFrownLeft mouthFrownRight mouthFunnel "
    "mouthLeft mouthLowerDownLeft mouthLowerDownRight mouthPressLeft mouthPressRight mouthPucker "
    "mouthRight mouthRollLower mouthRollUpper mouthShrugLower mouthShrugUpper mouthSmileLeft "
    "mouthSmileRight mouthStretchLeft mouthStretchRight mouthUpperUpLeft mouthUpperUpRight "
    "noseSneerLeft noseSneerRight "
)
"""The names of the blendshape network's outputs."""
BLENDSHAPE_POINTS = (
    "0 1 4 5 6 7 8 10 13 14 17 21 33 37 39 40 46 52 53 54 55 58 61 63 65 66 67 70 78 80 81 82 84 "
    "87 88 91 93 95 103 105 107 109 127 132 133 136 144 145 146 148 149 150 152 153 154 155 157 "
    "158 159 160 161 162 163 168 172 173 176 178 181 185 191 195 197 234 246 249 251 263 267 269 "
    "270 276 282 283 284 285 288 291 293 295 296 297 300 308 310 311 312 314 317 318 321 323 324 "
    "332 334 336 338 356 361 362 365 373 374 375 377 378 379 380 381 382 384 385 386 387 388 389 "
    "390 397 398 400 402 405 409 415 454 466 468 469 470 471 472 473 474 475 476 477 "
)
"""The landmarks that it reads."""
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
