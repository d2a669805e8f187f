"""Flags and corners that once gave scores that were too good, or hid why they were poor."""

from dataclasses import replace

import numpy as np
import pytest

from emofeat.data_manifests import Clip, InputError
from emofeat.flows.predicting import predict
from emofeat.models import ClipDataset, Experiment, ExperimentSettings, arrays, compare, train
from emofeat.pipeline import Rows
from emofeat.reports import comparison_page
from tests.support.made_up_tasks import MODALITIES, clips_of, two_bit_store, two_bits
from tests.support.stores import make_store


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """One clip in ten is `rare`, and the one feature says little of that or of `level`."""
    random, clips, rows = np.random.default_rng(0), [], {}
    for n in range(600):
        is_rare, level = n // 6 % 10 == 0, random.normal()
        label, extra = "rare" if is_rare else "usual", {"level": f"{level:.3f}"}
        clips.append(Clip(f"c{n:03}", f"/{n}.wav", label=label, speaker=f"s{n % 6}", extra=extra))
        rows[clips[-1].id] = Rows.of(
            [random.normal(size=2) + np.array([is_rare, 0.4 * level])], 0, 1
        )
    return make_store(tmp_path_factory.mktemp("skewed"), clips, {"x": rows}).store.root


def test_predict_scores_what_train_tests_and_nothing_else(tmp_path):
    """Every fourth clip has no features. One test clip is a copy of a training clip."""
    clips = clips_of()
    features = two_bits(clips)
    for rows in features.values():
        rows |= {clip.id: Rows.empty("no face") for clip in clips[1::4]}
    store = make_store(tmp_path / "store", clips, features, MODALITIES).store.root
    run = train(store, tmp_path / "run", model="knn", split="official")
    said = predict(run, store=store)
    assert (len(said.clips), len(said.failed), said.metrics["clips"]) == (96, 24, 32)
    assert said.metrics["confusion"] == run.metrics["confusion"]
    assert "The model was trained on 64 clips, which are not scored." in said.notes
    assert predict(train(store, tmp_path / "all", model="knn"), store=store).metrics is None


def test_a_training_clip_is_known_under_another_name(store, tmp_path):
    run = train(store, tmp_path / "run", model="knn", split="official")
    renamed = [replace(clip, id=f"new_{clip.id}") for clip in clips_of()]
    other = two_bit_store(tmp_path / "other", renamed).store.root
    assert predict(run, store=other).metrics["clips"] == 32


@pytest.mark.parametrize("model", ["default", "linear", "knn", "concat"])
def test_rebalancing_works_and_never_corrects_twice(model, skewed, tmp_path):
    def rare_share(**options):
        run = train(skewed, tmp_path, model=model, split="speakers:2", options=options)
        return np.mean(run.predictions.scores.argmax(1) == 0), run.config["notes"]

    plain, notes = rare_share()
    assert plain < 0.06 and any("of the predictions are 'usual'" in note for note in notes)
    assert 0.15 < rare_share(rebalance=True)[0] < 0.5
    both, notes = rare_share(rebalance=True, class_weights="balanced")
    assert both == rare_share(class_weights="balanced")[0] and "correct twice" in " ".join(notes)


def test_the_loss_for_numbers_is_a_choice(skewed, tmp_path):
    settings = {"target": "level", "split": "speakers:2"}
    ccc, mae, mse = (
        train(skewed, tmp_path / loss, options={"loss": loss}, **settings)
        for loss in ("ccc", "mae", "mse")
    )
    assert ccc.metrics["ccc_level"] > max(mae.metrics["ccc_level"], mse.metrics["ccc_level"])
    assert mae.metrics["mae_level"] < ccc.metrics["mae_level"] - 0.05
    assert mse.metrics["rmse_level"] < ccc.metrics["rmse_level"] - 0.05
    assert compare([ccc, mae]).scores == ["ccc_level", "pearson_level", "mae_level"]


def test_fits_list_the_speakers_that_the_tested_model_learned_from(store, tmp_path):
    for model, learned in (("linear", 4), ("concat", 3)):
        run = train(store, tmp_path, model=model, split="official")
        assert len(run.fits[0]["speakers"]["train"]) == learned


def test_a_fold_that_lacks_a_class_is_noted(store, tmp_path):
    rows = [f"{c.id},{'odd' if c.id == 's5_000' else c.label}" for c in clips_of()]
    (table := tmp_path / "labels.csv").write_text("\n".join(["id,label", *rows]))
    run = train(store, tmp_path / "run", model="linear", manifest=table, split="loso")
    assert "The training clips of s5 lack the class odd." in run.config["notes"]


def test_tied_votes_go_to_either_class(store, tmp_path):
    rows = [f"{clip.id},2,2,1" for clip in clips_of()]
    (table := tmp_path / "votes.csv").write_text("\n".join(["id,votes_a,votes_b,votes_c", *rows]))
    run = train(store, tmp_path / "run", model="majority", manifest=table, target="votes_*")
    a, b, c = np.sum(run.metrics["confusion"], 1)
    assert min(a, b) > 32 and c == 0


def test_outputs_name_the_unit_of_the_interval(store, tmp_path):
    rows = [f"{clip.id},d{n // 8},{n},s{n % 2}" for n, clip in enumerate(clips_of())]
    (table := tmp_path / "turns.csv").write_text("\n".join(["id,dialogue,turn,speaker", *rows]))
    settings = {"manifest": table, "split": "official"}
    assert Experiment(store, **settings).config["interval_unit"] == "speakers"
    assert Experiment(store, context="past", **settings).config["interval_unit"] == "dialogues"


def test_one_settings_object_serves_train_arrays_and_the_dataset(store, tmp_path):
    settings = ExperimentSettings(model="majority", split="speakers:3", where="label!=sad")
    held = train(store, tmp_path / "run", settings=settings).predictions
    clips = ClipDataset(store, settings=settings)
    assert [record.id for record in clips.records] == held.ids.tolist()
    assert arrays(store, settings=settings)[1].tolist() == held.columns["label"].tolist()
    with pytest.raises(InputError, match="Did you mean 'split'"):
        arrays(store, splitt="loso")


def test_a_comparison_is_never_html_under_another_suffix(store, tmp_path):
    run = train(store, tmp_path / "run", model="majority")
    with pytest.raises(InputError, match="written as HTML"):
        comparison_page(compare([run]), tmp_path / "table.tex")
