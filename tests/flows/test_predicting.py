import shutil
import wave

import numpy as np
import pytest
import timm
import torch
import transformers

from emofeat.data_manifests import Clip, InputError, write_manifest
from emofeat.features.audio.spectrogram import Spectrogram
from emofeat.features.media.audio import Audio
from emofeat.flows import extract_here, predicting
from emofeat.flows.demo_sample import vowels
from emofeat.flows.predicting import predict
from emofeat.flows.prediction_table import write_table
from emofeat.models import Bundle, train
from emofeat.pipeline import open_store
from emofeat.pipeline.files import read_json, write_json
from emofeat.pipeline.importing import import_features
from tests.support import extraction, recordings

RATE = 16_000
PITCH = {"calm": 120, "excited": 260}


def write_voice(path, *stretches, seed=0):
    """Each stretch is a label and its seconds."""
    random = np.random.default_rng(seed)
    pitch = np.concatenate([np.full(round(s * RATE), PITCH[label]) for label, s in stretches])
    sound = 2 * vowels(pitch * random.uniform(0.9, 1.1), 4) + 0.02 * random.normal(size=len(pitch))
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((8000 * sound).astype("<i2").tobytes())
    return path


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, clips = tmp_path_factory.mktemp("predicting"), []
    for n, label in enumerate([*PITCH] * 10):
        path = write_voice(home / f"{n}.wav", (label, 2), seed=n)
        clips.append(Clip(str(n), str(path), label=label, speaker=str(n // 4)))
    recipe = {"features": {"voice": {"kind": "logmel", "bands": 20}, "prosody": None}}
    assert not extract_here(clips, home / "store", recipe=recipe, workers=1).failed
    train(home / "store", home / "run")
    return home


@pytest.fixture
def no_workers(monkeypatch):
    """New media are extracted in this process, with the networks that it has loaded."""
    monkeypatch.setattr(
        predicting.Predictor, "_in_own_pool", lambda _, plan, __: extraction.in_this_process(plan)
    )


def test_a_training_clip_gets_what_its_stored_features_give(home, tmp_path):
    bundle = shutil.copytree(home / "run/bundle", tmp_path / "bundle")  # needs no store or run
    [said] = predict(bundle, [shutil.copy(home / "3.wav", tmp_path / "new.wav")]).clips
    [expected] = Bundle.load(home / "run").apply([open_store(home / "store")["3"]])
    assert (said.id, said.label, said.windows) == ("new", "excited", [])
    assert said.scores == pytest.approx(expected.scores, abs=1e-5)
    assert predict(home / "run", ["3"], store=home / "store").clips == [expected]


def test_long_clips_get_windows_and_bad_files_fail_alone(home, tmp_path):
    write_voice(tmp_path / "long.wav", ("calm", 4), ("excited", 8))
    (tmp_path / "broken.wav").write_text("not sound")
    found = predict(home / "run", [tmp_path])
    [said] = found.clips
    assert [window.label for window in said.windows] == ["calm"] * 2 + ["excited"] * 4
    assert [window.start for window in said.windows] == [0, 2, 4, 6, 8, 10]
    mean = np.mean([window.scores["calm"] for window in said.windows])
    assert (said.label, said.end, said.scores["calm"]) == ("excited", 12, pytest.approx(mean))
    starts, _, weights = np.array(said.attention["audio"]).T
    assert starts.max() > 11 and weights.sum() == pytest.approx(1, abs=1e-4)
    assert [failure["id"] for failure in found.failed] == ["broken"]
    assert len(predict(home / "run", [tmp_path / "long.wav"], window=4).clips[0].windows) == 3
    assert predict(home / "run", [tmp_path / "broken.wav"]).clips == []


def test_clips_without_speech_get_no_prediction(home, tmp_path, no_workers):
    time = np.arange(2 * RATE) / RATE
    sounds = {
        "noise": np.random.default_rng(0).normal(0, 0.05, len(time)),
        "silence": 0 * time,
        "tone": 0.1 * (np.sin(2 * np.pi * 350 * time) + np.sin(2 * np.pi * 440 * time)),
        "words": np.pad(recordings.words(2, PITCH["calm"]), (0, 6 * RATE)),
    }
    for name, sound in sounds.items():
        recordings.write(tmp_path / f"{name}.wav", sound=sound)
    found = predict(home / "run", [tmp_path])
    *silent, spoken = found.clips
    assert found.failed == [{"id": id, "reason": "no speech"} for id in list(sounds)[:3]]
    assert [clip.scores for clip in silent] == [None] * 3
    assert [window.label for window in spoken.windows] == ["calm", None, None, None]
    assert spoken.scores == spoken.windows[0].scores


def test_real_silence_gets_no_prediction(home, data, no_workers):
    found = predict(home / "run", [data / "faults/recordings/silence.flac"])
    assert found.failed == [{"id": "silence", "reason": "no speech"}]


def test_an_imported_feature_is_named_with_the_ways_round_it(home, tmp_path):
    store = shutil.copytree(home / "store", tmp_path / "store")
    (tmp_path / "units.csv").write_text(
        "id,AU12\n" + "".join(f"{n},{n % 2 + n / 50}\n" for n in range(20))
    )
    import_features(tmp_path / "units.csv", "units", store)
    run = train(store, tmp_path / "run")
    with pytest.raises(InputError, match=r"units, which was imported.*--without units"):
        predict(run, [home / "0.wav"])
    assert predict(run, [home / "0.wav"], without=["units"]).clips[0].label == "calm"
    assert len(predict(run, store=store).clips) == 20


def test_a_fault_fix_leaves_a_model_usable_and_a_change_of_meaning_does_not(
    no_workers, home, tmp_path, monkeypatch
):
    before = predict(home / "run", [home / "3.wav"]).clips
    for kind in (Audio, Spectrogram):
        monkeypatch.setattr(kind, "version", kind.version + 1)
    assert predict(home / "run", [home / "3.wav"]).clips == before
    recipe = {"features": {n: f.recipe for n, f in Bundle(home / "run").features.items()}}
    extraction.run([home / "3.wav"], tmp_path / "store", recipe["features"])
    assert predict(home / "run", store=tmp_path / "store").clips[0].label == "excited"
    monkeypatch.setattr(Spectrogram, "meaning", 2)
    with pytest.raises(InputError, match="'voice' would not be the one"):
        predict(home / "run", [home / "3.wav"])


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_copied_bundle_has_the_weights_that_were_given_by_path(no_workers, kind, tmp_path):
    (own := tmp_path / "own").mkdir()
    torch.manual_seed(0)
    if kind == "file":
        torch.save(timm.create_model("test_resnet").state_dict(), own / "net.pt")
        entry = {"kind": "image_network", "model": "timm:test_resnet", "weights": own / "net.pt"}
        entry["images"] = {"kind": "spectrogram_image"}
    else:
        sizes = {"hidden_size": 16, "num_attention_heads": 2, "conv_dim": [8] * 7}
        config = transformers.Wav2Vec2Config(num_hidden_layers=1, intermediate_size=8, **sizes)
        transformers.Wav2Vec2Model(config).save_pretrained(own)
        entry = {"kind": "wav2vec2", "layer": 1, "weights": own}
    paths = [write_voice(tmp_path / f"{n}.wav", ([*PITCH][n % 2], 0.5), seed=n) for n in range(4)]
    clips = [
        Clip(str(n), str(path), label=[*PITCH][n % 2], speaker=str(n // 2))
        for n, path in enumerate(paths)
    ]
    extraction.run(clips, tmp_path / "store", {"own": entry})
    run = train(tmp_path / "store", tmp_path / "run", model="linear")
    [expected] = predict(run, ["0"], store=tmp_path / "store").clips
    bundle = shutil.copytree(run.path / "bundle", tmp_path / "elsewhere")
    shutil.rmtree(own), shutil.rmtree(run.path)
    assert predict(bundle, [paths[0]]).clips[0].scores == pytest.approx(expected.scores, abs=1e-4)
    notes = train(tmp_path / "store", tmp_path / "late", model="linear").config["notes"]
    assert "gone or changed" in notes[-1]


def test_a_table_never_replaces_the_manifest_that_was_predicted(home, tmp_path, no_workers):
    (manifest := tmp_path / "new.csv").write_text(text := f"path\n{home / '0.wav'}\n")
    with pytest.raises(InputError, match="which these clips were read from"):
        write_table(predict(home / "run", [manifest]), manifest, overwrite=True)
    assert manifest.read_text() == text


def test_features_that_would_differ_from_trainings_are_refused(home, tmp_path):
    path = shutil.copytree(home / "run", tmp_path / "run") / "bundle/bundle.json"
    entries = read_json(path)
    entries["features"]["voice"]["identity"]["weights"] = ["0" * 64]
    write_json(path, entries)
    with pytest.raises(InputError, match="'voice' would not be the one"):
        predict(tmp_path / "run", [home / "0.wav"])
    shutil.copyfile(home / "run/bundle/bundle.json", path)
    path.with_name("model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="damaged"):
        predict(tmp_path / "run", [home / "0.wav"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"window": 0}, "--window"),
        ({"without": ["face"]}, "reads no 'face'"),
        ({"without": ["voice", "prosody"]}, "no feature"),
        ({}, "Name media"),
    ],
)
def test_mistakes_are_named(arguments, message, home):
    with pytest.raises(InputError, match=message):
        predict(home / "run", **arguments)


def write_video(path, n, frames):
    sound = recordings.voice(frames / recordings.FPS, [*PITCH.values()][n % 2] + n)
    return str(recordings.write(path, recordings.talking(frames, 10 * n), sound))


@pytest.mark.parametrize("name", ["hmatn", "multi-feature", "gwo-fusion", "trimodal", "alnn-emr"])
def test_each_published_system_goes_from_its_recipe_to_a_prediction(
    no_workers, name, seeded, tmp_path
):
    frames = {"hmatn": 32, "alnn-emr": 1}.get(name, 4)  # the fewest that each can use
    *paths, new = (write_video(tmp_path / f"{n}.mp4", n, frames) for n in range(4))
    clips = [
        Clip(str(n), path, label=label, speaker=str(n), text=f"I feel {label}")
        for n, (path, label) in enumerate(zip(paths, ["calm", "excited", "calm"], strict=True))
    ]
    assert not extraction.run(clips, tmp_path / "store", name).failed
    options = {"epochs": 1} | ({"tuning": False} if name == "alnn-emr" else {})
    run = train(tmp_path / "store", tmp_path / "run", model=name, options=options)
    write_manifest([clips[1], Clip("new", new, text="What a wonderful day")], tmp_path / "m.csv")
    known, fresh = predict(run, [tmp_path / "m.csv"]).clips
    [expected] = Bundle.load(run).apply([open_store(tmp_path / "store")["1"]])
    assert known.scores == pytest.approx(expected.scores, abs=2e-3)
    assert not fresh.missing and fresh.scores != known.scores
    if name == "trimodal":
        assert fresh.transcript == "What a wonderful day" and fresh.polarity > 0 and fresh.sentiment
