"""Any target: which task is taken, and that every model learns each of them."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from emofeat import reports
from emofeat.data_manifests import InputError
from emofeat.flows.predicting import predict
from emofeat.models import Experiment, compare, train
from emofeat.models.tasks import LabelCells, infer_kind
from emofeat.models.zoo.catalogue import MODELS
from emofeat.pipeline import open_store
from tests.support.made_up_tasks import clips_of, two_bit_store


def kind_of(target, *rows):
    cells = np.array([row.split(" ") for row in rows])
    return infer_kind(LabelCells(target, tuple(target.split(",")), cells))


@pytest.mark.parametrize(
    ("target", "rows", "kind"),
    [
        ("label", ["sad", "calm"], "classes"),
        ("label", ["0", "1", "2"], "classes"),
        ("stress", ["0", "1"], "classes"),
        ("label", ["-2.667", "0", "3"], "numbers"),
        ("score", ["-2,5", "n/a", "3"], "numbers"),
        ("label", ["angry;calm", "sad"], "multilabel"),
        ("a,b", ["1 1", "0 0", "TRUE FALSE"], "multilabel"),
        ("a,b", ["0.33 0.67", "1 0"], "soft"),
        ("votes_a,votes_b", ["3 7", "2 9"], "soft"),
        ("a,b", ["3.5 7", "2 9"], "numbers"),
    ],
)
def test_plain_labels_choose_their_task(target, rows, kind):
    assert kind_of(target, *rows) == kind


@pytest.mark.parametrize(
    ("target", "rows"),
    [
        ("rating", ["1", "2", "5"]),
        ("label", ["-3", "0", "3"]),
        ("a,b", ["3 7", "2 9"]),
        ("label", ["sad,calm", "sad"]),
        ("label", ["0.5", "1.5", "unsure"]),
    ],
)
def test_ambiguous_labels_are_refused(target, rows):
    with pytest.raises(InputError, match="--task"):
        kind_of(target, *rows)


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    def with_ratings(clip):
        face, voice = divmod(int(clip.id[-3:]) % 4, 2)
        votes = {
            f"votes_{n}": 6 if n == clip.label else 1 for n in ("angry", "happy", "neutral", "sad")
        }
        tags = ";".join(["smiling"] * face + ["loud"] * voice) or "still"
        extra = {"sentiment": 3 * face + 1.5 * voice - 2.25, "tags": tags, **votes}
        return replace(clip, extra=clip.extra | {name: str(v) for name, v in extra.items()})

    clips = [with_ratings(clip) for clip in clips_of()]
    return two_bit_store(tmp_path_factory.mktemp("rated"), clips).store.root


TARGETS = {
    "numbers": ("sentiment", "pearson_sentiment"),
    "multilabel": ("tags", "macro_auc"),
    "soft": ("votes_*", "accuracy"),
}
QUICK = {
    "hmatn": {"hidden": 16, "dropout": 0.1, "learning_rate": 0.01, "epochs": 12},
    "multi-feature": {"hidden": 16, "learning_rate": 0.01, "epochs": 8},
    "trimodal": {"epochs": 8},
    "alnn-emr": {"epochs": 8, "tuning": False},
    "forest": {"trees": 20},
}


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("model", [m for m in MODELS if m != "majority"])
def test_every_model_learns_every_task(model, kind, rated, tmp_path):
    target, score = TARGETS[kind]
    settings = {"features": ["face", "voice"], "split": "official", "options": QUICK.get(model)}
    run = train(rated, tmp_path, model=model, target=target, **settings)
    assert run.task.kind == kind
    assert run.metrics[score] > 0.8


@pytest.mark.parametrize("kind", TARGETS)
def test_each_task_is_compared_predicted_and_shown(kind, rated, tmp_path):
    target, score = TARGETS[kind]
    plain, run = (
        reports.train(rated, tmp_path / model, model=model, target=target, split="official")
        for model in ("majority", "default")
    )
    found, lead = compare([plain.path, run.path]), run.task.leads[0]
    assert found.rows[1]["difference"][lead]["value"] > 0.3
    tested = [id for id, clip in open_store(rated).items() if clip.record.split == "test"]
    said = predict(run.path, tested, store=rated)
    assert said.metrics[score] == pytest.approx(run.metrics[score], abs=1e-4)
    pages = reports.comparison_page(found, tmp_path / "c.html"), run.path / "report.html"
    for page in (*pages, reports.prediction_page(said, tmp_path / "p.html")):
        assert reports.pages.title(lead) in page.read_text()
    with (run.path / "predictions.csv").open(encoding="utf-8-sig") as file:
        row = list(csv.DictReader(file))[3]
    name, cell = {
        "numbers": ("sentiment", "2.25"),
        "multilabel": ("predicted", "loud;smiling"),
        "soft": ("label", "sad"),
    }[kind]
    assert row[name] == cell


def test_votes_are_learned_as_shares_and_merged_by_adding(rated, tmp_path):
    merged = {"angry": "cross", "happy": "cross", "sad": ""}
    run = train(rated, tmp_path, target="votes_*", map=merged, split="official")
    assert run.task.names == ("cross", "neutral")
    expected = [[7 / 8, 1 / 8], [7 / 8, 1 / 8], [2 / 8, 6 / 8], [2 / 3, 1 / 3]]
    np.testing.assert_allclose(run.predictions.truth[:4], expected, atol=1e-6)
    assert run.predictions.scores[::4, 0].mean() == pytest.approx(7 / 8, abs=0.1)


@pytest.mark.parametrize("model", ["default", "linear", "svm", "knn", "tree", "concat"])
@pytest.mark.parametrize("target", ["label", "valence"])
def test_clips_count_by_their_weight(model, target, store, tmp_path):
    """Half of the training clips have their labels reversed, and weigh nothing."""
    rows = ["id,label,valence,weight"]
    for clip in clips_of():
        wrong = clip.split == "train" and clip.id[-3:] < "008"
        value = -clip.valence if wrong else clip.valence
        rows.append(f"{clip.id},{'up' if value > 0 else 'down'},{value},{0 if wrong else 2}")
    (table := tmp_path / "weights.csv").write_text("\n".join(rows))
    clips = Experiment(store, manifest=table, target=target, split="official", model=model)
    run = clips.run(tmp_path / "run")
    assert run.metrics[run.task.leads[0]] > 0.6
    assert any("`weight`" in note for note in run.config["notes"])


def test_a_weight_that_is_no_number_is_refused(store, tmp_path):
    (table := tmp_path / "weights.csv").write_text("id,weight\ns0_000,heavy\ns0_001,1")
    with pytest.raises(InputError, match="'s0_000' has the weight 'heavy'"):
        Experiment(store, manifest=table)
