"""Speech models as their publishers run them, against transformers with seeded checkpoints."""

import json

import numpy as np
import pytest
import soundfile
import torch
import transformers

from emofeat.data_manifests import InputError
from emofeat.features.speech.encoder import SpeechEncoder
from tests.support.checkpoints import write_speech_classifier
from tests.support.extraction import compute
from tests.support.recordings import RATE, words, write


def recorded(tmp_path, samples):
    path = write(tmp_path / "a.wav", sound=samples)
    return path, soundfile.read(path, dtype="float32")[0]


def options(tmp_path, **more):
    return {"model": "seeded/classifier", "weights": str(tmp_path / "classifier"), **more}


def classified(path, **more):
    return compute(path, {"speech_classifier": options(path.parent, **more)})["speech_classifier"]


def assert_scores(values, columns, model, extractor, samples):
    pipeline = transformers.AudioClassificationPipeline(
        model=model, feature_extractor=extractor, device="cpu"
    )
    expected = {entry["label"]: entry["score"] for entry in pipeline(samples)}
    assert dict(zip(columns, values, strict=True)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Wav2Vec2", {"id2label": {n: f"class {n}" for n in range(12)}}),
        ("WavLM", {"do_normalize": False, "use_weighted_layer_sum": True}),
        ("Hubert", {"problem_type": "multi_label_classification"}),
        ("Whisper", {"problem_type": "regression"}),
    ],
)
def test_scores_equal_the_pipeline_of_transformers(tmp_path, caplog, family, settings):
    model, extractor = write_speech_classifier(tmp_path, family, **settings)
    path, samples = recorded(tmp_path, words(1.3))
    rows = classified(path)
    assert (rows.start.tolist(), rows.end.tolist()) == ([0], [1.3])
    assert_scores(rows.values[0], rows.columns, model, extractor, samples)
    assert "runs in torch" not in caplog.text


def test_long_sound_is_cut_into_windows_that_the_model_takes_and_silence_is_not_scored(tmp_path):
    model, extractor = write_speech_classifier(tmp_path, "AST")  # it takes two seconds
    parts = [words(1.5), np.zeros(3 * RATE), words(1.5, 200)]
    path, samples = recorded(tmp_path, np.concatenate(parts))
    rows = classified(path)
    assert (rows.start.tolist(), rows.valid.tolist()) == ([0, 2, 4], [True, False, True])
    assert_scores(rows.values[2], rows.columns, model, extractor, samples[4 * RATE :])
    logits = classified(path, output="logits").values[2]
    np.testing.assert_allclose(torch.tensor(logits).softmax(0), rows.values[2], atol=1e-5)
    assert classified(recorded(tmp_path, np.zeros(RATE))[0]).reason == "no speech"


def test_a_head_that_transformers_would_leave_random_is_refused(tmp_path):
    model, _ = write_speech_classifier(tmp_path)
    del model.projector
    model.save_pretrained(tmp_path / "classifier")
    with pytest.raises(InputError, match="lacks 2 tensors such as projector"):
        classified(recorded(tmp_path, words())[0])


def test_an_encoder_hears_raw_samples_if_its_preprocessor_says_so(tmp_path):
    model, _ = write_speech_classifier(tmp_path, "WavLM", do_normalize=False)
    path, samples = recorded(tmp_path, words())
    found = compute(path, {"wav2vec2": options(tmp_path, layer=1)})["wav2vec2"]
    with torch.no_grad():
        expected = model.wavlm(torch.from_numpy(samples)[None], output_hidden_states=True)
    np.testing.assert_allclose(found.values, expected.hidden_states[1][0], atol=5e-3)


def test_only_do_normalize_false_changes_an_encoders_key(tmp_path):
    def digests(name, settings):
        (tmp_path / name).write_text(json.dumps(settings))
        found = SpeechEncoder(model="a/b", weights=str(tmp_path)).weight_digests()
        (tmp_path / name).unlink()
        return found

    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    raw = digests("preprocessor_config.json", {"do_normalize": False})
    assert raw == digests("processor_config.json", {"feature_extractor": {"do_normalize": False}})
    assert raw != digests("preprocessor_config.json", {"do_normalize": True})
    assert digests("preprocessor_config.json", {"do_normalize": True}) == digests("other.json", {})


def test_a_whisper_without_a_decoder_gives_its_hidden_states(tmp_path):
    model, extractor = write_speech_classifier(tmp_path, "Whisper")
    path, samples = recorded(tmp_path, words(30))
    found = compute(path, {"wav2vec2": options(tmp_path, layer=2)})["wav2vec2"]
    mel = extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        np.testing.assert_allclose(found.values, model.encoder(mel)[0][0], atol=1e-2)
