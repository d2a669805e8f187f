import csv
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from emofeat.data_manifests import InputError, write_manifest
from emofeat.models import Bundle, Experiment, compare, open_run, train
from emofeat.pipeline import DamagedError, Rows, StoredDataset, open_store
from emofeat.pipeline.store.clip_tables import Member
from emofeat.reports import inspect
from tests.support.cared_for import Looks, drop_while_waiting, extract, people
from tests.support.made_up_tasks import MODALITIES, clips_of, timed, two_bit_store, two_bits
from tests.support.stores import make_store, set_dataset

OWN = """
import torch

class Net(torch.nn.Module):
    def __init__(self, shapes, outputs, broken=False):
        super().__init__()
        self.broken, self.names = broken, list(shapes)
        self.head = torch.nn.Linear(sum(shape[0] for shape in shapes.values()), outputs)

    def forward(self, batch):
        scores = self.head(torch.cat([batch[name].mean() for name in self.names], 1))
        return scores[:, 0] if self.broken else scores
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_holds_what_it_takes_to_check_it(store, tmp_path):
    run = train(store, tmp_path / "run", model="concat", split="speakers:3")
    with (run.path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == sorted(open_store(store))
    assert np.mean([row["label"] == row["predicted"] for row in rows]) == run.metrics["accuracy"]
    for fit in run.fits[:-1]:
        parts = fit["speakers"].values()
        assert all(parts) and sum(map(len, parts)) == len(set().union(*parts)) == 6
        assert fit["curve"][0]["valid_loss"] > 0
    assert len(run.fits[-1]["speakers"]["train"]) == 6
    assert run.by("sex") == run.metrics["by"]["sex"]
    [snapshot] = json.loads((run.path / "snapshot.json").read_text())
    assert len(StoredDataset.from_snapshot(open_store(store).store, snapshot)["s0_000"]["face"])
    assert "majority" in repr(run)


def test_the_seed_decides_the_result_and_leaves_the_callers_alone(store, tmp_path):
    state = torch.get_rng_state()
    a, b, c = (
        train(store, tmp_path / "run", model="concat", split="official", seed=n).predictions.scores
        for n in (1, 1, 2)
    )
    assert np.array_equal(a, b) and not np.array_equal(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_streaming_changes_no_score(store, tmp_path):
    a, b = (
        train(store, tmp_path / "run", split="official", options=options).predictions.scores
        for options in ({}, {"memory_gb": 0})
    )
    np.testing.assert_array_equal(a, b)


def test_by_default_only_features_fit_to_learn_from_are_used(tmp_path):
    clips = clips_of()
    extra = {
        "faces": timed(np.ones((2, 16), "f4"), 1),
        "pictures": timed(np.ones((2, 4, 4, 3), "u1"), 1),
        "words": timed(np.array(["hello"]), 1),
        "absent": Rows.empty("no audio"),
    }
    features = two_bits(clips) | {n: {c.id: rows for c in clips} for n, rows in extra.items()}
    dataset = make_store(tmp_path / "store", clips, features)
    named = dataset.features | {"faces": replace(dataset.features["faces"], default_input=False)}
    members = [Member(clip.record, clip.digests) for clip in dataset.values()]
    set_dataset(dataset.store, dataset.name, members, named)
    assert train(tmp_path / "store", tmp_path / "run").config["features"] == ["face", "voice"]
    for name, message in (("words", "is text"), ("absent", "no audio"), ("vioce", "'voice'")):
        with pytest.raises(InputError, match=message):
            train(tmp_path / "store", tmp_path / "run", features=[name])


def test_a_folder_that_is_not_a_run_is_left_alone(store, tmp_path):
    (tmp_path / "run.json").write_text('{"mine": 1}')
    for out in (tmp_path, tmp_path / "run.json", store):
        with pytest.raises(InputError, match="--out"):
            train(store, out)
    assert contents(tmp_path) == {tmp_path / "run.json": b'{"mine": 1}'}


def test_a_failure_keeps_the_earlier_run_and_success_keeps_notes(tmp_path, monkeypatch):
    store, out = two_bit_store(tmp_path / "store").store.root, tmp_path / "run"
    train(store, out, model="majority")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("emofeat.models.training.save_bundle", lambda *_: 1 / 0)
        train(store, out, model="knn")
    assert contents(out) == before
    assert train(store, out, model="knn").config["model"] == "knn"
    assert (out / "notes.txt").read_text() == "mine"
    assert len(list(store.glob("pins/*.json"))) == 1
    shutil.copytree(out, tmp_path / "copy")
    train(store, tmp_path / "copy", model="majority")
    assert len(list(store.glob("pins/*.json"))) == 2


def test_a_damaged_shard_is_an_error_and_not_a_missing_feature(tmp_path):
    dataset = two_bit_store(tmp_path / "store")
    dataset.store.shards(dataset.feature("face").key).paths()[0].write_bytes(b"junk")
    with pytest.raises(DamagedError):
        train(tmp_path / "store", tmp_path / "run")


def test_a_manifest_relabels_and_chooses_clips(store, tmp_path):
    names = {"angry": "=1+1", "happy": "<script>"}
    clips = [replace(c, label=names.get(c.label)) for c in clips_of(5)]
    write_manifest(clips, tmp_path / "clips.csv")
    run = train(store, tmp_path / "run", manifest=tmp_path / "clips.csv")
    assert (run.metrics["classes"], run.metrics["clips"]) == (["<script>", "=1+1"], 40)
    assert "40 clips have no `label`" in run.config["notes"][0]
    with (run.path / "predictions.csv").open() as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    write_manifest(clips_of(7), tmp_path / "clips.csv")
    with pytest.raises(InputError, match="16 clips that dataset 'made-up' lacks"):
        train(store, tmp_path / "run", manifest=tmp_path / "clips.csv")


def test_training_on_one_dataset_and_testing_on_another(tmp_path):
    store, first, second = tmp_path / "store", clips_of(4), clips_of(2, prefix="t")
    second[0] = replace(second[0], label="bored")
    both = make_store(store, first + second, two_bits(first + second), MODALITIES, dataset="both")
    for name, clips in (("first", first), ("second", second)):
        set_dataset(both.store, name, [Member(c, both[c.id].digests) for c in clips], both.features)
    run = train(store, tmp_path / "run", dataset="first", test_dataset="second")
    assert (run.metrics["clips"], run.metrics["accuracy"]) == (31, 1)
    assert "bored" in run.config["notes"][0]
    assert run.fits[-1]["speakers"]["train"] == ["s0", "s1", "s2", "s3"]
    with pytest.raises(InputError, match="both training and test"):
        train(store, tmp_path / "run", dataset="first", test_dataset="both")
    two_bit_store(store, second, dataset="unlike")
    with pytest.raises(InputError, match="other settings or weights"):
        train(store, tmp_path / "run", dataset="first", test_dataset="unlike")


def test_a_users_own_module_from_a_model_file(store, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "model.yaml").write_text("model: mine:Net\nlearning_rate: 3e-2\nepochs: 5\n")
    run = train(store, tmp_path / "run", model=tmp_path / "model.yaml", split="official")
    assert run.metrics["accuracy"] > 0.9
    with pytest.raises(InputError, match="--trust-code"):
        Bundle.load(run)
    assert Bundle.load(run, trust_code=True).apply([open_store(store)["s5_003"]])[0].label == "sad"
    with pytest.raises(InputError, match=r"should return a tensor of \(clips, outputs\)"):
        train(store, run.path, model=tmp_path / "model.yaml", options={"arguments.broken": True})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "hmtan"}, "Did you mean 'hmatn'"),
        ({"model": "nowhere:Net"}, "cannot be imported"),
        ({"model": "os:getcwd"}, "no torch.nn.Module"),
        ({"model": "none.yaml"}, "no model file"),
        ({"options": {"epoch": 3}}, "Did you mean 'epochs'"),
        ({"options": {"epochs": 0}}, "default.epochs"),
        ({"target": "mood"}, "has `mood`"),
        ({"by": ["age"]}, "no `age`"),
        ({"device": "tpu"}, "no device"),
        ({"seed": -1}, "seed: Input should be greater"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(arguments, message, store, tmp_path):
    with pytest.raises(InputError, match=message):
        train(store, tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_comparison_pairs_runs_on_the_clips_they_share(store, tmp_path):
    half = train(store, tmp_path / "half", features=["face"])
    whole = train(store, tmp_path / "whole")
    fewer = train(store, tmp_path / "fewer", features=["face"], split="official")
    rows = compare([half, whole.path, half, fewer]).rows
    gain = rows[1]["difference"]["accuracy"]
    assert gain["value"] == pytest.approx(whole.metrics["accuracy"] - half.metrics["accuracy"])
    assert 0 < gain["interval"][0] < gain["value"] < gain["interval"][1]
    assert rows[2]["difference"]["uar"] == {"value": 0, "interval": [0, 0]}
    assert "32 test clips" in rows[3]["note"]
    with pytest.raises(InputError, match="different things"):
        compare([half, train(store, tmp_path / "numbers", target="valence")])
    with pytest.raises(InputError, match="is not a run"):
        open_run(tmp_path)


def test_training_needs_no_decoder_and_comparing_no_torch(store, tmp_path):
    for call, absent in (
        (f"train({str(store)!r}, 'run')", {"av", "transformers", "prefect", "emofeat.features"}),
        ("compare(['run', 'run'])", {"torch"}),
    ):
        script = f"import sys, emofeat.models as m; m.{call}; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
        assert not absent & set(loaded.split())


def test_a_feature_that_some_clips_never_got_is_refused(tmp_path):
    clips = clips_of()
    features = two_bits(clips)
    del features["voice"]["s0_000"]
    make_store(tmp_path / "store", clips, features)
    with pytest.raises(InputError, match="voice was never stored for 1 of 96 clips: s0_000"):
        train(tmp_path / "store", tmp_path / "run")
    write_manifest(clips[1:], tmp_path / "rest.csv")
    assert Experiment(tmp_path / "store", manifest=tmp_path / "rest.csv").config["features"] == [
        "face",
        "voice",
    ]


def test_a_manifest_that_names_other_files_under_the_same_ids_is_refused(tmp_path):
    clips = [replace(c, label=c.id[-1]) for c in people(tmp_path, each=2)]
    extract(clips, tmp_path / "store")

    def experiment(path):
        write_manifest([replace(clips[0], path=str(path)), *clips[1:]], tmp_path / "m.csv")
        return Experiment(tmp_path / "store", features=["looks"], manifest=tmp_path / "m.csv")

    assert len(experiment(shutil.copy(clips[0].path, tmp_path / "copy.wav")).clips) == 4
    assert len(experiment("/unmounted/annabel_0.wav").clips) == 4
    for other in (clips[1].path, "/unmounted/another.wav"):
        with pytest.raises(InputError, match="its stored features are from"):
            experiment(other)


@pytest.mark.parametrize("with_paths", [True, False])
@pytest.mark.parametrize(
    ("column", "cell"),
    [("channel", "1"), ("channel", ""), ("face", "right"), ("audio_track", "1"), ("text", "Hi")],
)
def test_a_manifest_with_other_content_is_refused(tmp_path, column, cell, with_paths):
    clips = [replace(c, label=c.id[-1], channel=0) for c in people(tmp_path, each=2)]
    extract(clips, tmp_path / "store", face="left")

    def experiment(column, cell):
        rows = [("id", "path", "label", "speaker", column)]
        rows += [(c.id, c.path, c.label, c.speaker, cell) for c in clips]
        lines = (",".join(row if with_paths else row[:1] + row[2:]) for row in rows)
        (tmp_path / "m.csv").write_text("\n".join(lines))
        return Experiment(tmp_path / "store", manifest=tmp_path / "m.csv")

    for same in (("channel", "0"), ("face", "left"), ("face", ""), ("note", "any")):
        assert [clip.record.channel for clip in experiment(*same).clips] == [0] * 4
    with pytest.raises(InputError, match=f"as its `{column}`"):
        experiment(column, cell)


def test_clips_with_values_from_before_an_upgrade_are_counted(tmp_path, monkeypatch):
    clips = [replace(c, label=c.id[-1]) for c in people(tmp_path, each=2)]
    extract(clips, store := tmp_path / "store", dataset="talks")
    assert train(store, tmp_path / "run", model="majority").config["notes"][:-1] == []
    Path(clips[0].path).unlink()
    monkeypatch.setattr(Looks, "version", 2)
    extract(clips[1:], store, dataset="talks")
    note, _ = train(store, tmp_path / "run", model="majority").config["notes"]
    assert note.startswith("1 of the 4 clips have looks values from before an upgrade")


def test_training_that_waits_for_a_drop_leaves_the_dropped_person_out(tmp_path, monkeypatch):
    everybody = people(tmp_path, ("annabel", "bertram", "cecilia"), each=2)
    extract([replace(c, label=c.id[-1]) for c in everybody], store := tmp_path / "store")
    drop_while_waiting(monkeypatch, store, "annabel")
    assert train(store, tmp_path / "run", model="majority").metrics["clips"] == 4
    assert not any(b"annabel" in data for data in contents(tmp_path / "run").values())


def test_namesakes_in_two_corpora_are_two_speakers(tmp_path):
    clips = [
        replace(
            clip,
            speaker=f"0{int(clip.speaker[1]) % 3}",
            extra={"corpus": "ab"[clip.speaker > "s2"]},
        )
        for clip in clips_of()
    ]
    make_store(tmp_path / "store", clips, two_bits(clips))
    run = train(tmp_path / "store", tmp_path / "run", model="majority", split="loso")
    everybody = ["a/00", "a/01", "a/02", "b/00", "b/01", "b/02"]
    assert list(run.metrics["by"]["speaker"]) == list(run.metrics["folds"]) == everybody
    assert "b/02" in inspect(tmp_path / "store", tmp_path / "page.html").page.read_text()
