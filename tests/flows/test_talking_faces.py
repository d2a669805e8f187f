"""A name belongs to one person, and `extract` follows the face that `segment` chose."""

from dataclasses import replace
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from emofeat.data_manifests import Clip, InputError, read_manifest
from emofeat.features.faces.people import SHOT
from emofeat.flows.talking_faces import by_face
from tests.support.extraction import compute
from tests.support.recordings import FPS, picture, write

TURN = 30  # frames
TINTS = {"A": (1, 1, 1), "B": (0.6, 0.75, 0.9), "C": (0.55, 0.35, 0.2), "D": (0.7, 1, 0.6)}


def tile(person, size=160):
    """People differ in colour, before one background."""
    image = picture((size / 2, size / 2, 0.35), size=(size, size))
    return np.where((image != 90).any(2, keepdims=True), image * TINTS[person], 90).astype(np.uint8)


def measured(path, frames):
    clip = compute(write(path, frames), ["people", "face_ids"])
    talking = np.ones(clip["face_ids"].values.shape)
    return clip | {"speaking": replace(clip["face_ids"], values=talking)}


def names_by_turn(clip):
    """The names of those who are seen in the middle of each turn."""
    middles = np.arange(TURN / 2, len(clip["people"]), TURN) / FPS
    voices = by_face(clip, middles).items()
    return [{voice.name for voice, seen in voices if seen[n] > 0} for n in range(len(middles))]


def test_a_lone_person_is_face1(tmp_path):
    assert names_by_turn(measured(tmp_path / "a.mp4", [tile("A")] * TURN)) == [{"face1"}]


@pytest.mark.parametrize("fade", [1, 10])
def test_a_change_of_person_that_is_not_detected_as_a_cut(tmp_path, fade):
    shares = np.convolve(np.repeat([0, 1, 0], TURN), np.ones(fade) / fade, "same")
    frames = [cv2.addWeighted(tile("A", 320), 1 - s, tile("B", 320), s, 0) for s in shares]
    clip = measured(tmp_path / "a.mp4", frames)
    assert not clip["people"].values[..., SHOT].any()
    first, second, third = names_by_turn(clip)
    assert first == third == {"face1"} and second in ({"face2"}, {None})


@pytest.mark.parametrize(("colours", "gain"), [("rgb24", 1), ("rgb24", 0.3), ("gray", 1)])
def test_real_people_before_one_wall_never_share_a_name(data, tmp_path, colours, gain):
    frames = []
    for actor in (6, 7, 9, 10):
        with av.open(data / f"javanese/video/{actor:02}-01-01_01.mp4") as file:
            for frame in islice(file.decode(video=0), TURN):
                image = frame.reformat(format=colours).to_ndarray(format="rgb24")
                frames.append(np.uint8(image * gain))
    named = [n for turn in names_by_turn(measured(tmp_path / "a.mp4", frames)) for n in turn if n]
    assert len(named) == len(set(named)) > 0


def test_a_second_pair_does_not_get_the_names_of_the_first(tmp_path):
    frames = [np.hstack([tile(left), tile(right)]) for left, right in ("AB", "CD")]
    first, second = names_by_turn(measured(tmp_path / "a.mp4", np.repeat(frames, TURN, axis=0)))
    assert len(first - {None}) == 2 and not (first & second) - {None}


@pytest.mark.parametrize(
    ("stack", "names"), [(np.hstack, {"left", "right"}), (np.vstack, {"face1", "face2"})]
)
def test_the_face_that_was_chosen_is_the_one_followed(tmp_path, stack, names):
    clip = measured(path := tmp_path / "a.mp4", [stack([tile("A"), tile("B")])] * 6)
    voices = by_face(clip, np.array([0.1]))
    assert {voice.name for voice in voices} == names
    for voice in voices:
        followed = compute(Clip("a", str(path), face=voice.face(0, 1)), ["faces"])["faces"]
        chosen = clip["people"].values[np.arange(6), voice.places]
        np.testing.assert_array_equal(followed.values[:, :4], chosen[:, :4])


def test_a_point_with_no_face_follows_nobody(tmp_path):
    path = write(tmp_path / "a.mp4", [np.vstack([tile("A"), picture(size=(160, 160))])] * 3)
    assert compute(Clip("a", str(path), face="at 80 240"), ["faces"])["faces"].reason == "no face"


def test_a_point_in_a_manifest(tmp_path):
    (manifest := tmp_path / "clips.csv").write_text("path,face\na.mp4,At 80 240\n")
    assert read_manifest(manifest)[0].face == "at 80 240"
    manifest.write_text("path,face\na.mp4,at 80\n")
    with pytest.raises(InputError, match="at 320 180"):
        read_manifest(manifest)
