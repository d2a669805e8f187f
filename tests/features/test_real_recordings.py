"""The awkward and the wild files of the test data."""

import numpy as np
import pytest

from emofeat.features.faces.boxes import overlaps
from emofeat.pipeline import open_store
from tests.support.extraction import cosines, run

FEATURES = ["faces", "crops", "prosody", "egemaps"]


@pytest.fixture(scope="module")
def awkward(data, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    run(sorted((data / "awkward").iterdir()), store, FEATURES)
    return open_store(store)


def test_copies_give_the_references_faces(data, tmp_path):
    names = ["reference.mp4", "phone_rotated.mp4", "anamorphic.mp4"]
    run([data / "awkward" / name for name in names], tmp_path, ["faces", "resnet50"])
    reference, *copies = (open_store(tmp_path)[name] for name in names)
    assert reference["faces"].valid.tolist() == [True] * 57
    for copy in copies:
        assert overlaps(copy["faces"].values, reference["faces"].values).min() > 0.9
        assert cosines(copy["resnet50"].values, reference["resnet50"].values).min() > 0.97


def test_times(awkward):
    faces = awkward["variable_rate.mp4"]["faces"]
    assert (len(faces), faces.start[-1]) == (32, pytest.approx(1.8, abs=0.01))

    def loudest(name):
        rows = awkward[name]["prosody"]
        return rows.start[rows.values[:, 2].argmax()]

    assert loudest("audio_starts_late.mkv") - loudest("reference.mp4") == pytest.approx(
        0.5, abs=0.02
    )
    assert loudest("surround_centre_only.mp4") == pytest.approx(loudest("reference.mp4"), abs=0.03)


def test_a_gap_in_the_face(awkward):
    faces, chosen = (awkward["face_gap.mp4"][name] for name in ("faces", "crops"))
    assert not faces.valid[(faces.start >= 0.6) & (faces.start <= 1.2)].any()
    assert faces.valid[(faces.start < 0.5) | (faces.start > 1.3)].all()
    assert ((chosen.start < 0.6) | (chosen.start > 1.2)).all()


def test_what_is_absent_or_broken(awkward):
    assert awkward["no_audio.mp4"]["prosody"].reason == "no audio"
    assert len(awkward["no_audio.mp4"]["crops"]) == 16
    assert len(awkward["one_frame.mp4"]["faces"]) == 1
    assert awkward["one_frame.mp4"]["egemaps"].reason == "too short"
    assert not awkward["silence.wav"]["prosody"].values[:, :2].any()
    assert np.isfinite(awkward["full_scale.wav"]["egemaps"].values).all()
    assert awkward.failed.keys() == {"cut_short.mp4", "lfs_pointer.flv"}
    assert "damaged" in awkward.failed["cut_short.mp4"]
    assert "Git LFS pointer" in awkward.failed["lfs_pointer.flv"]


def test_wild_files(data, tmp_path):
    assert run(sorted((data / "wild").iterdir()), tmp_path, ["faces", "mfcc"]).failed == []
    clips = open_store(tmp_path)
    assert clips["no_face.mp4"]["faces"].reason == "no face"
    assert clips["test_non_zero_start.mp4"]["mfcc"].reason == "no audio"
    assert clips["face_noface.mov"]["mfcc"].start[0] == pytest.approx(2.43, abs=0.01)
    assert 0.3 < clips["face_noface.mov"]["faces"].valid.mean() < 0.6
    assert clips["WolfgangLanger_Pexels.mp4"]["faces"].valid.mean() > 0.98
