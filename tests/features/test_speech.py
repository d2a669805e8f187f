"""Speech encoders and text against transformers."""

import numpy as np
import pytest
import soundfile
import torch
import transformers
from textblob import TextBlob

from emofeat.data_manifests import Clip, InputError
from emofeat.features import load_recipe
from emofeat.features.speech import encoder
from emofeat.features.speech.activity import HOP
from emofeat.features.speech.modules import WaveEncoder
from emofeat.pipeline.graph.nodes import Graph
from tests.support.extraction import compute, cosines, run
from tests.support.recordings import RATE, talking, voice, words, write

WAV2VEC2, WHISPER = "facebook/wav2vec2-base-960h", "openai/whisper-small"


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """Speech from 0.4 to 1.4 s."""
    samples = np.pad(np.concatenate([words(0.5, 120), words(0.5, 230)]), (6400, 4803))
    path = write(tmp_path_factory.mktemp("speech") / "a.wav", sound=samples)
    return path, soundfile.read(path, dtype="float32")[0]


def states(model, samples):
    scaled = transformers.Wav2Vec2FeatureExtractor()(
        samples, sampling_rate=RATE, return_tensors="pt"
    )
    with torch.no_grad():
        return model.eval()(scaled.input_values, output_hidden_states=True)


def summary(frames):
    return np.concatenate([frames.mean(0), frames.std(0)])


def test_wav2vec2_equals_transformers(speech):
    conv = {"kind": "wav2vec2", "layer": "conv"}
    found = compute(speech[0], {"wav2vec2": None, "conv": conv, "wav2vec2_stats": None})
    expected = states(transformers.Wav2Vec2Model.from_pretrained(WAV2VEC2), speech[1])
    assert cosines(found["wav2vec2"].values, expected.hidden_states[4][0]).min() > 0.9999
    assert cosines(found["conv"].values, expected.extract_features[0]).min() > 0.9999
    stats, frames = found["wav2vec2_stats"], found["wav2vec2"]
    np.testing.assert_allclose([stats.start[0], stats.end[0]], [0.4, 1.4], atol=0.04)
    spoken = (frames.start >= stats.start[0]) & (frames.end <= stats.end[0])
    layers = [summary(state[0].numpy()[spoken]) for state in expected.hidden_states]
    assert cosines(stats.values[0], layers).min() > 0.9999
    alone = compute(speech[0], ["wav2vec2"])["wav2vec2"]
    np.testing.assert_allclose(alone.values, frames.values, atol=2e-3)


def test_a_pass_that_fails_leaves_nothing_in_the_next(speech):
    def fail(*_):
        raise torch.OutOfMemoryError

    weights = load_recipe(features=["wav2vec2"])["wav2vec2"].inputs()[0].files()
    network, samples = WaveEncoder(weights, 2), torch.from_numpy(speech[1])[None]
    with torch.no_grad():
        expected = network(samples)
        failing = network.model.encoder.layers[1].register_forward_hook(fail)
        with failing, pytest.raises(torch.OutOfMemoryError):
            network(samples.flip(1))
        torch.testing.assert_close(network(samples), expected)


@pytest.mark.parametrize("family", ["Hubert", "WavLM", "Wav2Vec2"])
@pytest.mark.parametrize(("large", "layer"), [(False, 2), (True, 2), (True, 3)])
def test_other_encoders_with_seeded_weights(speech, tmp_path, family, large, layer):
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "intermediate_size": 32,
        "conv_dim": [16] * 7,
    }
    style = {"do_stable_layer_norm": large, "feat_extract_norm": "layer" if large else "group"}
    config = getattr(transformers, f"{family}Config")(num_hidden_layers=3, **sizes, **style)
    model = getattr(transformers, f"{family}Model")(config)
    model.save_pretrained(tmp_path)
    found = compute(speech[0], {"wav2vec2": {"weights": str(tmp_path), "layer": layer}})
    made = states(model, speech[1])
    expected = made.last_hidden_state if layer == 3 else made.hidden_states[layer]
    np.testing.assert_allclose(found["wav2vec2"].values, expected[0], atol=5e-3)


def test_features_of_one_encoder_share_a_pass_that_is_no_deeper_than_asked():
    def depths(features):
        nodes = Graph(load_recipe({"features": features}).values()).values()
        return [node.spec.depth for node in nodes if node.spec.kind == "speech_encoder"]

    assert depths(["wav2vec2"]) == [4]
    assert depths({"wav2vec2": None, "wav2vec2_stats": {"layers": [1, 6]}}) == [6]
    assert depths(["wav2vec2", "wav2vec2_stats"]) == [None]


def test_a_layer_that_the_encoder_lacks_is_refused(clip, tmp_path):
    with pytest.raises(InputError, match="0 to 12"):
        run([clip], tmp_path, {"wav2vec2": {"layer": 13}})


def test_long_sound_is_windowed_on_one_grid(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "WINDOW_SECONDS", 3)
    monkeypatch.setattr(encoder, "CONTEXT_SECONDS", 1)
    path = write(tmp_path / "a.wav", sound=voice(5.31))
    rows = compute(path, ["wav2vec2"])["wav2vec2"]
    np.testing.assert_allclose(rows.start, 0.0025 + 0.02 * np.arange(265), atol=1e-9)
    window = soundfile.read(path, dtype="float32")[0][RATE : 4 * RATE]
    expected = states(transformers.Wav2Vec2Model.from_pretrained(WAV2VEC2), window).hidden_states
    assert cosines(rows.values[100:150], expected[4][0, 50:100]).min() > 0.9999


def test_whisper_runs_on_the_true_length(speech):
    options = {"model": WHISPER, "trim": False}
    found = compute(
        speech[0], {"whisper_stats": options, "frames": {"kind": "wav2vec2", **options}}
    )
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(WHISPER)
    mel = extractor(
        speech[1], sampling_rate=RATE, padding=False, return_tensors="pt"
    ).input_features
    model = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    # The library's own pass, told that this is the length that it expects.
    model.config.max_source_positions = count = mel.shape[-1] // 2
    model.embed_positions = torch.nn.Embedding.from_pretrained(model.embed_positions.weight[:count])
    with torch.no_grad():
        expected = model(mel, output_hidden_states=True).hidden_states
    stats, frames = found["whisper_stats"], found["frames"]
    assert cosines(frames.values, expected[4][0]).min() > 0.9999
    spoken = (frames.start >= stats.start[0]) & (frames.end <= stats.end[0])
    assert (
        cosines(stats.values[0], [summary(s[0].numpy()[spoken]) for s in expected]).min() > 0.9999
    )


def test_trimmed_statistics_ignore_added_silence(speech, tmp_path):
    longer = write(tmp_path / "a.wav", sound=np.pad(speech[1], 64 * HOP))
    one, other = (compute(p, {"whisper_stats": {"model": WHISPER}}) for p in (speech[0], longer))
    assert cosines(one["whisper_stats"].values[0], other["whisper_stats"].values[0]).min() > 0.9999


def test_text_features_equal_their_libraries(data, tmp_path):
    text = "What a wonderful, happy day!"
    silent = Clip("a", str(write(tmp_path / "a.mp4", talking(5))), text=text)
    found = compute(silent, ["transcript", "bert", "sentiment"])
    assert found["transcript"].values.tolist() == [text]
    assert found["bert"].end[0] == pytest.approx(0.2)
    name = "google-bert/bert-base-uncased"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**tokens).last_hidden_state.mean(1)
    assert cosines(found["bert"].values, expected).min() > 0.9999
    np.testing.assert_allclose(found["sentiment"].values[0], TextBlob(text).sentiment)


def test_the_end_of_a_long_text_counts(seeded, clip):
    one, other = (
        compute(Clip("a", str(clip), text="so " * 515 + end * 40), ["bert"])["bert"].values
        for end in ("glad ", "furious ")
    )
    assert np.abs(one - other).max() > 0.01


@pytest.mark.parametrize("level", [0, 0.001, 0.05])
def test_silence_and_noise_get_no_transcript(seeded, tmp_path, level):
    path = write(tmp_path / "a.wav", sound=np.random.default_rng(0).normal(0, level, 2 * RATE))
    assert {rows.reason for rows in compute(path, ["transcript", "bert"]).values()} == {"no speech"}


def test_whisper_hears_real_speech(data):
    found = compute(data / "ravdess/audio/Actor_01/03-01-01-01-01-01-01.flac", ["transcript"])
    assert "kids are talking by the door" in found["transcript"].values[0].lower()


def test_a_model_of_another_family_is_refused(seeded, clip, tmp_path):
    with pytest.raises(InputError, match="not a speech encoder"):
        run([clip], tmp_path, {"wav2vec2": {"model": "google-bert/bert-base-uncased"}})
