"""The five published systems on features shaped like their recipes', and their own blocks."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch

from emofeat.data_manifests import InputError
from emofeat.models import Bundle, Experiment, train
from emofeat.models.bundle import EARLIER_OPTIONS
from emofeat.models.data.examples import read_examples
from emofeat.models.data.selection import Selection
from emofeat.models.fitting.loop import rebalancing
from emofeat.models.predictions import overall_sentiment
from emofeat.models.tasks import Numbers
from emofeat.models.zoo.alnn_emr import minimise
from emofeat.models.zoo.catalogue import choose
from emofeat.models.zoo.gwo_fusion import LearningAutomaton, relevance, select
from emofeat.models.zoo.hmatn import Pcma
from tests.models.zoo.test_models import SMALL, assert_ignores_padding, quick
from tests.support.made_up_tasks import (
    CLASSES,
    MODALITIES,
    clips_of,
    frame_store,
    timed,
    two_bit_store,
    two_bits,
)
from tests.support.stores import make_store

RECIPES = {
    "i3d_grid": (0, 1, (5, 5, 16), np.float16),
    "hmatn_spectrogram": (1, 100, (16,), np.float32),
    "hmatn_audio_resnet18": (1, 1, (16,), np.float16),
    "hmatn_mfcc": (1, 100, (5,), np.float32),
    "resnet50": (0, 4, (16,), np.float16),
    "wav2vec2_conv": (1, 50, (16,), np.float16),
    "mfcc": (1, 100, (5,), np.float32),
    "audio_stats": (1, 0, (5,), np.float32),
    "face_alexnet": (0, 0, (5, 5, 24), np.float16),
    "speech_alexnet": (1, 0, (5, 5, 24), np.float16),
    "vgg16_grid": (0, 4, (5, 5, 32), np.float16),
    "grey_faces": (0, 4, (12, 12, 1), np.uint8),
    "logmel128": (1, 31, (14,), np.float32),
    "bert": (1, 0, (16,), np.float16),
    "sentiment": (0, 0, (2,), np.float32),
    "resnet101_logits": (0, 3, (10,), np.float16),
    "googlenet_logits": (1, 3, (10,), np.float16),
}


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    return two_bit_store(tmp_path_factory.mktemp("recipes"), clips_of(6, 12), RECIPES)


@pytest.mark.parametrize(
    ("model", "options", "reads"),
    [
        ("hmatn", {}, "i3d_grid hmatn_audio_resnet18 hmatn_mfcc"),
        (
            "hmatn",
            {"patch": 33, "epochs": 5, "roles": {"spectrogram": ["hmatn_spectrogram"]}},
            "i3d_grid hmatn_audio_resnet18 hmatn_mfcc hmatn_spectrogram",
        ),
        ("multi-feature", {}, "resnet50 wav2vec2_conv mfcc audio_stats"),
        ("gwo-fusion", {}, "face_alexnet speech_alexnet"),
        ("trimodal", {}, "vgg16_grid logmel128 bert"),
        ("trimodal", {"face": "light", "fusion": "late"}, "grey_faces logmel128 bert"),
        ("trimodal", {"fusion": "attention"}, "vgg16_grid logmel128 bert"),
        ("alnn-emr", {}, "resnet101_logits googlenet_logits"),
    ],
)
def test_trains_on_its_recipes_features(model, options, reads, recipes, tmp_path):
    run = quick(recipes.store.root, tmp_path / "run", model, options, features=None)
    assert run.config["features"] == reads.split()
    assert run.metrics["accuracy"] >= 0.75
    assert_ignores_padding(Bundle.load(run), recipes)


def switched(model, recipes, out, **options):
    video, audio = ("vgg16_grid", "audio_stats") if model != "hmatn" else ("i3d_grid", "mfcc")
    roles = (
        {"keyframes": [video, audio]}
        if model == "alnn-emr"
        else {"video": [video], "audio": [audio]}
    )
    return quick(
        recipes.store.root, out, model, {"epochs": 1, "roles": roles} | options, features=[]
    )


@pytest.mark.parametrize(
    ("model", "switches"),
    [
        ("hmatn", ["cssa", "semat", "spaat", "sma", "pcma"]),
        ("trimodal", ["excitation"]),
        ("alnn-emr", ["channel_attention", "spatial_attention"]),
    ],
)
def test_each_block_changes_the_scores_of_the_same_weights(model, switches, recipes, tmp_path):
    full = Bundle.load(switched(model, recipes, tmp_path / "run"), "cpu").model
    clips = Selection(recipes).clips[:4]

    def scores(network):
        examples = read_examples(clips, network.readings, torch.device("cpu"))
        return network.eval()(examples.batch(examples.indices)).scores.detach()

    for switch in switches:
        without = type(full)(
            full.inputs, full.task, full.options.model_copy(update={switch: False})
        )
        outcome = without.load_state_dict(full.state_dict(), strict=False)
        assert outcome.unexpected_keys, switch
        assert (scores(without) - scores(full)).abs().max() > 1e-4, switch


def test_pcma_follows_its_equations_and_ignores_padding():
    torch.manual_seed(0)
    block, (video, audio) = Pcma(6), torch.randn(2, 5, 6)
    found = block(video[None], audio[None], torch.arange(5)[None] < 3)
    video, audio = video[:3], audio[:3]
    w1v, w1a, w2v, w2a = (layer.weight.T for layer in (*block.first, *block.second))
    affinity = (video @ w1v) @ (audio @ w1a).T / 6**0.5
    pairs = torch.tanh(video @ w2v + (audio @ w2a).T)
    torch.testing.assert_close(found[0][0, :3], (pairs @ affinity / 3).softmax(1) @ video)
    torch.testing.assert_close(found[1][0, :3], (pairs.T @ affinity.T / 3).softmax(1) @ audio)


@pytest.mark.parametrize("model", ["hmatn", "multi-feature", "trimodal", "default"])
def test_a_bundle_from_before_an_option_existed_keeps_its_network(model, recipes, tmp_path):
    known = choose(model).kind.Settings.model_fields
    earlier = {name: value for name, value in EARLIER_OPTIONS.items() if name in known}
    features = ["mfcc"] if model == "default" else None
    options = earlier | {"epochs": 1}
    run = quick(recipes.store.root, tmp_path / "run", model, options, features=features)
    (expected,) = Bundle.load(run).apply([recipes["s0_000"]])
    saved = json.loads((path := run.path / "bundle/bundle.json").read_text())
    saved["options"] = {n: value for n, value in saved["options"].items() if n not in earlier}
    path.write_text(json.dumps(saved))
    bundle = Bundle.load(run)
    assert earlier.items() <= dict(bundle.model.options).items() and earlier
    assert bundle.apply([recipes["s0_000"]])[0].scores == expected.scores


def test_a_system_also_learns_from_its_validation_speakers(tmp_path):
    """Each class has one speaker, so the validation speaker's class is otherwise never seen."""
    clips = [replace(c, label=CLASSES[int(c.speaker[1]) % 4]) for c in clips_of(5, 16)]
    clips = [replace(c, split="test" if c.speaker == "s4" else "train") for c in clips]
    chosen = Experiment(
        make_store(tmp_path, clips, two_bits(clips), MODALITIES).store.root,
        model="gwo-fusion",
        features=["face", "voice"],
        split="official",
    )
    readings = chosen.choice.kind.readings_of(chosen.inputs, chosen.choice.options)
    examples = read_examples(chosen.clips, readings, torch.device("cpu"))
    fitted = chosen.trainer.fit_fold(chosen.split.folds[0], examples.grouped(chosen.split.groups))
    assert len(fitted.valid) == 16 and fitted.model.prior.tolist() == [0.25] * 4


def test_multi_features_switches(recipes, tmp_path):
    def said(**options):
        bundle = Bundle.load(switched("multi-feature", recipes, tmp_path / "run", **options))
        return len(bundle.model.support), bundle.apply([recipes["s0_000"]])[0]

    (support, usual), (none, by_head) = said(), said(svm=False)
    assert support > 0 == none and usual.attention == by_head.attention != {}
    assert usual.scores != pytest.approx(by_head.scores, abs=1e-3)
    assert usual.scores != pytest.approx(said(linear_svm=False)[1].scores, abs=1e-3)
    assert said(fusion="concat")[1].attention == {}


def test_gwo_fusions_switches(recipes, tmp_path):
    on = switched("gwo-fusion", recipes, tmp_path / "on", epochs=8, most=40).fits[0]
    off = switched(
        "gwo-fusion", recipes, tmp_path / "off", epochs=8, selection=False, automaton=False
    ).fits[0]
    assert on["selected"]["video"] <= 40 and off["selected"]["video"] == 5 * 5 * 32
    assert len({point["momentum"] for point in on["curve"]}) > 1
    assert {point["momentum"] for point in off["curve"]} == {0.9}


def test_alnn_emrs_searches(recipes, tmp_path):
    on = switched("alnn-emr", recipes, tmp_path / "on")
    off = switched("alnn-emr", recipes, tmp_path / "off", selection=False, tuning=False)
    chosen, everything = (Bundle.load(run).model.chosen.tolist() for run in (on, off))
    assert everything == list(range(37)) and len(chosen) == 19 and chosen != everything[:19]
    eagle = switched("alnn-emr", recipes, tmp_path / "eagle", hawk=0, tuning=False)
    assert Bundle.load(eagle).model.chosen.tolist() != chosen
    assert on.fits[0]["tuned"]["learning_rate"] != 3e-4 and off.fits[0]["tuned"] == {}


@pytest.mark.parametrize("model", sorted(SMALL.keys() - {"forest"}))
def test_trains_on_one_modality_alone(model, store, tmp_path):
    run = quick(store, tmp_path / "run", model, features=["voice"], target="arousal")
    assert run.metrics["ccc"]["arousal"] > 0.7


def test_a_missing_recipe_is_named(store, tmp_path):
    with pytest.raises(InputError, match=r"i3d_grid.*--recipe hmatn.*face, voice"):
        train(store, tmp_path / "run", model="hmatn")


def test_hmatn_learns_classes_per_frame_and_reports_attention(tmp_path):
    dataset = frame_store(tmp_path / "store", classes=True)
    run = quick(tmp_path / "store", tmp_path / "run", "hmatn", {"epochs": 12})
    assert run.metrics["accuracy"] > 0.8
    attention = Bundle.load(run).apply([dataset["v00"]])[0].attention
    video, face = np.array(attention["video"]), dataset["v00"]["face"]
    assert attention.keys() == {"video", "audio"}
    assert len(video) == len(face)  # a step for each video window
    assert (video[0, 0], video[-1, 1]) == pytest.approx((face.start[0], face.end[-1]))


def test_multi_feature_learns_to_trust_the_audio_feature_that_tells_the_class(tmp_path):
    clips, random = clips_of(), np.random.default_rng(0)
    noise = {clip.id: timed(random.normal(size=(9, 8)).astype("f4"), 1) for clip in clips}
    make_store(
        tmp_path / "s", clips, two_bits(clips) | {"hiss": noise}, MODALITIES | {"hiss": "audio"}
    )
    run = quick(
        tmp_path / "s", tmp_path / "run", "multi-feature", features=["face", "voice", "hiss"]
    )
    weights = run.fits[-1]["weights"]["features"]
    assert weights["voice"] > weights["hiss"] + 0.01


FUNCTIONS = {
    "sphere": lambda x: (x**2).sum(1),
    "rastrigin": lambda x: (10 + (5.12 * x) ** 2 - 10 * np.cos(2 * np.pi * 5.12 * x)).sum(1),
    "rosenbrock": lambda x: (
        100 * (2 * x[:, 1:] - 4 * x[:, :-1] ** 2) ** 2 + (1 - 2 * x[:, :-1]) ** 2
    ).sum(1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_bald_hawk_beats_random_search_at_equal_budget(name):
    shift = np.linspace(-0.4, 0.4, 10)  # an optimum at the origin would flatter the swoop
    wins = 0
    for seed in range(10):
        tried = []

        def cost(points, tried=tried):
            tried.append(len(points))
            return FUNCTIONS[name](points - shift)

        point, found = minimise(cost, 10, 20, 30, np.random.default_rng(seed))
        assert found == pytest.approx(FUNCTIONS[name](point[None] - shift)[0])
        wins += found < cost(np.random.default_rng(seed).uniform(-1, 1, (sum(tried), 10))).min()
    assert wins >= 9


def test_correlation_selection_finds_the_best_merit_and_skips_copies():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 8))
    y = x[:, :3].sum(1) + 0.3 * random.normal(size=400)
    x[:, 3] = x[:, 0] + 0.5 * random.normal(size=400)
    r = np.abs(np.corrcoef(np.column_stack([x, y]).T))

    def merit(subset):
        k, pairs = len(subset), [r[a, b] for a, b in combinations(subset, 2)] or [0]
        return k * r[list(subset), -1].mean() / np.sqrt(k + k * (k - 1) * np.mean(pairs))

    best = max((s for k in range(1, 9) for s in combinations(range(8), k)), key=merit)
    relevant = relevance(torch.tensor(x), torch.tensor(y)[:, None], torch.ones(1).double())
    np.testing.assert_allclose(relevant, r[:-1, -1])
    assert sorted(select(torch.tensor(x), relevant, 1, 8).tolist()) == list(best) == [0, 1, 2]


def test_the_automaton_comes_to_prefer_the_rewarded_action():
    torch.manual_seed(0)
    automaton = LearningAutomaton(4)
    for _ in range(100):
        automaton.learn(automaton.act() == 2)
    assert automaton.odds[2] > 0.95
    assert automaton.odds.sum() == pytest.approx(1, abs=1e-4)


def test_rebalancing_gives_each_occupied_bin_an_equal_chance():
    target = torch.tensor([0.2] * 90 + [-1.0] * 9 + [1.0])[:, None]
    odds = rebalancing(Numbers("valence", ("valence",)), target)
    assert [odds[:90].sum(), odds[90:99].sum(), odds[99]] == pytest.approx([1, 1, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("emotion", "polarity", "overall"),
    [
        ("happy", 0.5, "Positive"),
        ("Surprised", 0.01, "Positive"),
        ("joy", -0.5, "Mixed"),
        ("anger", -0.2, "Negative"),
        ("sad", 0.2, "Mixed"),
        ("fear", -0.9, "Mixed"),
        ("neutral", -0.1, "Neutral"),
        ("neutral", 0.11, "Mixed"),
    ],
)
def test_the_sentiment_rule(emotion, polarity, overall):
    assert overall_sentiment(emotion, polarity) == overall


@pytest.mark.parametrize("model", ["hmatn", "multi-feature", "gwo-fusion", "trimodal", "alnn-emr"])
def test_trains_in_mixed_precision(model, tmp_path, monkeypatch):
    """On CUDA where there is a GPU. Elsewhere the CPU's autocast at least checks the types."""
    if not torch.cuda.is_available():
        autocast = torch.autocast
        monkeypatch.setattr(
            torch, "autocast", lambda kind, dtype=None, *_, **off: autocast(kind, dtype, **off)
        )
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # not on every CPU in bfloat16
    two_bit_store(tmp_path / "store", clips_of(3, 2), RECIPES)
    own_resnet = {"patch": 33, "step": 3, "roles": {"spectrogram": ["hmatn_spectrogram"]}}
    options = {"epochs": 1} | (own_resnet if model == "hmatn" else {})
    run = quick(tmp_path / "store", tmp_path / "run", model, options, features=None)
    assert run.fits[-1]["curve"][0]["train_loss"] < 10
