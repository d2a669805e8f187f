import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from emofeat.models import ClipDataset, Series, collate
from emofeat.models.data.batches import Reading
from emofeat.models.data.examples import read_examples
from emofeat.models.data.inputs import find_inputs
from emofeat.models.data.selection import Selection
from emofeat.models.fitting.alignment import align
from emofeat.pipeline import Rows, open_store
from tests.support.made_up_tasks import clips_of, two_bits
from tests.support.stores import make_store


def examples_of(dataset, reading, **rest):
    clips = Selection(dataset).clips
    inputs = find_inputs(dataset, [clip.stored for clip in clips], None)
    return read_examples(clips, dict.fromkeys(inputs, reading), torch.device("cpu"), **rest)


@pytest.mark.parametrize("memory", [None, 20_000, 0])
def test_batches_hold_the_stored_rows_whether_resident_or_streamed(memory, store):
    dataset, order = open_store(store), np.random.default_rng(0).permutation(96)
    examples = examples_of(dataset, Reading(), memory=memory)
    assert examples.tables["voice"].streamed == (memory is not None)
    ids = iter(np.array(sorted(dataset))[order])
    for batch in examples.batches(20, order):
        for values, mask, times in zip(*batch["voice"], strict=True):
            rows = dataset[next(ids)]["voice"]
            np.testing.assert_array_equal(values[mask], rows.values)
            np.testing.assert_array_equal(times[mask, 1], rows.end)
            assert not values[~mask].any()
    assert next(ids, None) is None


def test_rows_that_are_not_valid_are_never_read(tmp_path):
    clips = clips_of(1, 4)
    features = two_bits(clips)
    features["voice"]["s0_000"] = Rows.of(
        np.indices((3, 8), "f4")[0], [0, 1, 2], [1, 2, 3], [1, 0, 1]
    )
    batch = examples_of(make_store(tmp_path, clips, features), Reading()).batch(np.arange(1))
    assert batch["voice"].values[0, :, 0].tolist() == [0, 2]


@pytest.mark.parametrize("runs", [1, 4])
def test_runs_average_to_the_clips_mean_and_deviation(runs):
    values = np.random.default_rng(0).normal(3, 2, (40, 5)).astype("f4")
    found, times = Reading(runs, spread=True).apply(values, np.arange(40)[:, None] + [0, 1])
    np.testing.assert_allclose(found.mean(0), [*values.mean(0), *values.std(0)], rtol=1e-5)
    assert (len(found), times[0, 0], times[-1, 1]) == (runs, 0, 40)


def test_alignment_weighs_rows_by_the_time_they_share():
    def series(values, times):
        mask = torch.ones(1, len(times), dtype=torch.bool)
        return Series(torch.tensor([values])[..., None], mask, torch.tensor([times]).double())

    rows, steps = series([1.0, 5.0], [[0, 3], [3, 4]]), series([0.0] * 3, [[0, 4], [2, 4], [6, 7]])
    values, seen = align(rows, steps)
    assert (values.flatten().tolist(), seen.tolist()) == ([2, 3, 0], [[True, True, False]])
    assert align(rows, steps, nearest=True)[0].flatten().tolist() == [2, 3, 5]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_dataset_works_in_loader_workers(start, store):
    clips, stored = ClipDataset(store), open_store(store)
    assert clips[0].ids == ("s0_000",)  # read in the parent first
    loader = DataLoader(clips, 32, num_workers=1, collate_fn=collate, multiprocessing_context=start)
    seen = []
    for batch in loader:
        for id, values, mask, target in zip(
            batch.ids, *batch["face"][:2], batch.target, strict=True
        ):
            np.testing.assert_array_equal(values[mask], stored[id]["face"].values)
            assert clips.task.names[target.argmax()] == stored[id].record.label
            seen.append(id)
    assert seen == sorted(stored)
