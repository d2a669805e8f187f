"""Faults in worker processes."""

import resource

import pytest

from emofeat.data_manifests import InputError
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_plainly
from emofeat.pipeline import Spec, open_store
from emofeat.pipeline.running import pool
from emofeat.pipeline.running.devices import runtimes
from tests.support import made_up_features
from tests.support.made_up_features import Inverse, Numbers


@pytest.fixture(autouse=True)
def impatient(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.setattr(pool, "RETRY_SECONDS", (0, 0))


def run(folder, contents, spec=None):
    return made_up_features.run(
        folder,
        contents,
        [spec or Inverse()],
        lambda plan: run_plainly(plan, Request([], "", workers=1, device="cpu")),
    )


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [("crash", "crashed its worker (signal 11)"), ("hang", "hung"), ("unreadable", "Input/output")],
)
def test_a_clip_that_keeps_going_wrong_fails_alone(tmp_path, monkeypatch, mishap, cause):
    monkeypatch.setenv("EMOFEAT_STALL_SECONDS", "1.5")
    contents = {"a": "1 1 1 1 1 1 1 1", "b": f"2 {mishap}", "c": "4"}
    (failed,) = run(tmp_path, contents).failed
    assert failed.id == "b" and cause in failed.reason
    stored = open_store(tmp_path / "store")
    assert {id: clip["inverse"].values[0, 0] for id, clip in stored.items()} == {"a": 1, "c": 0.25}
    (tmp_path / "b.txt").write_text("2")
    report = run(tmp_path, contents)
    assert (report.computed, report.cached, report.failed) == (1, 2, [])


@pytest.mark.parametrize("mishap", ["crash-once", "unreadable-once"])
def test_a_passing_fault_is_retried(tmp_path, mishap):
    assert run(tmp_path, {"a": "1", "b": f"2 {mishap} 4"}).failed == []
    assert open_store(tmp_path / "store")["b"]["inverse"].values.tolist() == [[0.5], [0.25]]


class NoRoom(Numbers):
    def load(self, runtime):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))  # as a full disk does, midway
        return self.scan


def test_a_full_disk_is_a_clear_error_and_leaves_no_shard(tmp_path):
    with pytest.raises(InputError, match="Cannot write to the store"):
        run(tmp_path, {"a": "1 " * 500}, NoRoom())
    assert {path.name for path in (tmp_path / "store/features").rglob("*.*")} == {"spec.json"}


def test_workers_are_capped_by_memory_unless_a_number_is_given():
    class Huge(Spec):
        def memory(self):
            return 10**9

    assert len(runtimes("cpu", None, [Numbers()], cores=2)) == 2
    assert len(runtimes("cpu", None, [Huge()], cores=2)) == 1
    assert len(runtimes("cpu", 3, [Huge()])) == 3
