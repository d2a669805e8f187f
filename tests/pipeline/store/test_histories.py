"""Random series of commands, against a simple model of what a dataset should hold."""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from emofeat.pipeline import open_store
from emofeat.pipeline.care import collect_garbage, drop, log, restore, verify
from emofeat.pipeline.digests import digest
from emofeat.pipeline.importing import import_features
from tests.support.cared_for import SPECS, extract, killed_at, rows_for, write_wav


class World:
    """Files on a disk, and the model: each recording's label and imported value, by its name."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), iter(range(1000))
        self.files, self.ids, self.model, self.versions = {}, {}, {}, {}
        self.new_file()
        self.extract()

    def new_file(self):
        """Stems repeat between the folders, which are the labels."""
        while (
            path := Path(f"rec/{self.random.choice('xyz')}/t{self.random.randrange(12)}.wav")
        ) in self.files.values():
            pass
        path.parent.mkdir(parents=True, exist_ok=True)
        self.files[name := f"recording {next(self.names)}"] = path
        write_wav(path, name)
        return name

    def present(self):
        return {name: path for name, path in self.files.items() if path.exists()}

    def extract(self, prune=False):
        if self.present():
            extract("rec", "store", prune=prune)
            kept = {name: held for name, held in self.model.items() if not prune}
            self.model = kept | {
                n: (p.parent.name, self.model.get(n, (0, None))[1])
                for n, p in self.present().items()
            }

    def prune(self):
        self.extract(prune=True)

    def add_at_once(self):
        names = [self.new_file() for _ in range(3)]
        with ThreadPoolExecutor() as pool:
            runs = [
                pool.submit(extract, self.files[name], "store", dataset="rec") for name in names
            ]
            runs.append(pool.submit(collect_garbage, "store", yes=True))
            for run in runs:
                run.result()
        self.model |= dict.fromkeys(names, (None, None))

    def relabel(self):
        for name, path in list(self.present().items())[:1]:
            self.files[name] = Path(f"rec/{self.random.choice('xyz')}/moved{next(self.names)}.wav")
            self.files[name].parent.mkdir(exist_ok=True)
            path.rename(self.files[name])
        self.extract()

    def unmount(self):
        for folder in self.random.sample(sorted(Path("rec").iterdir()), 1):
            folder.rename("unmounted")
            self.random.choice([self.extract, self.extract, self.prune])()
            Path("unmounted").rename(folder)

    def import_some(self):
        names = self.random.sample(sorted(self.model), (len(self.model) + 1) // 2)
        values = {name: self.random.randrange(100) for name in names}
        Path("t.csv").write_text(
            "id,x\n" + "".join(f"{self.ids[n]},{v}\n" for n, v in values.items())
        )
        import_features("t.csv", "x", "store")
        self.model |= {name: (self.model[name][0], value) for name, value in values.items()}

    def restore(self):
        number = self.random.choice([e.version for e in log("store") if e.version in self.versions])
        restore("store", number)
        self.model = dict(self.versions[number])

    def gc(self):
        collect_garbage("store", yes=True, keep_days=self.random.choice([0, 30]))

    def killed_gc(self):
        killed_at(
            self.random.randrange(12), lambda: collect_garbage("store", yes=True, keep_days=0)
        )

    def killed_extract(self):
        self.new_file()
        killed_at(self.random.randrange(14), lambda: extract("rec", "store"))
        self.extract()

    def drop(self):
        name = self.random.choice(sorted(self.model))
        if all(set(model) - {name} for model in (self.model, *self.versions.values())):
            drop("store", clips=[self.ids.pop(name)], yes=True)
            self.files.pop(name).unlink()
            for model in (self.model, *self.versions.values()):
                model.pop(name, None)

    def check(self):
        digests = {digest(path): name for name, path in self.files.items()}
        found = {}
        for id, clip in open_store("store").items():
            name = digests[clip.digests.video]
            assert self.ids.setdefault(name, id) == id
            for feature in SPECS:
                version, key = clip.locate(feature)
                assert (clip[feature].values == rows_for(version.key, key).values).all()
            imported = clip.get("x")
            found[name] = clip.record.label, imported.values.item() if imported else None
        assert len(set(self.ids.values())) == len(self.ids)
        assert {n: held[0] for n, held in found.items()} == {
            n: held[0] for n, held in self.model.items()
        }
        # A clip that was pruned and came back may have its imported value again.
        assert all(value in (None, found[name][1]) for name, (_, value) in self.model.items())
        self.versions[log("store")[-1].version] = dict(self.model)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_lost_that_was_not_pruned_or_dropped(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = World(seed)
    world.check()
    steps = (
        "extract add_at_once relabel unmount import_some restore gc killed_gc killed_extract drop"
    )
    for step in world.random.choices(steps.split(), k=25):
        print(step)
        getattr(world, step)()
        world.check()
    assert verify("store").faults == []
