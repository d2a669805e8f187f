import csv
import json
from collections import Counter
from pathlib import Path

import pytest

from emofeat.data_manifests import CORPORA, InputError, read_corpus, read_manifest, write_manifest
from tests.support.layouts import lay_out
from tests.support.recordings import voice, write


def read(corpus, root, **options):
    """Clips by id, and notes. Whatever a reader gives must also survive a manifest."""
    found = read_corpus(corpus, root, **options)
    write_manifest(found.clips, root / "clips.csv")
    assert read_manifest(root / "clips.csv") == found.clips
    assert {clip.extra["corpus"] for clip in found.clips} == {corpus}
    return {clip.id: clip for clip in found.clips}, " ".join(found.notes)


def test_folder_patterns(tmp_path):
    lay_out(tmp_path, "s1/ann_SAD.wav", "s2/bob_happy.wav", "s2/odd.wav")
    clips, notes = read("folder", tmp_path, speaker_pattern="^([^_]+)_", label_pattern=r"_(\w+)")
    assert [(c.speaker, c.label) for c in clips.values()] == [
        ("ann", "sad"),
        ("bob", "happy"),
        (None, None),
    ]
    assert "speaker pattern does not match: odd.wav" in notes
    assert read("folder", tmp_path, speaker_pattern="^(.*)/")[0]["odd"].speaker == "s2"
    for pattern, message in (("(", "not a regular expression"), ("zzz", "matches none")):
        with pytest.raises(InputError, match=message):
            read_corpus("folder", tmp_path, speaker_pattern=pattern)


def test_folder_of_images(tmp_path):
    lay_out(tmp_path, "sad/take.1/0.png", "sad/take.1/1.png")
    assert list(read("folder", tmp_path)[0]) == ["0", "1"]
    (clip,) = read("folder", tmp_path, fps=30)[0].values()
    assert (clip.id, clip.label, clip.fps) == ("take.1", "sad", 30)


def test_ravdess_keeps_the_richest_file_of_a_take(tmp_path):
    take = "01-03-02-02-01-05"
    lay_out(
        tmp_path,
        *(f"a/b/Actor_05/{name}" for name in (f"02-{take}.mp4", f"01-{take}.mp4")),
        *(f"Actor_05/{name}" for name in (f"03-{take}.wav", f"._01-{take}.mp4")),
        "03-02-06-01-01-01-22.flac",
    )
    clips, notes = read("ravdess", tmp_path)
    assert [(id, c.label, c.speaker, c.split, c.extra["sex"]) for id, c in clips.items()] == [
        (f"01-{take}", "happy", "05", "fold1", "male"),
        ("03-02-06-01-01-01-22", "fearful", "22", "fold5", "female"),
    ]
    assert clips[f"01-{take}"].text == "Dogs are sitting by the door."
    assert "1,439 of the 1,440 speech takes are missing" in notes
    assert list(read("ravdess", tmp_path, channel="speech")[0]) == [f"01-{take}"]


def test_crema_d(tmp_path):
    lay_out(
        tmp_path,
        *("AudioMP3/1001_DFA_ANG_XX.mp3", "AudioMP3/1040_ITH_SAD_XX.mp3"),
        *("AudioWAV/1001_DFA_ANG_XX.wav", "AudioWAV/1040_ITH_SAD_X.wav"),
        texts={
            "VideoFlash/1001_DFA_ANG_XX.flv": "version https://git-lfs.github.com/spec/v1\n",
            "VideoDemographics.csv": '"ActorID","Age","Sex","Race","Ethnicity"\n'
            '1001,51,"Male","Asian","Not Hispanic"\n',
        },
    )
    clips, notes = read("crema-d", tmp_path)
    assert [(Path(c.path).name, c.label, c.speaker, c.split) for c in clips.values()] == [
        ("1001_DFA_ANG_XX.flv", "angry", "1001", None),
        ("1040_ITH_SAD_X.wav", "sad", "1040", None),
    ]
    extra = clips["1001_DFA_ANG_XX"].extra
    assert (extra["age"], extra["sex"], extra["race"]) == ("51", "male", "asian")
    assert "Git LFS pointers in place of media: 1" in notes


def test_meld_names_repeat_across_splits(tmp_path):
    head = "Sr No.,Utterance,Speaker,Emotion,Sentiment,Dialogue_ID,Utterance_ID,StartTime\n"
    lay_out(
        tmp_path,
        "train/train_splits/dia0_utt0.mp4",
        "output_repeated_splits_test/dia0_utt0.mp4",
        "output_repeated_splits_test/final_videos_testdia0_utt0.mp4",
        texts={
            "train_sent_emo.csv": head + '1,It\x92s me,Ross,joy,positive,0,0,"00:16:16,059"\n'
            "2,Gone,Ross,joy,positive,0,1,\n",
            "test_sent_emo.csv": head + '1,"-No, no",Joey,anger,negative,0,0,\n',
        },
    )
    clips, notes = read("meld", tmp_path)
    assert [(id, c.label, c.text, Path(c.path).parent.name) for id, c in clips.items()] == [
        ("train_dia0_utt0", "joy", "It’s me", "train_splits"),
        ("test_dia0_utt0", "anger", "-No, no", "output_repeated_splits_test"),
    ]
    assert [(c.split, c.start) for c in clips.values()] == [("train", None), ("test", None)]
    for note in ("1 of the 2 train clips", "no dev_sent_emo.csv", "shares speakers"):
        assert note in notes


def test_iemocap(tmp_path):
    name, dialog = "Ses02M_script01_1", "IEMOCAP/Session2/dialog"
    turns = (
        "% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n\n"
        f"[6.2901 - 8.2357]\t{name}_F000\texc\t[4.5000, 5.5000, 3.0000]\nC-E1:\tExcited;\t()\n\n"
        f"[10.0100 - 11.3925]\t{name}_F001\txxx\t[2.5000, 2.5000, 2.5000]\n"
        f"[7.5000 - 9.0000]\t{name}_M000\tang\t[1.0000, 4.0000, 4.0000]\n"
        f"[12.0000 - 13.0000]\t{name}_M001\tfru\t[2.0000, 3.0000, 4.0000]\n"
    )
    lay_out(
        tmp_path,
        f"{dialog}/avi/DivX/{name}.avi",
        f"{dialog}/wav/{name}.wav",
        f"IEMOCAP/Session2/sentences/wav/{name}/{name}_F000.wav",
        texts={
            f"{dialog}/EmoEvaluation/{name}.txt": turns,
            f"{dialog}/EmoEvaluation/Categorical/{name}.txt": turns.replace("exc", "sad"),
            f"{dialog}/transcriptions/{name}.txt": f"{name}_F000 [006.2901-008.2357]: Hi: you.\n",
        },
    )
    her, him = read("iemocap", tmp_path)[0].values()
    assert (her.label, her.speaker, her.face, her.split) == ("happy", "Ses02F", "right", "fold2")
    assert (him.label, him.speaker, him.face, him.valence) == ("angry", "Ses02M", "left", -1)
    assert (her.start, her.end, her.valence, her.arousal) == (6.2901, 8.2357, 0.75, 1)
    assert (her.text, Path(her.audio_path).name) == ("Hi: you.", f"{name}.wav")
    six = read("iemocap", tmp_path, classes=6)[0]
    assert [clip.label for clip in six.values()] == ["excited", "angry", "frustrated"]
    assert read("iemocap", tmp_path, classes="all")[0][f"{name}_F001"].label is None

    Path(her.path).unlink()
    her, him = read("iemocap", tmp_path)[0].values()
    assert (Path(her.path).name, her.start, her.face) == (f"{name}_F000.wav", None, None)
    assert (Path(him.path).name, him.start, him.audio_path) == (f"{name}.wav", 7.5, None)


def test_aff_wild2(tmp_path):
    va = "ann/VA_Estimation_Challenge"
    lay_out(
        tmp_path,
        *("batch1/video1.mp4", "batch2/12.avi", "batch2/unlabelled.mp4"),
        *(f"{va}/Train_Set/{name}.txt" for name in ("video1_left", "video1_right", "gone")),
        f"{va}/Validation_Set/12.txt",
        "EXPR_Set/Train_Set/12.txt",
    )
    clips, notes = read("aff-wild2", tmp_path)
    assert [(id, Path(c.path).name, c.face, c.split) for id, c in clips.items()] == [
        ("video1_left", "video1.mp4", "left", "train"),
        ("video1_right", "video1.mp4", "right", "train"),
        ("12", "12.avi", None, "dev"),
    ]
    assert "video is missing (1): gone" in notes
    (clip,) = read("aff-wild2", tmp_path, task="expr")[0].values()
    assert clip.frame_labels == str(tmp_path / "EXPR_Set/Train_Set/12.txt")


def test_afew_va(tmp_path):
    record = json.dumps({"actor": "Ann Lee", "frames": {}})
    lay_out(tmp_path, "01/001/00000.png", texts={"01/001/001.json": record, "002/002.json": record})
    clips, notes = read("afew-va", tmp_path)
    (clip,) = clips.values()
    assert (clip.id, clip.speaker, clip.fps) == ("001", "Ann Lee", 25)
    assert (clip.path, Path(clip.frame_labels).name) == (str(tmp_path / "01/001"), "001.json")
    assert "states no frame rate" in notes
    assert read("afew-va", tmp_path, fps=30)[0]["001"].fps == 30


def test_afew(tmp_path):
    lay_out(
        tmp_path,
        *("Train_AFEW/Angry/000046280.avi", "Train_AFEW/Angry/000046280.wav"),
        *("Val/Angry/000046280.avi", "Val/Fear/000000001.avi", "Test/000000002.avi"),
    )
    clips, notes = read("afew", tmp_path)
    assert [(id, c.label, c.split) for id, c in clips.items()] == [
        ("Val/Angry/000046280", "angry", "dev"),
        ("000000001", "fear", "dev"),
        ("Train_AFEW/Angry/000046280", "angry", "train"),
    ]
    assert "an emotion (1): 000000002" in notes


@pytest.mark.parametrize("corpus", [name for name in CORPORA if name != "table"])
def test_a_wrong_folder_is_told_the_layout(tmp_path, corpus):
    with pytest.raises(InputError, match=f"holds no {corpus} clips. Expected"):
        read_corpus(corpus, tmp_path)


def test_wrong_names(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'crema-d'"):
        read_corpus("cremad", tmp_path)
    with pytest.raises(InputError, match="meld has no option 'fps'"):
        read_corpus("meld", tmp_path, fps=25)


def test_real_corpora(data):
    ravdess = read_corpus("ravdess", data / "ravdess").clips
    assert sorted(Counter(clip.split for clip in ravdess).values()) == [240, 300, 300, 300, 300]
    assert Counter(clip.label for clip in ravdess)["neutral"] == 96
    assert sum(clip.path.endswith(".mp4") for clip in ravdess) == 7
    crema = {clip.id: clip.extra for clip in read_corpus("crema-d", data / "crema_d").clips}
    assert len(crema) == 12
    with (data / "crema_d/processedResults/tabulatedVotes.csv").open() as file:
        votes = {(row[""][0], row["fileName"]): row for row in csv.DictReader(file)}
    for given, take in (("3", "1001_DFA_SAD_XX"), ("1", "1002_DFA_SAD_XX")):  # both; voice alone
        assert crema[take]["votes_neutral"] == votes[given, take]["N"]
    assert len(read_corpus("meld", data / "meld").clips) == 22


def test_emodb(tmp_path):
    lay_out(tmp_path, "wav/03a01Fa.wav", "wav/16b10Lb.wav", "wav/notes.wav")
    clips, notes = read("emodb", tmp_path)
    assert [(c.speaker, c.label) for c in clips.values()] == [("03", "happy"), ("16", "bored")]
    assert "notes" in notes


def test_meld_takes_the_namesake_whose_length_fits(tmp_path):
    table = "Dialogue_ID,Utterance_ID,Emotion,Speaker,Utterance,StartTime,EndTime\n"
    table += '0,0,joy,A,Hi,"0:00:01,000","0:00:03,000"\n0,1,joy,A,Ho,"0:00:04,000","0:00:05,000"'
    lay_out(tmp_path, texts={"test_sent_emo.csv": table})
    (folder := tmp_path / "output_repeated_splits_test").mkdir()
    for turn in (0, 1):
        write(folder / f"dia0_utt{turn}.wav", sound=voice(1))
        write(folder / f"final_videos_testdia0_utt{turn}.wav", sound=voice(2))
    stems = [Path(clip.path).stem for clip in read("meld", tmp_path)[0].values()]
    assert stems == ["final_videos_testdia0_utt0", "dia0_utt1"]


def test_aff_wild2_gives_a_bare_twin_the_other_side(tmp_path):
    texts = {f"VA_Set/Train_Set/{name}.txt": "valence,arousal\n0,0" for name in ("v", "v_right")}
    lay_out(tmp_path, "v.mp4", texts=texts)
    clips = read("aff-wild2", tmp_path)[0]
    assert {id: clip.face for id, clip in clips.items()} == {"v": "left", "v_right": "right"}
