from pathlib import Path

from emofeat.pipeline import Row, Scanner, open_store

RECIPE = f"features:\n  words: {{kind: '{__name__}:Words', scales: {{a: 2}}}}"


class Words(Scanner):
    """A row for each line, as wide as its words are many."""

    kind = "words"
    reads = ("video",)

    scales: dict[str, float]

    def scan(self, clip):
        for place, line in enumerate(Path(clip.path).read_text().splitlines()):
            yield Row([1.0] * len(line.split()), place, place + 1)


def test_rows_of_a_changing_shape_fail_their_clip_alone(command, tmp_path):
    (tmp_path / "r.yaml").write_text(RECIPE)
    for name, text in {"a": "x x\nx x", "b": "x x\nx", "c": "y y"}.items():
        (tmp_path / f"{name}.mp4").write_text(text)
    line = ("extract", ".", "--store", "store", "--recipe", "r.yaml", "--workers", 1)
    assert command(*line, "--dry-run")[0] == 0
    assert command(*line)[0] == 1
    store = open_store("store")
    assert (list(store), list(store.failed)) == (["a", "c"], ["b"])
