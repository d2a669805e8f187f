from dataclasses import replace

import pytest

from emofeat.data_manifests import InputError
from emofeat.models.data.selection import Selection
from emofeat.models.data.splits import make_split
from tests.support.made_up_tasks import clips_of
from tests.support.stores import make_store


@pytest.fixture
def split(tmp_path):
    def make(how, clips):
        labelled = Selection(make_store(tmp_path, clips, {})).clips
        made = make_split(how, labelled, [])
        sides = [
            [{labelled[n].record.speaker for n in part} for part in (fold.train, fold.test)]
            for fold in made.folds
        ]
        return made, sides

    return make


@pytest.mark.parametrize(("how", "count"), [("speakers:3", 3), ("loso", 6), ("column:sex", 2)])
def test_every_clip_is_tested_once_by_a_model_that_never_met_its_speaker(how, count, split):
    made, sides = split(how, clips_of())
    assert len(sides) == count
    assert all(not train & test for train, test in sides)
    assert sorted(n for fold in made.folds for n in fold.test) == list(range(96))
    assert made.shares_speakers is False


def test_folds_do_not_depend_on_the_manifests_order(split):
    assert split("speakers:3", clips_of())[1] == split("speakers:3", clips_of()[::-1])[1]


def test_speakers_who_share_a_recording_stay_together(split):
    clips = [
        replace(c, path="/both.mp4") if c.id in ("s0_000", "s3_000") else c for c in clips_of()
    ]
    assert {"s0", "s3"} in [test for _, test in split("loso", clips)[1]]
    with pytest.raises(InputError, match=r"the recording of clip 's._000' in both"):
        split("column:sex", clips)


def test_separate_turns_of_one_file_may_be_parted(split):
    clips = [replace(c, path="/talk.mp4", start=n, end=n + 1) for n, c in enumerate(clips_of())]
    assert len(split("loso", clips)[1]) == 6


def test_of_the_manifests_splits_only_the_official_may_share_speakers(split):
    clips = [replace(c, split="test" if c.id.endswith("1") else "train") for c in clips_of()]
    made, _ = split("official", clips)
    assert made.shares_speakers
    assert "official" in made.description and "shares 6 speakers" in made.description
    with pytest.raises(InputError, match="speaker 's0'"):
        split("column:split", clips)


def test_a_random_split_shares_speakers_and_says_so(split):
    made, folds = split("random:4", clips_of())
    assert made.shares_speakers and "shares 6 speakers" in made.description
    assert sorted(n for fold in made.folds for n in fold.test) == list(range(96))
    assert all(train & test for train, test in folds)
    assert len(set(made.groups)) == 6  # intervals and validation still go by speaker


@pytest.mark.parametrize(
    ("parts", "tested", "validated"),
    [("Train train train train val TEST", {"s5"}, 16), ("train " * 5 + "dev", {"s5"}, None)],
)
def test_official_parts(parts, tested, validated, split):
    clips = [replace(c, split=parts.split()[int(c.speaker[1])]) for c in clips_of()]
    made, [(train, test)] = split("official", clips)
    assert test == tested and len(train) == (4 if validated else 5)
    assert (None if made.folds[0].dev is None else len(made.folds[0].dev)) == validated


def test_without_speakers_the_message_gives_both_ways_out(split):
    clips = [
        replace(c, speaker=None, path=f"/{c.speaker}.mp4", start=n, end=n + 1)
        for n, c in enumerate(clips_of())
    ]
    with pytest.raises(InputError, match=r"`speaker` column.*--split random:5"):
        split("speakers:5", clips)
    made, _ = split("random:3", clips)
    assert made.shares_speakers is None
    assert all(len({n // 16 for n in fold.test}) == 2 for fold in made.folds)  # whole files


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("speakers:7", "there are 6"),
        ("speakers:1", "two folds"),
        ("speakers:x", "not a split"),
        ("column:sexx", "Did you mean 'sex'"),
    ],
)
def test_impossible_splits_are_refused(how, message, split):
    with pytest.raises(InputError, match=message):
        split(how, clips_of())
