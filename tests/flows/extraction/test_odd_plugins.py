from emofeat.features.catalogue import BUILT_IN, Entry
from emofeat.pipeline import open_store

RECIPE = "features:\n  words: {scales: {a: 2}}"


def test_rows_of_a_changing_shape_fail_their_clip_alone(command, tmp_path, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.setitem(BUILT_IN, "words", Entry("tests.support.made_up_features:Words"))
    (tmp_path / "r.yaml").write_text(RECIPE)
    for name, text in {"a": "x x\nx x", "b": "x x\nx", "c": "y y"}.items():
        (tmp_path / f"{name}.mp4").write_text(text)
    line = ("extract", ".", "--store", "store", "--recipe", "r.yaml", "--workers", 1)
    assert command(*line, "--dry-run")[0] == 0
    assert command(*line)[0] == 1
    store = open_store("store")
    assert (list(store), list(store.failed)) == (["a", "c"], ["b"])
