"""Random series of commands on two stores, against a simple model of the store's rules.

Three manifests and a folder feed one dataset. `test_histories.py` covers kills and moved files.
"""

import random
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from emofeat.data_manifests import InputError
from emofeat.pipeline import open_store
from emofeat.pipeline.care import collect_garbage, copy, drop, verify
from emofeat.pipeline.importing import import_features
from tests.support.cared_for import SPECS, Followed, extract, rows_for, write_wav

FEATURES = SPECS | {"followed": Followed()}
RECORDINGS = [f"take{n}" for n in range(6)]
SENTENCES = [f"Sentence {n}." for n in range(6)]
CELLS = {"label": ["joy", "sad", None], "speaker": ["Ann", "ann", "07", "7", None]}
PEOPLE = {"Ann": "ann", "ann": "ann", "07": "7", "7": "7", None: None}


@dataclass
class Known:
    """What the model knows of one clip, which it names by its file's stem or by its text."""

    label: str | None = None
    speaker: str | None = None
    channel: int | None = None
    face: str | None = None
    sources: set = field(default_factory=set)


@dataclass
class Site:
    store: str
    clips: dict = field(default_factory=dict)
    imported: dict = field(default_factory=dict)
    """By content."""
    ids: dict = field(default_factory=dict)

    def content(self, name):
        return name, self.clips[name].channel, self.clips[name].face

    def values(self):
        contents = {name: self.content(name) for name in self.clips}
        return {name: self.imported[c] for name, c in contents.items() if c in self.imported}

    def forget_unused_values(self):
        self.imported = {self.content(name): value for name, value in self.values().items()}


class World:
    def __init__(self, seed):
        self.random, self.erased = random.Random(seed), set()
        self.agreeing = seed % 2 == 0
        """Then the sites never differ in a clip's content or values, so every copy succeeds."""
        self.sites = [Site("here"), Site("there")]
        Path("rec").mkdir()
        for name in RECORDINGS:
            write_wav(f"rec/{name}.wav")
        for site in self.sites:
            self.folder(site)
            self.check(site)

    def extract(self, site, source, rows):
        """`rows` has the cells that the source gives, by the clip's name."""
        face = self.random.choice([None] * 8 + ["left", "prominent", "prominent"])
        face = None if self.agreeing else face
        extract(source, site.store, FEATURES, dataset="all", face=face)
        for name, clip in list(site.clips.items()):
            if source != "rec" and name not in rows:
                clip.sources.discard(source)
                if not clip.sources:
                    del site.clips[name]
        for name, cells in rows.items():
            clip = site.clips[name] = replace(site.clips.get(name, Known()), **cells)
            clip.sources.add(source)
            if face:
                clip.face = None if face == "prominent" else face

    def folder(self, site):
        self.extract(site, "rec", {name: {} for name in RECORDINGS if name not in self.erased})

    def manifest(self, site):
        """Any rows in any order, with or without each column. Only one manifest has ids."""
        source = self.random.choice(["ids.csv", "mixed.csv", "texts.csv"])
        names = {"ids.csv": RECORDINGS, "mixed.csv": RECORDINGS + SENTENCES}.get(source, SENTENCES)
        names = [name for name in names if name not in self.erased]
        choices = {column: cells for column, cells in CELLS.items() if self.random.random() < 0.5}
        if source == "ids.csv" and not self.agreeing and self.random.random() < 0.5:
            choices["channel"] = [0, 1]
        rows = {
            name: {column: self.random.choice(cells) for column, cells in choices.items()}
            for name in self.random.sample(names, (len(names) + 1) // 2)
        }
        lines = [["id" if source == "ids.csv" else "note", "path", "text", *choices]]
        for name, cells in rows.items():
            media = [name, f"rec/{name}.wav", ""] if name in RECORDINGS else ["", "", name]
            lines.append([*media, *("" if cell is None else str(cell) for cell in cells.values())])
        if rows:
            Path(source).write_text("".join(",".join(line) + "\n" for line in lines))
            self.extract(site, source, rows)

    def import_some(self, site):
        names = self.random.sample(sorted(site.clips), min(2, len(site.clips)))
        values = {name: self.random.randrange(1000) for name in names}
        if self.agreeing:
            values = {name: (RECORDINGS + SENTENCES).index(name) for name in names}
        table = "".join(f"{site.ids[name]},{value}\n" for name, value in values.items())
        Path("x.csv").write_text("id,x\n" + table)
        import_features("x.csv", "x", site.store)
        site.imported |= {site.content(name): value for name, value in values.items()}
        site.forget_unused_values()

    def copy(self, site):
        (other,) = (candidate for candidate in self.sites if candidate is not site)
        shared = site.clips.keys() & other.clips.keys()
        ours, theirs = site.values(), other.values()
        if any(site.content(name) != other.content(name) for name in shared) or any(
            ours[name] != theirs[name] for name in ours.keys() & theirs.keys()
        ):
            with pytest.raises(InputError, match="cannot be copied"):
                copy(site.store, other.store)
            return
        copy(site.store, other.store)
        for name, clip in site.clips.items():
            there = other.clips.setdefault(name, deepcopy(clip))
            there.label, there.speaker = clip.label or there.label, clip.speaker or there.speaker
        other.imported |= {other.content(name): value for name, value in ours.items()}

    def drop(self, site):
        """A clip is dropped at one site, and a pull does not bring it back."""
        (other,) = (candidate for candidate in self.sites if candidate is not site)
        name = self.random.choice(sorted(site.clips))
        if len(self.erased) == 2 or name not in other.clips:
            return
        drop(site.store, clips=[site.ids[name]], yes=True)
        del site.clips[name]
        del other.clips[name]  # so that the model expects the copy to leave it out
        self.copy(other)
        self.check(site)
        drop(other.store, clips=[other.ids[name]], yes=True)
        self.erased.add(name)
        Path(f"rec/{name}.wav").unlink(missing_ok=True)

    def check(self, site):
        found, values = {}, {}
        for id, clip in open_store(site.store).items():
            record = clip.record
            name = record.text or Path(record.path).stem
            assert site.ids.setdefault(name, id) == id
            found[name] = record.label, PEOPLE[record.speaker], record.channel, record.face
            for feature in FEATURES:
                version, key = clip.locate(feature)
                assert (clip[feature].values == rows_for(version.key, key).values).all()
            if clip.get("x"):
                values[name] = clip["x"].values.item()
        assert found == {
            name: (clip.label, PEOPLE[clip.speaker], clip.channel, clip.face)
            for name, clip in site.clips.items()
        }
        assert values == site.values()

    def gc(self, site):
        collect_garbage(site.store, yes=True, keep_days=0)
        site.forget_unused_values()


@pytest.mark.parametrize("seed", range(6))
def test_the_stores_follow_the_rules(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = World(seed)
    weights = {"manifest": 6, "folder": 1, "import_some": 3, "copy": 4, "drop": 1, "gc": 1}
    for step in world.random.choices(list(weights), weights.values(), k=30):
        site = world.random.choice(world.sites)
        print(step, site.store)
        getattr(world, step)(site)
        for site in world.sites:
            world.check(site)
    assert [verify(site.store).faults for site in world.sites] == [[], []]
