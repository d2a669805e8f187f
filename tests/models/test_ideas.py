"""An idea in one flag: where, map, normalise, context and search, and what keeps them fair."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from emofeat.data_manifests import Clip, InputError
from emofeat.flows.predicting import predict
from emofeat.models import Bundle, Experiment, arrays, train
from emofeat.models.zoo.baselines import Svm
from emofeat.pipeline import Rows, open_store
from tests.support.made_up_tasks import clips_of
from tests.support.stores import make_store


def accuracy(said, store):
    stored = open_store(store)
    return np.mean([clip.label == stored[clip.id].record.label for clip in said.clips])


def relabelled(folder, labels):
    (table := folder / "labels.csv").write_text(
        "id,label\n" + "\n".join(map(",".join, labels.items()))
    )
    return table


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ("sex=F", 48),
        (["sex=f", "label!=sad,angry"], 24),
        ("valence>0", 48),
        ({"speaker": ["s0", "s1"]}, 32),
    ],
)
def test_where(where, count, store):
    assert len(Experiment(store, where=where).clips) == count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "sexx=f"}, "Did you mean 'sex'"),
        ({"where": "sex=female"}, "No clip's `sex` is 'female'"),
        ({"where": "label!=hapy"}, "Did you mean 'happy'"),
        ({"options": {"loss": "mae"}}, "is for numbers"),
        ({"where": "sex"}, "COLUMN=VALUE"),
        ({"map": {"hapy": "sad"}}, "Did you mean 'happy'"),
        ({"map": {"a": "b"}, "target": "valence"}, "read as numbers"),
        ({"normalise": "label"}, "labels of the test clips"),
        ({"normalise": "id"}, "8 clips or more"),
        ({"context": "past"}, "`dialogue` and `turn`"),
        ({"search": {"stretches": [1, 2]}}, "read once"),
        ({"search": {"c": [1, 2]}}, "c"),
        ({"task": "class"}, "Did you mean 'classes'"),
    ],
)
def test_mistakes_are_refused_before_training(settings, message, store):
    with pytest.raises(InputError, match=message):
        Experiment(store, **settings)


def test_the_flags_are_recorded_and_applied_by_the_bundle(store, command):
    flags = ("--where", "sex=f", "--map", "angry,happy=loud,sad=", "--search", "c=0.01,1")
    code, out, _ = command(
        "train", "--store", store, "--out", "run", "--model", "linear", *flags, "--json"
    )
    found = json.loads(out)
    assert (code, found["classes"], found["clips"]) == (0, ["loud", "neutral"], 36)
    assert (found["where"], found["search"]) == (["sex=f"], {"c": [0.01, 1]})
    said = json.loads(command("predict", "run/bundle", "--store", store, "--json")[1])
    assert len(said["clips"]) == 96 and list(said["clips"][0]["scores"]) == ["loud", "neutral"]
    assert "only clips with sex=f are scored" in " ".join(said["notes"])


def test_a_manifest_needs_only_ids_and_what_changes(store, tmp_path):
    labels = {clip.id: "ab"[n % 2] for n, clip in enumerate(clips_of()[:64])}
    plan = Experiment(store, manifest=relabelled(tmp_path, labels))
    assert (plan.task.names, len(plan.clips), len(plan.split.folds)) == (("a", "b"), 64, 4)


def test_arrays_serve_scikit_learn(store):
    x, y, groups = arrays(store, ["face", "voice"])
    rows = open_store(store)["s0_000"]["voice"].values
    np.testing.assert_allclose(x[0, 24:], [*rows.mean(0), *rows.std(0)], atol=1e-5)
    assert (y[0], len(set(groups))) == ("angry", 6)
    assert cross_val_score(LogisticRegression(), x, y, groups=groups, cv=GroupKFold(3)).min() > 0.9
    assert arrays(store, target="valence")[1].shape == (96,)


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    """Eight pairs talk. Each speaker keeps one mood for a dialogue, which a single turn shows only
    faintly, and has a voice of their own, which shifts `own_voice` much more than the mood does.
    """
    random, clips = np.random.default_rng(0), []
    features = {"faint": {}, "own_voice": {}}
    for pair in range(8):
        voices = 3 * random.normal(size=2)
        for dialogue in range(8):
            moods = dialogue % 2, dialogue // 2 % 2
            for turn in range(12):
                id, side = f"p{pair}d{dialogue}t{turn}", turn % 2
                extra = {"dialogue": f"p{pair}d{dialogue}", "turn": str(turn)}
                speaker, label = f"p{pair}{'ab'[side]}", ("low", "high")[moods[side]]
                clips.append(
                    Clip(id, f"/media/{id}.wav", label=label, speaker=speaker, extra=extra)
                )
                features["faint"][id] = Rows.of([[moods[side] + random.normal()]], 0, 1)
                shifted = moods[side] + voices[side] + 0.2 * random.normal()
                features["own_voice"][id] = Rows.of([[shifted]], 0, 1)
    return make_store(tmp_path_factory.mktemp("talks"), clips, features).store.root


@pytest.mark.parametrize("model", ["default", "linear"])
def test_context_helps_and_more_of_it_helps_more(model, talks, tmp_path):
    settings = {"model": model, "features": ["faint"], "split": "speakers:2"}
    none, past, both = (
        train(talks, tmp_path / c, context=c, **settings) for c in ("none", "past", "both")
    )
    assert none.metrics["uar"] + 0.04 < past.metrics["uar"] < both.metrics["uar"] - 0.02
    held = both.predictions
    assert len(set(zip(held.columns["dialogue"], held.fold, strict=True))) == 64
    assert accuracy(predict(both, store=talks), talks) > none.metrics["uar"] + 0.08


def test_the_past_holds_no_later_turn_and_no_label(talks, tmp_path):
    run = train(talks, tmp_path, model="linear", features=["faint"], context="past")
    bundle, turns = Bundle.load(run), [open_store(talks)[f"p0d0t{n}"] for n in range(12)]
    expected = [said.scores for said in bundle.apply(turns)]
    assert bundle.apply(turns[5:6])[0].scores != pytest.approx(expected[5])
    assert predict(run, ["p0d0t5"], store=talks).clips[0].scores == pytest.approx(expected[5])
    for turn in turns:
        turn.record = replace(turn.record, label="high")
    assert bundle.apply(turns[:6])[5].scores == pytest.approx(expected[5])


def test_normalising_removes_the_voice_and_needs_several_clips(talks, tmp_path):
    settings = {"model": "linear", "features": ["own_voice"]}
    run = train(talks, tmp_path / "own", normalise="speaker", **settings)
    assert (
        run.metrics["uar"]
        > 0.97
        > 0.8
        > train(talks, tmp_path / "plain", **settings).metrics["uar"]
    )
    assert any("mean of each `speaker`" in note for note in run.config["notes"])
    assert accuracy(predict(run, store=talks), talks) > 0.97
    with pytest.raises(InputError, match=r"8 clips or more.*2 with p0a"):
        Bundle.load(run).apply([open_store(talks)[id] for id in ("p0d0t0", "p0d0t2")])


def test_the_search_never_sees_test_labels(talks, tmp_path):
    settings = {"model": "knn", "features": ["faint"], "search": {"neighbours": [1, 99]}}
    run = train(talks, tmp_path / "run", **settings)
    assert (
        run.fits[0]["chosen"] == {"neighbours": 99}
        and Bundle.load(run).model.options.neighbours == 99
    )
    tested = run.fits[0]["speakers"]["test"]
    records = (clip.record for clip in open_store(talks).values())
    labels = {clip.id: "low" if clip.speaker in tested else clip.label for clip in records}
    other = train(talks, tmp_path / "other", manifest=relabelled(tmp_path, labels), **settings)
    assert other.fits[0]["search"] == run.fits[0]["search"]
    assert other.fits[1]["search"] != run.fits[1]["search"]


@pytest.mark.parametrize(
    ("model", "search"), [("knn", {"neighbours": [1, 5]}), ("default", {"epochs": [5, 20]})]
)
def test_shuffled_labels_give_chance(model, search, talks, tmp_path):
    stored = open_store(talks)
    labels = np.random.default_rng(0).permutation([clip.record.label for clip in stored.values()])
    table = relabelled(tmp_path, dict(zip(stored, labels, strict=True)))
    ideas = {"context": "both", "normalise": "speaker", "search": search, "split": "speakers:2"}
    run = train(talks, tmp_path / "run", model=model, manifest=table, **ideas)
    assert run.metrics["accuracy"] == pytest.approx(0.5, abs=0.055)  # three deviations


def test_a_model_that_samples_says_so(store, tmp_path, monkeypatch):
    monkeypatch.setattr(Svm, "most_examples", 40)
    notes = train(store, tmp_path, model="svm", split="official").config["notes"]
    assert "Fitting used a random sample of 40 of up to 64 training clips." in notes


def test_training_and_predict_take_a_mean_over_the_same_clips(talks, tmp_path):
    """The first four pairs are trained on. A filter on labels leaves every mean as it was."""
    stored = open_store(talks)
    rows = [f"{id},{'train' if id < 'p4' else 'test'},{int(id[-1]) % 3}" for id in stored]
    (table := tmp_path / "parts.csv").write_text("\n".join(["id,split,third", *rows]))
    settings = {"model": "linear", "split": "official", "normalise": "speaker", "manifest": table}
    run = train(talks, tmp_path / "run", where="third=0", context="both", **settings)
    said = predict(run, run.predictions.ids.tolist(), store=talks, manifest=table)
    scores = [list(clip.scores.values()) for clip in said.clips]
    np.testing.assert_allclose(scores, run.predictions.scores, atol=1e-4)
    every = arrays(talks, normalise="speaker", target="turn", task="numbers")
    low = arrays(talks, normalise="speaker", target="turn", task="numbers", where="label=low")
    is_low = [stored[id].record.label == "low" for id in sorted(stored)]
    np.testing.assert_allclose(low[0], every[0][is_low], atol=1e-5)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("polarity", lambda clip: clip.label == "happy"),
        (
            "speaker",
            lambda clip: (
                clip.label + str(clip.speaker > "s1") if clip.speaker < "s4" else clip.speaker
            ),
        ),
    ],
    ids=["derived from the label", "most speakers have one label"],
)
def test_a_group_column_must_not_give_away_the_target(column, cell, store, tmp_path):
    rows = [f"{clip.id},{cell(clip)}" for clip in clips_of()]
    (table := tmp_path / "groups.csv").write_text("\n".join([f"id,{column}", *rows]))
    with pytest.raises(InputError, match="would give away the target"):
        Experiment(store, manifest=table, normalise=column)
    assert Experiment(store, manifest=table, normalise="sex").config["normalise"] == "sex"


def test_predict_takes_the_turns_from_a_manifest_and_refuses_clips_without_any(store, tmp_path):
    rows = [f"{clip.id},{clip.speaker},{int(clip.id[-3:])}" for clip in clips_of()]
    (table := tmp_path / "turns.csv").write_text("\n".join(["id,dialogue,turn", *rows]))
    settings = {"model": "linear", "split": "official", "context": "past", "manifest": table}
    run = train(store, tmp_path / "run", **settings)
    with pytest.raises(InputError, match="96 clips have no `dialogue` and `turn`"):
        predict(run, store=store)
    found = predict(run, store=store, manifest=table).metrics
    assert found["calibration_error"] == pytest.approx(run.metrics["calibration_error"], abs=1e-5)
