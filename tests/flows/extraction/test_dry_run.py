"""The time that `--dry-run` estimates, from a worker whose costs are known."""

import pytest

from emofeat.data_manifests import Clip
from emofeat.flows import forecast
from emofeat.flows.extraction import dry_run
from emofeat.pipeline.running.units import UnitReport
from tests.support.recordings import voice, write

OPENING, PER_SECOND = 3.0, 0.01


class KnownCosts:
    """Like a real worker, it decodes a recording whole and keeps the latest one."""

    def __init__(self, runtimes):
        self.latest = None

    def run(self, units):
        stages = {"audio": 0.0, "mfcc": 0.0}
        for clip in (job.clip for unit in units for job in unit.jobs):
            stages["audio"] += OPENING * (clip.path != self.latest)
            stages["mfcc"] += PER_SECOND * (clip.end - (clip.start or 0))
            self.latest = clip.path
        return UnitReport(stages=stages)

    def close(self):
        pass


@pytest.mark.parametrize("recordings", [1, 4])
def test_a_recording_is_decoded_once_for_all_its_segments(tmp_path, monkeypatch, recordings):
    monkeypatch.setattr(dry_run, "Pool", KnownCosts)
    paths = [write(tmp_path / f"{n}.mp3", sound=voice(0.1, 100 + n)) for n in range(recordings)]
    clips = [
        Clip(f"{path.stem}_{n}", str(path), start=2.0 * n, end=2.0 * n + 2)
        for path in paths
        for n in range(576 // recordings)
    ]
    found = forecast(clips, tmp_path / "store", features=["mfcc"], dataset="a", workers=1)
    expected = recordings * OPENING + 576 * 2 * PER_SECOND
    assert found.estimated_seconds == pytest.approx(expected, abs=0.1)
