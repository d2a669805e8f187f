"""Hub weights: keys that no cache changes, and no download that no clip needs."""

import hashlib
import shutil
import time
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.utils import filter_repo_objects

from emofeat.data_manifests import Clip, InputError
from emofeat.features import load_recipe
from emofeat.features.networks import hub
from emofeat.features.networks.weights import Weights
from emofeat.features.speech.encoder import SpeechEncoder, preprocessing
from emofeat.pipeline import digests, open_store
from emofeat.pipeline.graph.nodes import Graph
from tests.support.extraction import feature_key, run
from tests.support.recordings import talking, voice, write


@pytest.fixture
def made_up_hub(tmp_path, monkeypatch):
    """A Hub with three commits of one model, behind an empty cache. Lists what was downloaded."""
    commits = {"main": "a" * 40, "older": "b" * 40, "raw": "c" * 40}
    downloaded = []

    def files(revision):
        commit = commits.get(revision or "main", revision)
        content = {"model.safetensors": commit.encode(), "config.json": b"{}"}
        if commit == commits["raw"]:
            content["preprocessor_config.json"] = b'{"do_normalize": false}'
        return commit, content

    def model_info(repository, revision, files_metadata):
        commit, content = files(revision)
        lfs = SimpleNamespace(sha256=hashlib.sha256(commit.encode()).hexdigest(), size=40)
        in_lfs = {} if repository == "outside/lfs" else {"model.safetensors": lfs}
        siblings = [SimpleNamespace(rfilename=name, lfs=in_lfs.get(name)) for name in content]
        return SimpleNamespace(sha=commit, siblings=siblings)

    def download_one(repository, name, revision):
        download(repository, revision, [name])

    def download(repository, revision, allow_patterns):
        commit, content = files(revision)
        home = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        for name in filter_repo_objects(content, allow_patterns=allow_patterns):
            (home / "snapshots" / commit).mkdir(parents=True, exist_ok=True)
            (home / "snapshots" / commit / name).write_bytes(content[name])
            downloaded.append(f"{repository}/{name}")
        (home / "refs").mkdir(exist_ok=True)
        (home / "refs" / (revision or "main")).write_text(commit)
        return home / "snapshots" / commit

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_one)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return downloaded


def test_digests_keep_their_order_when_only_some_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_SECONDS", 0.2)
    (tmp_path / "config.json").write_text("{}")
    time.sleep(0.25)
    (tmp_path / "model.safetensors").write_text("just downloaded")
    weights = Weights((tmp_path / "model.safetensors",), (tmp_path / "config.json",))
    expected = [hashlib.sha256(content).hexdigest() for content in (b"just downloaded", b"{}")]
    assert weights.digests() == weights.digests() == expected


def test_the_keys_of_pinned_models_need_no_download(made_up_hub):
    Graph(load_recipe("default").values())
    Graph(load_recipe(features=["resnet18", "resnet50", "vgg16", "bert"]).values())
    assert made_up_hub == []


def test_a_key_is_the_same_before_and_after_the_download(made_up_hub):
    spec = load_recipe({"features": {"wav2vec2": {"model": "made/up"}}})["wav2vec2"]
    before = feature_key(spec)
    assert made_up_hub == ["made/up/config.json"]
    assert spec.inputs()[0].files().checkpoint[0].read_text() == "a" * 40
    assert isinstance(spec.inputs()[0].locate(), Weights) and feature_key(spec) == before


def test_a_checkpoint_with_no_listed_checksum_is_downloaded_for_its_key(made_up_hub):
    outside, listed = (SpeechEncoder(model=name) for name in ("outside/lfs", "made/up"))
    assert outside.weight_digests() == outside.weight_digests() == listed.weight_digests()
    assert made_up_hub.count("outside/lfs/model.safetensors") == 1
    assert outside.files().checkpoint[0].read_text() == "a" * 40


def test_a_preprocessor_that_another_program_left_out_of_the_cache_still_counts(made_up_hub):
    huggingface_hub.snapshot_download("partly/cached", "raw", ["config.json", "*.safetensors"])
    cached, fresh = (SpeechEncoder(model=name, revision="raw") for name in ("partly/cached", "a/b"))
    assert cached.weight_digests() == fresh.weight_digests()
    assert preprocessing(cached.locate()) == {"do_normalize": False}


@pytest.mark.parametrize("name", ["wav2vec2", "speech_classifier"])
def test_an_unsuitable_model_is_refused_before_its_download(made_up_hub, clip, tmp_path, name):
    with pytest.raises(InputError, match=r"not a speech encoder|not one of transformers' audio"):
        run([clip], tmp_path / "store", {name: {"model": "made/up", "revision": "raw"}})
    assert "made/up/model.safetensors" not in made_up_hub


def test_a_recipe_gives_a_revision_and_its_content_counts(made_up_hub):
    def spec(revision):
        options = {"model": "made/up", "revision": revision}
        return load_recipe({"features": {"wav2vec2": options}})["wav2vec2"]

    assert feature_key(spec(None)) == feature_key(spec("a" * 40)) != feature_key(spec("older"))
    assert spec("older").inputs()[0].files().checkpoint[0].read_text() == "b" * 40


def test_files_that_differ_from_the_pin_are_refused(made_up_hub, clip, tmp_path):
    with pytest.raises(InputError, match="published checksums"):
        run([clip], tmp_path / "store", ["wav2vec2"])


def test_sound_alone_downloads_no_image_network(made_up_hub, tmp_path):
    sounds = [write(tmp_path / name, sound=voice()) for name in ("a.wav", "b.mp4")]
    report = run(sounds, tmp_path / "store", ["face_grid", "resnet50"])
    assert made_up_hub == [] and report.features["face_grid"].empty == {"no video": 2}


def test_pictures_alone_download_no_speech_encoder(made_up_hub, tmp_path):
    mute = write(tmp_path / "a.mp4", talking(2))
    report = run([mute], tmp_path / "store", ["wav2vec2", "whisper_stats", "bert"])
    assert made_up_hub == []
    assert all(counts.empty == {"no audio": 1} for counts in report.features.values())


def test_given_text_downloads_no_whisper(made_up_hub, clip, tmp_path):
    run([Clip("a", str(clip), text="Good day")], tmp_path / "store", ["transcript", "sentiment"])
    assert made_up_hub == []
    assert open_store(tmp_path / "store")["a"]["transcript"].values.tolist() == ["Good day"]


def test_a_copy_of_pinned_weights_has_the_pinned_key(tmp_path):
    pinned = load_recipe(features=["resnet50"])["resnet50"]
    assert isinstance(pinned.locate(), hub.HubWeights)
    copy = shutil.copy(pinned.files().checkpoint[0], tmp_path)
    own = load_recipe({"features": {"resnet50": {"weights": copy}}})["resnet50"]
    assert feature_key(own) == feature_key(pinned)
