import unicodedata
from dataclasses import replace

import pytest

from emofeat.data_manifests import Clip, InputError, read_manifest, write_manifest


def read(folder, text):
    (folder / "m.csv").write_text(text, encoding="utf-8")
    return read_manifest(folder / "m.csv")


def test_every_column(tmp_path):
    clips = read(
        tmp_path,
        "ID;Path;Audio Path;start;end;label;valence;arousal;speaker;split;text;face;fps;"
        "frame_labels;Mood\n"
        "007;v\\视频 1.mp4;a.wav;00:01:01.5;70,25;None;-0,5;0;01;Train;Hi, you;Left;25;l.txt;NA\n",
    )
    assert clips == [
        Clip(
            *("007", str(tmp_path / "v" / "视频 1.mp4"), str(tmp_path / "a.wav"), 61.5, 70.25),
            *("None", -0.5, 0.0, "01", "train", "Hi, you", "left", 25.0, str(tmp_path / "l.txt")),
            extra={"mood": "NA"},
        )
    ]


def test_spellings_of_one_name_are_one(tmp_path):
    clips = read(
        tmp_path,
        "path,label,speaker,split\na.wav,Happy,Ann Lee,Test\nb.wav,happy ,ann  lee,test\n"
        "c.wav,HAPPY.,Ann Lee,TEST\nd.wav,Sad,1,train\ne.wav,,1.0,train\n",
    )
    assert [clip.label for clip in clips] == ["happy", "happy", "happy", "Sad", None]
    assert [clip.speaker for clip in clips] == ["Ann Lee"] * 3 + ["1"] * 2
    assert [clip.split for clip in clips] == ["test"] * 3 + ["train"] * 2


@pytest.mark.parametrize("word", ["NA", "#N/A", "nan", "NaN", "<NA>", "NULL"])
def test_words_for_an_empty_cell(tmp_path, word):
    header = "id,path,label,speaker,split,text,face,audio_path,frame_labels,start"
    clips = read(tmp_path, f"{header}\n{word},a.wav{f',{word}' * 8}\nb,b.wav,none,Nan")
    assert clips[0] == Clip(word, str(tmp_path / "a.wav"))
    assert (clips[1].label, clips[1].speaker) == ("none", "Nan")
    assert read(tmp_path, f"text\n{word}")[0].text == word


def test_decimal_commas_that_only_their_file_explains(tmp_path):
    clips = read(tmp_path, "path;label;rating;note\na.wav;2,500;1,310;1,310\nb.wav;1;-0,5;a,b")
    assert [(clip.label, *clip.extra.values()) for clip in clips] == [
        ("2.5", "1.31", "1,310"),
        ("1", "-0.5", "a,b"),
    ]


def test_default_ids_do_not_depend_on_order(tmp_path):
    ids = {
        "a.b.mp4,,,": "a.b",
        "x/happy/1.mp4,,,": "happy/1",
        "x/sad/1.mp4,,,": "sad/1",
        "x/same/2.mp4,,,": "x/same/2",
        "y/same/2.mp4,,,": "y/same/2",
        "c.mp4,,,": "c.mp4",
        "c.wav,,,": "c.wav",
        "one.mp4,1,2,": "one",
        "long.mp4,0,1.5,": "long@0-1.5",
        "long.mp4,1.5,,": "long@1.5-end",
        "two.mp4,,,left": "two_left",
        "two.mp4,,,right": "two_right",
    }
    for rows in (list(ids), list(ids)[::-1]):
        clips = read(tmp_path, "\n".join(["path,start,end,face", *rows]))
        assert [clip.id for clip in clips] == [ids[row] for row in rows]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,path\na,1.wav\nb,2.wav\na,3.wav", "id 'a': .*row 2 and .*row 4"),
        ("path\na.wav\n\na.wav", "id 'a': .*row 2 and .*row 4"),
        ("path,label\n,sad", "row 2: the path is empty"),
        ("path\nhttps://example.invalid/a.mp4", "row 2: .* is a URL"),
        ("path\nC:\\data\\a.mp4", "row 2: .* Windows drive"),
        ("path,start,end\na.wav,2,1", r"row 2: end \(1 s\) must be later"),
        ("path,start\na.wav,-1", "row 2: start is -1"),
        ("path,start\na.wav,00:00:01:12", "row 2: start .* is not a time"),
        ("path,valence\na.wav,inf", "row 2: valence is infinite"),
        ("path,face\na.mp4,middle", "row 2: face is 'middle'"),
        ("path,fps\na,0", "row 2: fps is 0"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_accents_find_their_file_in_either_form(tmp_path):
    file = tmp_path / unicodedata.normalize("NFD", "é.wav")
    file.touch()
    assert file.samefile(read(tmp_path, "path\né.wav")[0].path)


@pytest.mark.parametrize("name", ["m.csv", "deep/er/m.tsv", "link/m.csv"])
def test_round_trip(tmp_path, name):
    (tmp_path / "far" / "away").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "far" / "away")
    clips = [
        Clip("=a", str(tmp_path / "-a.mp4"), start=0.0, end=0.1 + 0.2, text='- "Hi",\nyou'),
        Clip("007", str(tmp_path / " b.mp4"), str(tmp_path / "x" / "b.wav"), 1.234, valence=-1e-7),
        Clip("c", str(tmp_path / "link" / "c"), fps=29.97, label="None", extra={"age": "-1"}),
    ]
    write_manifest(clips, tmp_path / name)
    assert read_manifest(tmp_path / name) == clips
    assert str(tmp_path) not in (tmp_path / name).read_text()


def test_only_a_manifest_is_overwritten(tmp_path):
    clip = Clip("a", str(tmp_path / "a.wav"))
    write_manifest([clip], tmp_path / "m.csv")
    write_manifest([replace(clip, id="b")], tmp_path / "m.csv")
    assert read_manifest(tmp_path / "m.csv")[0].id == "b"
    (tmp_path / "scores.csv").write_text("id,score\na,1\n")
    with pytest.raises(InputError, match="exists and is not a manifest"):
        write_manifest([clip], tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_text() == "id,score\na,1\n"
