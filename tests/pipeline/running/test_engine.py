import gc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emofeat.data_manifests import Clip
from emofeat.pipeline import Row, Runtime, Scanner, Spec, Store, open_store
from emofeat.pipeline.digests import DigestMemo, digest_clips
from emofeat.pipeline.graph.nodes import Graph
from emofeat.pipeline.running.planner import UNIT_CLIPS, make_plan
from emofeat.pipeline.running.units import run_unit
from tests.support import made_up_features
from tests.support.made_up_features import BATCHES, Inverse, Numbers, Sum


def run(folder, contents, specs, **runtime):
    def compute(plan):
        return run_unit(plan.unit(plan.jobs), Runtime(**runtime))

    return made_up_features.run(folder, contents, specs, compute)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.lists(st.sampled_from([1, 2, 4, 8, 0]), max_size=6), min_size=1, max_size=6),
    st.integers(1, 7),
    st.sampled_from(["cpu", "cuda"]),
)
def test_any_batching_gives_each_clip_its_own_rows_or_its_own_failure(
    tmp_path_factory, clips, batch_size, device
):
    folder = tmp_path_factory.mktemp("engine")
    contents = {f"c{n}": " ".join(map(str, numbers)) for n, numbers in enumerate([[1], *clips])}
    specs = [Sum(), Inverse(of=Sum())]
    report = run(folder, contents, specs, batch_size=batch_size, device=device)
    stored = open_store(folder / "store")
    for n, numbers in enumerate(clips, 1):
        if 0 in numbers:
            assert "ZeroDivisionError" in stored.failed[f"c{n}"]
            assert f"c{n}" not in stored
        else:
            sums = [x + 1 / x for x in numbers]
            assert stored[f"c{n}"]["sum"].values.ravel().tolist() == sums
            np.testing.assert_allclose(
                stored[f"c{n}"]["inverse"].values.ravel(), 1 / np.array(sums), 1e-3
            )
            assert stored[f"c{n}"]["sum"].reason == (None if numbers else "too short")
    assert len(report.failed) == sum(0 in numbers for numbers in clips)


def test_batches_span_clips(tmp_path):
    BATCHES.clear()
    run(tmp_path, {"a": "1 2 3", "b": "4 5 6", "c": "7"}, [Inverse()], batch_size=4)
    assert BATCHES == [4, 3]


def test_a_reason_reaches_all_descendants_and_takes_back_their_rows(tmp_path):
    run(tmp_path, {"a": "1 2 3 empty"}, [Numbers(), Inverse(), Sum()], batch_size=1)
    stored = open_store(tmp_path / "store")["a"]
    assert {(len(rows), rows.reason) for rows in stored.values()} == {(0, "nothing here")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1e-6", "too large for float16"),
        ("nan", "not finite"),
        ("1 grow", "changed during the run"),
    ],
)
def test_what_is_never_stored(tmp_path, content, cause):
    (failed,) = run(tmp_path, {"a": content, "b": "2"}, [Inverse()]).failed
    assert failed.id == "a" and cause in failed.reason


def test_a_replay_gives_what_one_pass_gives(tmp_path):
    for name, steps in (("once", [[Sum()]]), ("twice", [[Numbers(), Inverse()], [Sum()]])):
        (tmp_path / name).mkdir()
        reports = [run(tmp_path / name, {"a": "3 7"}, specs) for specs in steps]
    assert "inverse" not in reports[-1].stages or reports[-1].stages["inverse"] == 0
    once, twice = (open_store(tmp_path / name / "store")["a"]["sum"] for name in ("once", "twice"))
    np.testing.assert_array_equal(once.values, twice.values)


def test_rows_stream_and_are_not_held(tmp_path):
    alive = []

    class Tracked:
        count = 0

        def __init__(self):
            Tracked.count += 1

        def __del__(self):
            Tracked.count -= 1

    class Many(Scanner):
        kind, dtype, reads = "many", None, ("video",)

        def scan(self, clip):
            return (Row(Tracked(), n, n + 1) for n in range(1000))

    class Counted(Scanner):
        kind = "counted"
        of: Spec = Many()

        def scan(self, clip, rows):
            for row in rows:
                alive.append(Tracked.count)
                yield row._replace(value=[0])

    run(tmp_path, {"a": ""}, [Counted()])
    assert len(alive) == 1000 and max(alive) <= 3


def test_copies_of_one_file_are_computed_once(tmp_path):
    BATCHES.clear()
    assert run(tmp_path, {"a": "1 2", "b": "1 2"}, [Inverse()]).computed == 2
    assert BATCHES == [2]
    assert len(open_store(tmp_path / "store")["b"]["inverse"]) == 2


def test_units_hold_every_job_once_and_shrink(tmp_path):
    for n in range(1500):
        (tmp_path / str(n)).write_text(f"{n:05}")
    clips = [Clip(str(n), str(tmp_path / str(n))) for n in range(1500)]
    memo = DigestMemo(tmp_path / "m")
    pairs = list(zip(clips, digest_clips(clips, memo)[0], strict=True))
    plan = make_plan(pairs, {"n": Numbers()}, Graph(), Store(tmp_path / "s"), memo.signatures)
    units = list(plan.units(2))
    assert sorted(job.clip.id for unit in units for job in unit.jobs) == sorted(c.id for c in clips)
    sizes = [len(unit.jobs) for unit in units]
    assert sizes == sorted(sizes, reverse=True) and sizes[0] == UNIT_CLIPS and sizes[-2] < 50


def test_bulky_results_are_committed_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("emofeat.pipeline.running.units.HELD_BYTES", 16)
    run(tmp_path, {str(n): f"{n} 1" for n in range(5)}, [Numbers()])
    assert len(list(tmp_path.rglob("*.h5"))) == 3
    assert [clip["numbers"].values[0, 0] for clip in open_store(tmp_path / "store").values()] == [
        0,
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_no_frames_pile_up_while_an_operator_waits_for_sound(order, clip, tmp_path):
    from emofeat.features.media.audio import Audio
    from emofeat.features.media.video import Video
    from emofeat.flows.extraction.request import Request
    from emofeat.flows.extraction.run import run_extraction
    from emofeat.pipeline.running.units import run_unit

    class FramesAlive(Scanner):
        kind = "frames_alive"

        def inputs(self):
            return (Audio(), Video())[::order]

        def scan(self, clip, *inputs):
            audio, frames = inputs[::order]
            next(audio)
            first = next(frames)
            yield Row([sum(type(o) is type(first.value) for o in gc.get_objects())], 0, 1)

    gc.collect()
    request = Request([clip], tmp_path)
    run_extraction(
        request, lambda plan, _: run_unit(plan.unit(plan.jobs), Runtime()), {"alive": FramesAlive()}
    )
    assert open_store(tmp_path)["clip"]["alive"].values[0, 0] <= 2
