import subprocess
import sys
import wave

import numpy as np
from PIL import Image

from emofeat.flows.checking import check
from tests.support.layouts import lay_out


def sound(path, seconds=1.0, last=0):
    """Silence, of which two files differ only in their last sample."""
    samples = np.zeros(int(seconds * 8000), np.int16)
    samples[-1] = last
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def checked(folder, text):
    """The report, and the clips of its faults and of its observations by kind."""
    report = check([lay_out(folder, texts={"m.csv": text}) / "m.csv"])
    kinds = [{}, {}]
    for found, findings in zip(kinds, (report.faults, report.observations), strict=True):
        for finding in findings:
            found.setdefault(finding.kind, []).extend(finding.clips)
    return report, *kinds


def test_a_sound_audio_corpus_has_no_faults(tmp_path):
    sound(tmp_path / "a.wav", 5, last=1)
    sound(tmp_path / "b.wav", 5, last=2)
    text = "path,label,speaker,split\na.wav,sad,ann,train\nb.wav,sad,bob,test\n"
    report, faults, observations = checked(tmp_path, text)
    assert (faults, observations) == ({}, {"no_video": ["a", "b"], "silent": ["a", "b"]})
    assert (report.clips, report.seconds, report.labels) == (2, 10, {"sad": 2})
    assert (report.speakers, report.splits) == ({"ann": 1, "bob": 1}, {"train": 1, "test": 1})


def test_faults_of_files(tmp_path):
    for name in ("a.wav", "copy.wav"):
        sound(tmp_path / name)
    texts = {
        "lfs.flv": "version https://git-lfs.github.com/spec/v1\n",
        "text.mp4": "not a film",
        "list.mp4": "#EXTM3U\na.wav\n",
    }
    lay_out(tmp_path, texts=texts)
    rows = "\n".join(["a.wav", "copy.wav", "gone.mp4", *texts])
    assert checked(tmp_path, f"path\n{rows}")[1] == {
        "missing": ["gone"],
        "lfs_pointer": ["lfs"],
        "unreadable": ["text", "list"],
        "duplicate": ["a", "copy"],
    }


def test_segments_and_lengths(tmp_path):
    sound(tmp_path / "a.wav", 40)
    spans = {"ok": "0,1", "tail": "39,40.1", "over": "39,45", "past": "50,", "blip": "2,2.1"}
    rows = "".join(f"{id},a.wav,{span}\n" for id, span in {**spans, "all": ","}.items())
    _, faults, observations = checked(tmp_path, f"id,path,start,end\n{rows}")
    assert faults == {"segment_outside": ["over", "past"]}
    assert (observations["short"], observations["long"]) == (["blip"], ["all"])


def test_leaks_are_faults_unless_published(tmp_path):
    sound(tmp_path / "a.wav", 2)
    sound(tmp_path / "b.wav")
    text = (
        "id,path,start,end,speaker,split,corpus\n"
        "1,a.wav,0,1,ann,train,{0}\n2,a.wav,1,2,bob,test,{0}\n3,b.wav,,,Ann,test,{0}\n"
    )
    leaks = {"shared_speaker": ["1", "3"], "shared_recording": ["1", "2"]}
    assert checked(tmp_path, text.format("ravdess"))[1] == leaks
    _, faults, observations = checked(tmp_path, text.format("meld"))
    assert (faults, observations) == (
        {},
        {kind: ["1", "2", "3"] for kind in ("no_video", "silent")} | leaks,
    )


def test_frames_their_sound_and_their_labels(tmp_path):
    lay_out(tmp_path, "frames/notes.txt", texts={"bad.txt": "valence,arousal\n1,high\n"})
    for frame in range(4):
        Image.new("RGB", (8, 8)).save(tmp_path / "frames" / f"{frame}.png")
    sound(tmp_path / "a.wav")
    report, faults, observations = checked(
        tmp_path,
        "id,path,fps,audio_path,frame_labels,label,start_time\nmute,frames,2,,bad.txt,sad,1\n"
        "dubbed,frames,2,a.wav,,,1\nno rate,frames,,,,sad,1\nlost,frames,2,gone.wav,,sad,1\n",
    )
    assert faults == {"unreadable": ["no rate"], "missing": ["lost"], "frame_labels": ["mute"]}
    assert observations == {
        "no_audio": ["mute"],
        "silent": ["dubbed"],
        "no_label": ["dubbed"],
        "column": [],
    }
    assert "'start_time' is kept but not used" in report.observations[-1].message
    assert report.seconds == 4


def test_checking_loads_no_heavy_library():
    code = "import sys, emofeat.flows.checking; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"prefect", "dask", "torch"} & set(loaded)


def test_the_identical_takes_of_ravdess_are_found(data):
    report = check([data / "ravdess" / "audio" / "Actor_07"])
    assert [fault.clips for fault in report.faults] == [
        ["03-01-03-01-02-01-07", "03-01-03-01-02-02-07"]
    ]
