import numpy as np
import pytest

from emofeat.data_manifests import Clip, InputError
from emofeat.flows.predicting import Predictor
from emofeat.models import train
from tests.support.extraction import run
from tests.support.recordings import RATE, words, write


def test_one_worker_serves_paths_and_samples(tmp_path):
    clips = [
        Clip(
            str(n),
            str(write(tmp_path / f"{n}.wav", sound=words(0.5, (110, 300)[n % 2] + n))),
            label=("low", "high")[n % 2],
            speaker=str(n // 4),
        )
        for n in range(12)
    ]
    run(clips, tmp_path / "store", ["prosody"])
    samples = words(0.5, 301)
    with Predictor(train(tmp_path / "store", tmp_path / "run", model="linear").path) as predictor:
        (expected,) = predictor.predict(clips[1].path).clips
        process = predictor._pool.workers[0].process
        forms = [
            samples,
            (samples * 32767).astype("i2"),
            np.stack([samples] * 2),
            np.stack([samples] * 2, 1),
        ]
        found = predictor.predict(forms, rate=RATE).clips + predictor.predict((samples, RATE)).clips
        assert [clip.scores for clip in found] == [pytest.approx(expected.scores, abs=0.02)] * 5
        assert expected.label == "high" and predictor._pool.workers[0].process is process
        with pytest.raises(InputError, match="with their `rate`"):
            predictor.predict(samples)
        assert predictor.predict((samples, 16000.0)).clips[0].scores == found[0].scores
        for rate in (-1, 0, 16000.5, np.nan, 2**40, "16000"):
            with pytest.raises(InputError, match="`rate` is a whole number"):
                predictor.predict(samples, rate=rate)
    assert process.poll() is not None
