"""What must hold for every model in the catalogue."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from emofeat.data_manifests import InputError
from emofeat.models import Bundle, Series, train
from emofeat.models.data.examples import read_examples
from emofeat.models.data.selection import Selection
from emofeat.models.zoo.catalogue import MODELS
from emofeat.pipeline import Rows, open_store
from tests.support.made_up_tasks import CLASSES, MODALITIES, clips_of, timed, two_bits
from tests.support.stores import make_store

LEARNERS = [name for name in MODELS if name != "majority"]
SMALL = {
    "hmatn": {
        "epochs": 6,
        "dropout": 0.3,
        "rebalance": False,
        "hidden": 32,
        "learning_rate": 0.005,
    },
    "multi-feature": {"epochs": 6, "hidden": 32, "learning_rate": 0.005},
    "trimodal": {"epochs": 6},
    "alnn-emr": {"epochs": 4, "keyframes": 2, "tuning_birds": 2},
    "gwo-fusion": {"epochs": 12},
    "forest": {"trees": 30},
}


def quick(store, out, model, options=None, **rest):
    rest = {"features": ["face", "voice"], "split": "official"} | rest
    return train(store, out, model=model, options=SMALL.get(model, {}) | (options or {}), **rest)


def assert_ignores_padding(bundle, dataset):
    """Alone, or beside longer clips with rubbish in its padding, a clip scores the same."""
    clips = Selection(dataset).clips[:10]
    examples = read_examples(clips, bundle.model.readings, bundle.model.prior.device)
    batch = examples.batch(examples.indices)

    def littered(series):
        values, mask, times = (torch.cat([part, part[:, :1]], 1) for part in series)
        mask[:, -1] = False
        values[~mask], times[~mask] = 99, 0.5
        return Series(values, mask, times)

    rows = {item.name: how.rows for item, how in bundle.model.readings.items()}
    features = {n: s if rows[n] == 1 else littered(s) for n, s in batch.features.items()}
    with torch.no_grad():
        together = bundle.model(replace(batch, features=features)).scores
        alone = torch.cat([bundle.model(one).scores for one in examples.batches(1)])
    torch.testing.assert_close(together, alone, atol=2e-3, rtol=1e-3)


@pytest.fixture(scope="module")
def gappy(tmp_path_factory):
    """Some training clips lack a modality, and one lacks both."""
    clips = clips_of()
    features = two_bits(clips)
    for id in ("s0_001", "s1_002", "s2_003", "s0_004"):
        features["face"][id] = Rows.empty("no face")
    for id in ("s0_002", "s1_003", "s0_004"):
        features["voice"][id] = Rows.empty("no audio")
    return make_store(tmp_path_factory.mktemp("gappy"), clips, features, MODALITIES)


@pytest.mark.parametrize("model", LEARNERS)
def test_learns_a_task_that_needs_both_modalities(model, gappy, tmp_path):
    run = quick(gappy.store.root, tmp_path / "run", model)
    assert run.metrics["accuracy"] >= 0.8  # either modality alone allows 0.5
    bundle = Bundle.load(run)
    assert_ignores_padding(bundle, gappy)
    whole, faceless, nothing = bundle.apply([gappy[id] for id in ("s5_001", "s0_001", "s0_004")])
    assert whole.label == "happy"
    assert whole.scores["happy"] > max(0.4, whole.scores["neutral"])
    assert faceless.label in ("happy", "sad")
    assert faceless.missing == {"face": "no face"}
    assert nothing.scores is None


@pytest.mark.parametrize("model", LEARNERS)
def test_a_coarse_grid_keeps_its_layout(model, tmp_path):
    """Only the cell in which a pattern lies tells the class."""
    random, clips, rows = np.random.default_rng(0), clips_of(), {}
    for clip in clips:
        values = random.normal(size=(3, 4, 4, 2))
        values[:, CLASSES.index(clip.label)] += 3
        rows[clip.id] = timed(values.astype(np.float16), 1)
    make_store(tmp_path / "store", clips, {"face": rows}, MODALITIES)
    run = quick(tmp_path / "store", tmp_path / "run", model, features=["face"])
    assert run.metrics["accuracy"] >= 0.8


def test_weak_features_speak_only_where_the_strong_one_is_missing(tmp_path):
    random, clips = np.random.default_rng(0), clips_of(8, 40)
    features = {name: {} for name in ("strong", "weak", "noise")}
    for clip in clips:
        heard = 2 * np.eye(4)[CLASSES.index(clip.label)] + random.normal(size=(1, 4))
        blurred = heard + 2 * random.normal(size=(1, 4))
        for name, values in zip(
            features, (heard, blurred, random.normal(size=(1, 30))), strict=True
        ):
            features[name][clip.id] = timed(values.astype("f4"), 1)
    dataset = make_store(tmp_path / "store", clips, features)
    run = quick(tmp_path / "store", tmp_path / "run", "default", features=list(features))
    assert run.fits[0]["weights"]["features"]["strong"] > 0.999
    said = Bundle.load(run).apply(list(dataset.values()), without=["strong"])
    assert np.mean([p.label == clip.label for p, clip in zip(said, clips, strict=True)]) > 0.4


def test_training_lets_no_thread_spin_and_restores_the_callers(store, tmp_path, monkeypatch):
    def threads(policy):
        monkeypatch.setenv("OMP_WAIT_POLICY", policy)
        seen = set()
        how = {"progress": lambda *_: seen.add(torch.get_num_threads())}
        quick(store, tmp_path / "run", "majority", **how)
        return seen

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    torch.set_num_threads(2)
    assert (threads(""), threads("passive"), torch.get_num_threads()) == ({1}, {2}, 2)


def test_one_modality_is_not_enough_for_that_task(store, tmp_path):
    assert quick(store, tmp_path / "run", "default", features=["face"]).metrics["accuracy"] < 0.7


@pytest.mark.parametrize("model", LEARNERS)
def test_learns_valence_and_arousal_per_clip(model, store, tmp_path):
    run = quick(store, tmp_path / "run", model, target="valence,arousal")
    assert min(run.metrics["ccc"].values()) > 0.7
    said = Bundle.load(run).apply([open_store(store)["s5_002"]])[0].scores
    assert said["valence"] > 0 > said["arousal"]


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    """Far more values than clips, so that selecting on test clips would look like skill."""
    random, clips = np.random.default_rng(1), clips_of(4, 30)
    clips = [
        replace(c, label=n) for c, n in zip(clips, random.permutation(CLASSES * 30), strict=True)
    ]
    features = {
        name: {c.id: timed(random.normal(size=(1, 400)).astype("f4"), 1) for c in clips}
        for name in MODALITIES
    }
    return make_store(tmp_path_factory.mktemp("shuffled"), clips, features, MODALITIES).store.root


@pytest.mark.parametrize("model", MODELS)
def test_shuffled_labels_score_chance(model, shuffled, tmp_path):
    options = {"keep": 32} if model == "alnn-emr" else {}
    run = quick(shuffled, tmp_path / "run", model, options, split="speakers:2")
    assert 0.13 < run.metrics["accuracy"] < 0.37  # three standard errors


@pytest.mark.parametrize("model", ["default", "gwo-fusion", "alnn-emr", "multi-feature", "forest"])
def test_nothing_fitted_depends_on_test_clips(model, tmp_path):
    """Also shows that the same seed gives the same model."""
    clips, bundles = clips_of(5, 8), []
    for name in ("one", "other"):
        features = two_bits(clips)
        if name == "other":
            for id in (clip.id for clip in clips if clip.split == "test"):
                features["voice"][id] = timed(np.full((3, 8), 50, "f4"), 1)
            clips = [replace(c, label="sad") if c.split == "test" else c for c in clips]
        make_store(tmp_path / name, clips, features, MODALITIES)
        run = quick(
            tmp_path / name,
            tmp_path / f"{name}-run",
            model,
            {} if model == "forest" else {"epochs": 2},
        )
        bundles.append((run.path / "bundle/model.safetensors").read_bytes())
    assert bundles[0] == bundles[1]


@pytest.mark.parametrize("model", ["hmatn", "default", "trimodal", "linear"])
def test_learns_valence_and_arousal_per_frame(model, frames, tmp_path):
    run = quick(frames, tmp_path / "run", model, {"epochs": 10} if model in SMALL else {})
    assert min(run.metrics["ccc"].values()) > 0.85
    dataset = open_store(frames)
    labelled = sum(dataset[id]["frame_labels"].valid.sum() for id in ("v00", "v01", "v02"))
    assert run.metrics["frames"] == labelled
    steps = Bundle.load(run).apply([dataset["v00"]])[0].windows
    truth = dataset["v00"]["frame_labels"]
    at = np.searchsorted(truth.end, [(step.start + step.end) / 2 for step in steps])
    said = np.array([step.scores["valence"] for step in steps])[truth.valid[at]]
    assert np.corrcoef(said, truth.values[at, 0][truth.valid[at]])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("model", "option"),
    [("knn", "epochs"), ("majority", "rebalance"), ("default", "dropout"), ("concat", "roles")],
)
def test_an_option_that_a_model_would_ignore_is_refused(model, option, store, tmp_path):
    with pytest.raises(InputError, match=f"{model}.{option}: there is no such option"):
        quick(store, tmp_path / "run", model, {option: 1})


def test_majority_answers_the_commonest_training_class(tmp_path):
    clips = [replace(c, label="sad") if c.label == "happy" else c for c in clips_of()]
    make_store(tmp_path / "store", clips, two_bits(clips))
    metrics = quick(tmp_path / "store", tmp_path / "run", "majority").metrics
    assert metrics["accuracy"] == metrics["majority"]["accuracy"] == 0.5
    assert metrics["uar"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((model, {"class_weights": "balanced"}) for model in ("default", "linear", "concat")),
        *((model, {"rebalance": True}) for model in ("linear", "concat")),
    ],
)
def test_balancing_raises_the_recall_of_a_rare_class(model, options, tmp_path):
    random = np.random.default_rng(0)
    clips = [replace(c, label="rare" if c.id[-1] == "0" else "usual") for c in clips_of(6, 100)]
    rows = {c.id: timed(random.normal(0.6 * (c.label == "rare"), 1, (1, 4)), 1) for c in clips}
    make_store(tmp_path / "store", clips, {"face": rows})

    def recall(options):
        run = quick(tmp_path / "store", tmp_path / "run", model, options, features=["face"])
        return run.metrics["per_class"]["rare"]["sensitivity"]

    assert recall(options) > recall({}) + 0.3
