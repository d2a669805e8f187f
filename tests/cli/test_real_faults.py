"""Files that other tools wrote, through the installed command. They need the test data."""

import numpy as np
import pytest

from emofeat.data_manifests import read_manifest
from emofeat.pipeline import open_store
from tests.support.processes import emofeat

VIDEOS = [
    "clean.mp4",
    "hdr_hlg.mov",
    "obs_two_tracks.mkv",
    "poster.mp4",
    "iphone_spatial_audio.mov",
]
BARS = ["mpeg4_b2.avi", "nvop.avi", "h264_in_ps.mpg", "repeated_frames.ogv"]
SOUNDS = ["clean.wav", "antiphase.wav", "riff_too_large.wav", "joined_5.mp3"]
WHOLE_FRAMES = """
features:
  faces: {detector: frame}
  crops: {select: {method: all}, size: 32}
"""


@pytest.fixture(scope="module")
def faults(data):
    return data / "faults"


def extracted(folder, rows, *options):
    folder.mkdir(exist_ok=True)
    (folder / "m.csv").write_text("id,path,start,end,channel,audio_track\n" + "\n".join(rows))
    emofeat("extract", folder / "m.csv", "--store", folder / "store", *options)
    return open_store(folder / "store")


def test_pictures_keep_their_times(faults, tmp_path):
    (tmp_path / "r.yaml").write_text(WHOLE_FRAMES)
    rows = [f"{name},{faults}/video/{name}" for name in BARS]
    rows += [f"{span[0]},{faults}/video/{BARS[0]},{span}" for span in ("2,3", "4.1,6")]
    store = extracted(tmp_path, rows, "--recipe", tmp_path / "r.yaml")
    whole, nvop, stream, repeated = (store[name]["crops"] for name in BARS)
    for id, start, end in (("2", 2, 3), ("4", 4.1, 6)):
        inside = (whole.start > start - 1e-6) & (whole.start < end - 1e-6)
        np.testing.assert_allclose(store[id]["crops"].start, whole.start[inside])
        np.testing.assert_array_equal(store[id]["crops"].values, whole.values[inside])
    assert nvop.start[-1] == pytest.approx(5.96)
    np.testing.assert_allclose(np.diff(stream.start), [0.04] * 74, atol=1e-6)
    assert len(repeated) == 8


def test_faces_and_sound_are_the_clean_files(faults, tmp_path):
    rows = [f"{name},{faults}/video/{name}" for name in VIDEOS]
    rows += [f"{name},{faults}/audio/{name}" for name in SOUNDS]
    rows += [f"{n},{faults}/audio/call_two_channels.wav,,,{n}" for n in (0, 1)]
    rows += [f"track0,{faults}/video/obs_two_tracks.mkv,,,,0"]
    store = extracted(tmp_path, rows, "--features", "faces,crops,prosody")
    clean, hdr, obs, poster, iphone = (store[name] for name in VIDEOS)

    def loudness(clip):
        return clip["prosody"].values[:, 2].mean()

    def colour(clip):
        return clip["crops"].values.mean((0, 1, 2))

    np.testing.assert_allclose(colour(hdr), colour(clean), atol=12)
    np.testing.assert_allclose(colour(poster), colour(clean), atol=6)
    np.testing.assert_allclose(iphone["faces"].values[:, :4], clean["faces"].values[:, :4], atol=3)
    assert [loudness(obs), loudness(iphone)] == pytest.approx([loudness(clean)] * 2, rel=0.1)
    assert loudness(store["track0"]) < 1e-4
    assert [loudness(store[name]) for name in SOUNDS[1:3]] == pytest.approx(
        [loudness(store["clean.wav"])] * 2, rel=1e-3
    )
    assert store["joined_5.mp3"]["prosody"].end[-1] == pytest.approx(10.2, abs=0.1)
    pitches = [store[n]["prosody"].values[:, 0] for n in "01"]
    low, high = sorted(np.median(pitch[pitch > 0]) for pitch in pitches)
    assert high > 1.2 * low


def test_labels_keep_their_times(faults, tmp_path):
    tables = faults / "frames/gap.csv", faults / "tables/recola.csv"
    emofeat("extract", *tables, "--store", tmp_path, "--features", "frame_labels")
    store, numbers = open_store(tmp_path), np.r_[1:11, 15:58]
    for rows in (store[id]["frame_labels"] for id in ("gap", "gap_numbered")):
        np.testing.assert_allclose(rows.start, (numbers - 1) / 30, atol=1e-6)
        np.testing.assert_allclose(rows.values[:, 0], numbers / 100, atol=1e-6)
    for rows in (store[id]["frame_labels"] for id in ("video", "sound")):
        assert len(rows) > 40
        np.testing.assert_allclose(rows.values[:, 0], rows.start / 10, atol=1e-6)


def test_imports(faults, tmp_path):
    emofeat("extract", faults / "tables/base.csv", "--store", tmp_path, "--features", "mfcc")

    def imported(name, *options):
        feature = name.removesuffix(".csv")
        emofeat(
            "import", faults / "tables" / name, "--name", feature, "--store", tmp_path, *options
        )
        return open_store(tmp_path)["clean"][feature]

    refused = emofeat("import", faults / "tables/muse_ms", "--name=m", "--store", tmp_path, code=2)
    assert "--time-unit ms" in refused["error"]
    assert imported("muse_ms", "--time-unit", "ms").start[1] == 0.25
    assert imported("frame_gaps").start[10] == pytest.approx(1.335, abs=0.002)
    absent = imported("openface_absent_rows")
    assert (absent.end - absent.start)[absent.valid].max() < 0.1
    assert imported("thousands.csv").values[:, 1].tolist() == [1850.25, 1920.5]
    assert (np.diff(imported("openface_fdir").start) > 0).all()
    assert imported("openface_default").valid.any()
    assert imported("smile_functionals.csv").values[0] == pytest.approx([0.41, 30])
    assert imported("smile_lld").start[1] == imported("smile_python").start[1] == 0.01


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("mosei.csv", [], (0, 1.2, "1")),
        ("audformat.csv", ["label=emotion"], (0.034, 1.702, "anger")),
        ("msp.csv", ["label=EmoClass", "speaker=SpkrID", "split=Split_Set"], (0, None, "A")),
        ("elan.txt", ["start=Begin Time - ss.msec", "end=End Time - ss.msec"], (0.2, 0.9, "happy")),
    ],
)
def test_other_peoples_tables(faults, tmp_path, name, columns, expected):
    options = [f"--column={column}" for column in columns]
    made = emofeat(
        "manifest", "table", faults / "tables" / name, "-o", tmp_path / "m.csv", *options
    )
    first = read_manifest(tmp_path / "m.csv")[0]
    assert (first.start or 0, first.end, first.label) == expected
    assert bool(made["notes"]) == (name == "mosei.csv")
