import json

import pytest

from emofeat.pipeline import open_store
from tests.support.cared_for import SPECS, Looks, damage, people, run


@pytest.fixture
def emofeat(command, tmp_path):
    """Runs a `store` command on a small store."""
    run(tmp_path / "store", people(tmp_path, ["[red]ann", "bob"]))
    return lambda line, store="store": command("store", *line.split(), "--store", store)


def test_ls(emofeat, tmp_path):
    run(tmp_path / "store", people(tmp_path, ["bob", "carl"]), {"words": SPECS["words"]})
    code, out, err = emofeat("ls --json")
    listing = json.loads(out)
    [dataset] = listing["datasets"]
    looks = dataset["features"]["looks"]
    assert (code, dataset["speakers"], looks["stored"], looks["missing"]) == (0, 2, 3, 3)
    assert listing["bytes"] == sum(path.stat().st_size for path in tmp_path.rglob("*.h5"))
    assert "device cpu" in err and "talks/looks" in err


def test_verify_exits_with_1_and_names_the_next_step(emofeat):
    assert emofeat("verify")[0] == 0
    damage(open_store("store"), "[red]ann_1", "looks")
    code, out, _ = emofeat("verify")
    assert code == 1 and "lost looks of [red]ann_1. Run `emofeat extract`" in out


def test_gc_deletes_only_with_yes(emofeat, tmp_path):
    run(tmp_path / "store", people(tmp_path, ["bob"]), {"looks": Looks(setting=1)})
    assert "Nothing was changed" in emofeat("gc --keep-days 0")[1]
    assert json.loads(emofeat("gc --keep-days 0 --yes --json")[1])["files"]["version"]
    assert "Nothing to clean" in emofeat("gc")[1]


def test_log_and_restore(emofeat, tmp_path):
    run(tmp_path / "store", people(tmp_path, ["bob"]))
    assert "3 removed" in emofeat("log")[1] and len(open_store("store")) == 3
    assert "restore 1" in emofeat("restore 1")[1] and len(open_store("store")) == 6
    assert [e["changes"] for e in json.loads(emofeat("log --json")[1])][-1] == {"added": 3}
    assert "no version 9" in emofeat("restore 9")[2]


def test_drop_needs_yes_and_says_what_it_cannot_reach(emofeat):
    code, out, _ = emofeat("drop --speaker [red]ann --clip bob_0")
    assert (code, len(open_store("store"))) == (0, 6) and "[red]ann_2" in out and "--yes" in out
    out = emofeat("drop --speaker [red]ann --clip bob_0 --yes")[1]
    assert list(open_store("store")) == ["bob_1", "bob_2"]
    assert all(word in out for word in ("manifests", "Run folders", "Exports"))


def test_export(emofeat):
    code, out, _ = emofeat("export -o a.h5 --features looks --json")
    assert (code, json.loads(out)["rows"]) == (0, {"looks": 18})
    assert "--overwrite" in emofeat("export -o a.h5")[2]


@pytest.mark.parametrize("line", ["ls", "verify", "gc --yes", "drop --clip a", "export -o a.h5"])
def test_no_store_is_an_error_and_none_is_made(emofeat, tmp_path, line):
    code, out, _ = emofeat(f"{line} --json", "absent")
    assert code == 2 and "no store" in json.loads(out)["error"]
    assert not (tmp_path / "absent").exists()
