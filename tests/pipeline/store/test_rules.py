"""The rules that say which clips are the same, and what an update may change (docs/store.md)."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from emofeat.data_manifests import Clip, InputError, person_key, read_manifest
from emofeat.features.faces.people import People
from emofeat.features.faces.tracks import Faces
from emofeat.features.speaker.speaking import Speaking
from emofeat.features.speech.activity import Speech
from emofeat.flows import check, forecast
from emofeat.models.data.groups import group_of
from emofeat.models.data.records import matching, records
from emofeat.pipeline import identity_of, open_store, same_meaning
from emofeat.pipeline.care import list_store, log
from emofeat.pipeline.importing import import_features
from tests.support.cared_for import Followed, Words, extract, write_wav
from tests.support.extraction import feature_key


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clips").mkdir()
    for name in "abcd":
        write_wav(f"clips/{name}.wav")


def listing(name, text, **options):
    """Write a manifest and extract it into the dataset `clips`."""
    Path(name).write_text(text.replace(" ", "\n") + "\n")
    return extract(name, "store", dataset="clips", **options)


def importing(values, **options):
    Path("x.csv").write_text("id,x\n" + "".join(f"{id},{x}\n" for id, x in values.items()))
    return import_features("x.csv", "x", "store", **options)


def column(name):
    return {id: getattr(clip.record, name) for id, clip in open_store("store").items()}


def imported(by="id"):
    clips = (clip for clip in open_store("store").values() if clip.get("x"))
    return {getattr(clip.record, by): clip["x"].values.item() for clip in clips}


def test_sorting_a_text_manifest_moves_no_imported_value():
    listing("t.csv", "text zebra apple mango")
    ids = column("text")
    importing({id: ord(text[0]) for id, text in ids.items()})
    report = listing("t.csv", "text apple mango zebra")
    assert imported("text") == {"zebra": ord("z"), "apple": ord("a"), "mango": ord("m")}
    assert (column("text"), report.replaced, report.computed) == (ids, [], 0)


def test_a_text_id_comes_from_the_text_and_its_turn():
    rows = ["Yeah,1,1,joy", "Yeah,1,2,joy", "Yeah,,,joy", "Yeah,,,sad", "No,1,3,sad"]
    found = []
    for order in (rows, rows[::-1]):
        Path("t.csv").write_text("\n".join(["text,dialogue,turn,label", *order]))
        found.append({clip.id: clip for clip in read_manifest("t.csv")})
    assert found[0] == found[1] and len(found[0]) == 5


def test_equal_texts_keep_their_own_imported_values():
    listing("t.csv", "text,label Yeah,joy Yeah,sad")
    importing({id: len(id) for id in column("id")})
    before = imported("label")
    listing("t.csv", "text,label Yeah,sad Yeah,anger Yeah,joy")
    assert imported("label") == before and len(set(before.values())) == 2


def test_two_text_manifests_add_up():
    listing("one.csv", "text apple mango")
    listing("two.csv", "text zebra")
    assert sorted(column("text").values()) == ["apple", "mango", "zebra"]


def test_another_manifest_cannot_give_an_id_another_text():
    listing("one.csv", "id,text 1,apple")
    with pytest.raises(InputError, match="'1' belongs to the text 'apple'"):
        listing("two.csv", "id,text 1,zebra")
    assert listing("one.csv", "id,text 1,apples").replaced == ["1"]


def test_training_finds_the_stored_clips_of_a_text_manifest():
    listing("t.csv", "text,label zebra,joy apple,sad")
    Path("new.csv").write_text("text,label\napple,anger\n")
    (stored,), _ = records(open_store("store"), "new.csv", [])
    assert (column("text")[stored.record.id], stored.record.label) == ("apple", "anger")


@pytest.mark.parametrize("modality", [None, "audio"])
def test_an_import_is_missing_once_the_channel_is_swapped(modality):
    listing("c.csv", "id,path,channel l,clips/a.wav,0 r,clips/a.wav,1 b,clips/b.wav,0")
    importing({"l": 1, "r": 2, "b": 3}, modality=modality)
    report = listing("c.csv", "id,path,channel l,clips/a.wav,1 r,clips/a.wav,0 b,clips/b.wav,1")
    assert imported() == {"l": 2, "r": 1}  # each channel's values stay with that channel
    assert (report.replaced, report.lost_imports) == (["l", "r", "b"], {"x": ["b"]})
    assert log("store")[-1].changes == {"replaced": 3, "lost x": 1}


def test_an_import_is_missing_once_the_sound_has_other_bytes():
    listing("c.csv", "path,audio_path clips/a.wav,clips/b.wav clips/c.wav,")
    importing({"a": 1, "c": 2})
    write_wav("clips/b.wav", "another take")
    planned = forecast("clips/a.wav", "store", dataset="clips", features=["mfcc"])
    assert planned.lost_imports == {"x": ["a"]}
    assert extract("clips/a.wav", "store", dataset="clips").lost_imports == {"x": ["a"]}
    assert imported() == {"c": 2}


def test_an_import_follows_its_clip_to_a_new_id():
    listing("c.csv", "id,path old,clips/a.wav")
    importing({"old": 1})
    listing("c.csv", "id,path new,clips/a.wav")
    assert imported() == {"new": 1}


@pytest.mark.parametrize(("modality", "left"), [("video", {"a": 1}), ("text", {}), (None, {})])
def test_only_an_import_of_video_or_sound_outlasts_a_new_transcript(modality, left):
    listing("c.csv", "path,text clips/a.wav,helo")
    importing({"a": 1}, modality=modality)
    listing("c.csv", "path,text clips/a.wav,hello")
    assert imported() == left


def test_a_folder_erases_nothing_that_a_manifest_said():
    Path("clips/actor1").mkdir()
    Path("clips/b.wav").rename("clips/actor1/b.wav")
    Path("clips.csv").write_text(
        "id,path,label,speaker,channel,sex,corpus\n"
        "one,clips/a.wav,joy,ann,1,f,mine\ntwo,clips/actor1/b.wav,sad,bob,,m,mine\n"
    )
    extract("clips.csv", "store")
    before = [clip.record for clip in open_store("store").values()]
    report = extract("clips", "store")
    after = open_store("store")
    assert [after[clip.id].record for clip in before] == before
    assert (len(after), report.relabelled, report.replaced) == (4, [], [])


def test_an_absent_column_erases_nothing_and_an_empty_cell_does():
    listing("c.csv", "path,label,speaker,sex clips/a.wav,joy,ann,f clips/b.wav,sad,bob,m")
    report = listing("c.csv", "path,speaker clips/a.wav,ann clips/b.wav,")
    assert (column("label"), column("speaker")) == (
        {"a": "joy", "b": "sad"},
        {"a": "ann", "b": None},
    )
    assert column("extra") == {"a": {"sex": "f"}, "b": {"sex": "m"}}
    assert (report.relabelled, log("store")[-1].changes) == (["b"], {"relabelled": 1})


def test_a_table_of_ids_and_texts_keeps_the_recordings():
    listing("c.csv", "path clips/a.wav")
    assert listing("words.csv", "id,text a,hello").failed == []
    assert (Path(column("path")["a"]).name, column("text")) == ("a.wav", {"a": "hello"})


def test_the_chosen_face_stays_until_another_is_chosen():
    extract("clips", "store", {"followed": Followed()}, face="left")
    report = extract("clips", "store", {"words": Words()})
    assert (report.replaced, set(column("face").values())) == ([], {"left"})
    assert all("followed" in clip for clip in open_store("store").values())
    assert len(extract("clips", "store", face="prominent").replaced) == 4
    assert column("face") == dict.fromkeys("abcd")


def test_two_manifests_may_follow_two_faces_of_one_file():
    listing("left.csv", "path,face clips/a.wav,left")
    listing("right.csv", "path,face clips/a.wav,right")
    assert sorted(column("face").values()) == ["left", "right"]


def test_a_clip_leaves_once_every_manifest_has_dropped_it():
    listing("all.csv", "path clips/a.wav clips/b.wav clips/c.wav")
    listing("scratch.csv", "path clips/a.wav clips/b.wav")
    report = listing("scratch.csv", "path clips/b.wav clips/d.wav")
    assert (report.removed, report.listed_elsewhere) == ([], ["a"])
    assert listing("all.csv", "path clips/c.wav").removed == ["a"]
    assert listing("scratch.csv", "path clips/c.wav").removed == ["b", "d"]
    assert list(column("id")) == ["c"]


def test_a_scratch_list_takes_nothing_from_a_folder_or_from_a_manifest_that_is_gone():
    listing("all.csv", "path clips/a.wav clips/b.wav clips/c.wav")
    Path("all.csv").unlink()
    assert listing("scratch.csv", "path clips/a.wav clips/b.wav").removed == []
    extract("clips", "store")
    listing("scratch.csv", "path clips/d.wav")
    assert listing("scratch.csv", "path clips/a.wav").removed == []
    assert listing("scratch.csv", "path clips/a.wav", prune=True).removed == ["b", "c", "d"]


def test_an_unreadable_file_leaves_a_clip_its_imported_values():
    extract("clips", "store")
    Path("npy").mkdir()
    for first in (1, 5):
        for number, name in enumerate("ab", first):
            np.save(f"npy/{name}.npy", np.array([float(number)]))
        if first == 5:
            Path("npy/a.npy").write_bytes(Path("npy/a.npy").read_bytes()[:-3])
        report = import_features("npy", "x", "store")
    assert imported() == {"a": 1, "b": 6}
    assert ([clip["id"] for clip in report.failed], report.replaced) == (["a"], ["b"])
    assert (report.kept, log("store")[-1].changes) == (1, {"replaced": 1})


def test_identical_files_keep_their_ids_when_their_folder_moves():
    for folder in ("joy", "sad"):
        Path("old/rec", folder).mkdir(parents=True)
        for name in ("1.wav", "2.wav"):
            shutil.copy("clips/a.wav", Path("old/rec", folder, name))
    extract("old/rec", "store")
    before = column("label")
    Path("old").rename("new")
    assert extract("new/rec", "store").missing == []
    assert (column("label"), log("store")[-1].changes) == (before, {"moved": 4})


@pytest.mark.parametrize("prerequisite", [People, Speaking, Speech])
@pytest.mark.parametrize(("name", "value"), [("version", 99), ("weight_digests", lambda _: ["0"])])
def test_prerequisites_count_in_the_key(prerequisite, name, value, monkeypatch):
    key, identity = feature_key(Faces()), identity_of(Faces())
    monkeypatch.setattr(prerequisite, name, value)
    assert feature_key(Faces()) != key and same_meaning(identity, identity_of(Faces()))


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("Ann", "ann ", True),
        ("07", "7", True),
        ("7.0", "007", True),
        ("0", "00", True),
        ("ravdess/03", "RAVDESS/3", True),
        ("10", "1", False),
        ("1.10", "1.1", False),
        ("1.01", "1.1", False),
        ("1e1", "10", False),
    ],
)
def test_every_command_agrees_on_who_is_one_person(one, other, same):
    assert (person_key(one) == person_key(other)) == same
    people = 1 if same else 2
    Path("c.csv").write_text(
        f"path,speaker,split\nclips/a.wav,{one},train\nclips/b.wav,{other},test"
    )
    assert len({clip.speaker for clip in read_manifest("c.csv")}) == people
    assert any(fault.kind == "shared_speaker" for fault in check(["c.csv"]).faults) == same
    clips = [Clip("a", "clips/a.wav", speaker=one), Clip("b", "clips/b.wav", speaker=other)]
    assert len({group_of(clip, "speaker") for clip in clips}) == people
    assert matching(clips, [f"speaker={one}"]).sum() == 3 - people
    extract(clips, "store")
    assert list_store("store").datasets[0].speakers == people
