from emofeat.flows.sweeping import sweep
from emofeat.models import train


def test_every_run_of_a_sweep_has_its_page(hostile, tmp_path):
    store = hostile.store.root
    train(store, tmp_path / "majority_seed0", model="majority")
    found = sweep(store, tmp_path, models=["majority", "knn"])
    assert (found.trained, found.skipped) == (1, 1)
    for run in found.runs:
        assert f"<h1>Run {run.name}</h1>" in (run / "report.html").read_text()
