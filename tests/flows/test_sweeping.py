from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

from emofeat.data_manifests import InputError, write_manifest
from emofeat.flows import sweeping
from emofeat.flows.sweeping import sweep
from emofeat.models import Experiment, open_run, train
from emofeat.models.source_code import source_digest
from tests.models.test_training import OWN
from tests.support.made_up_tasks import clips_of, two_bit_store


@pytest.fixture
def store(tmp_path):
    return two_bit_store(tmp_path / "store").store.root


def test_a_sweep_trains_what_is_missing_and_survives_a_bad_model(store, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(OWN.replace("broken=False", "broken=True"))
    plan = {"features": [["face"], ["face", "voice"]], "seeds": [0, 1], "split": "official"}
    out = tmp_path / "runs"
    train(store, out / "concat_face_seed0", model="concat", features=["face"], split="official")
    report = sweep(store, out, models=["concat", f"{tmp_path}/mine.py:Net"], **plan)
    assert (report.trained, report.skipped, len(report.failed)) == (3, 1, 4)
    assert "should return a tensor" in report.failed[0]["reason"]
    alone = train(store, tmp_path / "alone", model="concat", split="official", seed=1)
    assert open_run(out / "concat_face+voice_seed1").metrics == alone.metrics
    monkeypatch.delattr(sweeping, "_train_all")  # with nothing to do, no worker is started
    again = sweep(store, out, models=["concat"], **plan)
    assert (again.runs, again.trained, again.skipped) == (report.runs, 0, 4)


def test_a_crash_costs_one_run(store, tmp_path):
    crash = "\nimport os\nNet.forward = lambda *_, **__: os._exit(3)\n"
    (tmp_path / "mine.py").write_text(OWN + crash)
    models = [f"{tmp_path}/mine.py:Net", "majority"]
    report = sweep(store, tmp_path / "runs", models=models, split="official")
    assert [run.name for run in report.runs] == ["majority_seed0"]
    assert [failure["reason"] for failure in report.failed] == [
        "it crashed its worker (exit code 3)"
    ]


def test_a_run_is_not_finished_once_anything_that_it_depends_on_changes(store, tmp_path):
    run, clips = train(store, tmp_path / "run", model="majority"), clips_of()
    write_manifest(clips[::-1], tmp_path / "same.csv")
    write_manifest([replace(clips[0], label="sad"), *clips[1:]], tmp_path / "other.csv")
    assert Experiment(store, model="majority", manifest=tmp_path / "same.csv").finished(run.path)
    for change in (
        {"manifest": tmp_path / "other.csv"},
        {"seed": 1},
        {"split": "loso"},
        {"options": {"window": 3}},
        {"features": ["face"]},
    ):
        assert not Experiment(store, model="majority", **change).finished(run.path)


def test_a_run_is_redone_once_its_models_code_or_what_that_imports_changes(
    store, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_sizes.py").write_text("WIDTH = 3\n")
    (tmp_path / "mine.py").write_text("from my_sizes import WIDTH\n" + OWN)
    own = {"model": f"{tmp_path}/mine.py:Net", "options": {"epochs": 1}}
    for name in ("mine.py", "my_sizes.py"):
        run = train(store, tmp_path / "run", **own)
        assert Experiment(store, **own).finished(run.path)
        with (tmp_path / name).open("a") as file:
            file.write("CHANGED = True\n")
        assert not Experiment(store, **own).finished(run.path)


def test_a_library_is_not_part_of_a_model_wherever_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "site/far_library-1.dist-info").mkdir(parents=True)
    (tmp_path / "far_model.py").write_text("import far_library\n")
    (library := tmp_path / "site/far_library.py").touch()
    for folder in (tmp_path, library.parent):
        monkeypatch.syspath_prepend(folder)
    before = source_digest(["far_model"])
    library.write_text("NEWER = True\n")
    assert source_digest(["far_model"]) == before != source_digest([])


@pytest.mark.parametrize(
    ("module", "matters"), [("zoo.baselines", True), ("fitting.loop", True), ("zoo.hmatn", False)]
)
def test_a_run_is_redone_once_a_built_in_models_code_changes(
    store, tmp_path, monkeypatch, module, matters
):
    run = train(store, tmp_path / "run", model="linear")
    changed = import_module(f"emofeat.models.{module}")
    (copy := tmp_path / "changed.py").write_text(Path(changed.__file__).read_text() + "FIXED = 1\n")
    monkeypatch.setattr(changed, "__file__", str(copy))
    assert (Experiment(store, model="linear").finished(run.path) is None) == matters


def test_each_model_takes_the_options_that_it_has():
    found = sweeping._options_by_model(["knn", "concat"], {"epochs": 2, "neighbours": 3, "x": 1})
    assert found == {"knn": {"neighbours": 3, "x": 1}, "concat": {"epochs": 2, "x": 1}}


def test_a_mistake_stops_the_sweep_before_any_run(store, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'svm'"):
        sweep(store, tmp_path / "runs", models=["linear", "svn"])
    assert not (tmp_path / "runs").exists()


def test_other_settings_get_other_folders_and_a_seed_counts_only_where_it_is_used(store, tmp_path):
    plan = {"models": ["linear", "majority"], "seeds": [0, 1], "split": "official"}
    first = sweep(store, tmp_path / "runs", vary={"c": [0.1, 1]}, **plan)
    names = ["linear_c=0.1_seed0", "linear_c=1_seed0", "majority_seed0"]
    assert [run.name for run in first.runs] == names
    plan |= {"models": ["linear"], "options": {"c": 1}}
    assert sweep(store, tmp_path / "runs", **plan).skipped == 1
    (other,) = sweep(store, tmp_path / "runs", **plan | {"split": "loso"}).runs
    assert other not in first.runs and open_run(first.runs[1]).config["split"] == "official"
    assert sweep(store, tmp_path / "runs", **plan | {"split": "loso"}).runs == [other]
