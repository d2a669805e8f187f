"""Targets as people save them, in a manifest or already in a store."""

import json
from dataclasses import replace

import numpy as np
import pytest

from emofeat.data_manifests import InputError
from emofeat.models.data.selection import Selection
from emofeat.models.data.splits import make_split
from emofeat.models.settings import DEFAULTS
from emofeat.models.tasks import Classes, LabelCells
from emofeat.models.tasks.multilabel import listed
from emofeat.models.tasks.numbers import missing_codes
from tests.support.made_up_tasks import clips_of, two_bit_store


@pytest.fixture
def chosen(store, tmp_path):
    def choose(name, cells, delimiter="\t", **settings):
        rows = [(clip.id, cells[n % len(cells)]) for n, clip in enumerate(clips_of())]
        lines = map(delimiter.join, [("id", name), *rows])
        (tmp_path / "changes.csv").write_text("\n".join(lines))
        return Selection(store, DEFAULTS.changed(manifest=tmp_path / "changes.csv", **settings))

    return choose


def test_speakers_with_and_without_leading_zeros(chosen):
    clips = chosen("speaker", ["01", "1", "02", "2", "2.0", "003"]).clips
    assert len(make_split("loso", clips, []).folds) == 3


def test_a_code_for_not_rated_is_refused_until_a_condition_names_it(chosen):
    cells = ["-0.7", "0.1", "0.6", "-10"]
    with pytest.raises(InputError, match=r"is -10 for 24 clips.*--where 'arousal!=-10'"):
        chosen("arousal", cells, target="arousal")
    assert len(chosen("arousal", cells, target="arousal", where="arousal!=-10").clips) == 72
    assert len(chosen("arousal", cells, target="arousal", where="arousal >= -10").clips) == 96


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([-1, 1, 2, 3, 4, 5], [-1]),
        ([-1, 0, 0.3, 0.9], [-1]),
        ([-99, 0, 40, 100], [-99]),
        ([1, 2, 3, 4, 5, 9], [9]),
        ([-0.8, 0.1, 0.9, 999], [999]),
        ([-99, -0.8, 0.1, 0.9, 99], [-99, 99]),
        ([1, 2, 7, 98, 99], [98, 99]),
        ([-1, 0, 1], []),
        ([-1, -0.5, 0.25, 1], []),
        ([1, 3, 4, 5], []),
        ([0, 25, 50, 75, 100], []),
        (range(-3, 4), []),
        (range(1, 10), []),
    ],
)
def test_which_values_are_codes(values, codes):
    assert missing_codes(np.array([*values, np.nan])).tolist() == codes


@pytest.mark.parametrize("name", ["label", "mood"])
def test_words_for_no_label(chosen, name):
    found = chosen(name, ["sad", "None", "NA", "#N/A", "nan", "none"], target=name)
    assert (found.task.names, len(found.clips)) == (("none", "sad"), 48)


def test_words_for_nothing_that_a_store_already_holds(tmp_path):
    clips = [replace(clip, extra={"score": "1,310"}) for clip in clips_of(3, 4)]
    clips[:3] = [
        replace(clips[0], label="NA"),
        replace(clips[1], speaker="NA"),
        replace(clips[2], split="na", extra={"weight": "NA", "score": "2,250"}),
    ]
    store = two_bit_store(tmp_path, clips).store.root
    found = Selection(store)
    assert "NA" not in found.task.names and len(found.clips) == 11
    assert len(Selection(store, DEFAULTS.changed(where="speaker!=NA")).clips) == 10
    with pytest.raises(InputError, match="1 of 11 clips have no speaker"):
        make_split("speakers:2", found.clips, [])
    (fold,) = make_split("official", found.clips, []).folds
    assert len(fold.train) + len(fold.test) == 10
    with pytest.raises(InputError, match="'1,310', which may be a fraction or thousands"):
        Selection(store, DEFAULTS.changed(target="score"))


@pytest.mark.parametrize("write", [str, json.dumps, lambda labels: str(np.array(labels))])
def test_lists_of_labels(chosen, write):
    found = chosen("label", [write(labels) for labels in (["sad", "tense"], ["gêné"], [])])
    assert (found.task.kind, found.task.names) == ("multilabel", ("gêné", "sad", "tense"))
    assert [clip.truth[0].tolist() for clip in found.clips[:3]] == [[0, 1, 1], [1, 0, 0], [0] * 3]


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ("('sad',)", ["sad"]),
        ("{'sad', \"can't tell\"}", ["sad", "can't tell"]),
        ('c("sad", "calm")', ["sad", "calm"]),
        ("[np.str_('sad'), nan]", ["sad"]),
        ("[sad, calm]", ["sad", "calm"]),
        ("[ 2 17]", ["2", "17"]),
        ("sad (a bit);calm", ["sad (a bit)", "calm"]),
    ],
)
def test_other_ways_of_writing_a_list(cell, labels):
    assert listed(cell) == labels


def test_three_decimals_after_a_comma(chosen):
    found = chosen("rating", ["1,310", "4,188", "2,000"], ";", target="rating")
    assert found.task.kind == "numbers"
    np.testing.assert_allclose([c.truth[0, 0] for c in found.clips[:3]], [1.31, 4.188, 2], 1e-6)


def test_codes_with_and_without_a_point(chosen):
    cells = ["1", "1.0", "2", "2.00", "3", "3"]
    assert chosen("code", cells, target="code", task="classes").task.names == ("1", "2", "3")
    merged = chosen("code", cells, target="code", task="classes", map={"2": "1"})
    assert (merged.task.names, len(merged.clips)) == (("1", "3"), 96)
    other_dataset = LabelCells("code", ("code",), np.array([["2.0"]]))
    assert Classes("code", ("1", "2")).read(other_dataset)[0].tolist() == [[0, 1]]
    sessions = chosen("session", ["1"] * 8 + ["1.0"] * 8 + ["2"] * 32).clips
    assert [fold.name for fold in make_split("column:session", sessions, []).folds] == ["1", "2"]


def test_a_very_long_label_is_refused(chosen):
    with pytest.raises(InputError, match="over 1,000 characters"):
        chosen("label", ["sad", "x" * 1001])
