"""A paper's table: means over seeds, paired differences, outside models and four formats."""

import csv
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from emofeat.data_manifests import InputError
from emofeat.models import compare, train
from emofeat.reports import save_figures, write_comparison
from tests.support.made_up_tasks import clips_of, two_bit_store


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three seeds on the face, then one on the voice, then one on both."""
    folder = tmp_path_factory.mktemp("runs")
    store = two_bit_store(folder / "store", clips_of(6, 40)).store.root
    plans = [("face", 0), ("face", 1), ("face", 2), ("voice", 0), ("face,voice", 0)]
    settings = {"model": "concat", "split": "speakers:2", "options": {"epochs": 3}}
    return [train(store, folder / f"{f}{n}", features=f, seed=n, **settings) for f, n in plans]


def by_speaker(run):
    return np.array([found["accuracy"] for found in run.by("speaker").values()])


def test_seeds_are_one_row_and_differences_are_paired_and_corrected(runs):
    found = compare(runs, baseline=runs[4].path)
    face, voice, both = found.rows
    accuracies = [run.metrics["accuracy"] for run in runs[:3]]
    assert (found.baseline, face["seeds"], both["difference"]) == (2, [0, 1, 2], None)
    assert face["accuracy"] == pytest.approx(np.mean(accuracies))
    assert face["deviations"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    gaps = [row["difference"]["accuracy"] for row in (face, voice)]
    assert gaps[0]["value"] == pytest.approx(face["accuracy"] - both["accuracy"])
    paired = stats.ttest_rel(by_speaker(runs[3]), by_speaker(runs[4]))
    assert gaps[1]["interval"][0] <= paired.confidence_interval().low + 1e-9
    alone = [
        compare([runs[4], *own]).rows[1]["difference"]["accuracy"]["p"]
        for own in (runs[:3], runs[3:4])
    ]
    assert sorted(gap["p"] for gap in gaps) == pytest.approx(
        [2 * min(alone), max(2 * min(alone), *alone)]
    )


@pytest.mark.parametrize("columns", [["predicted"], ["p_angry", "p_happy", "p_neutral", "p_sad"]])
def test_a_table_of_predictions_joins(runs, columns, tmp_path):
    rows = list(csv.DictReader((runs[3].path / "predictions.csv").open()))[::-1]
    lines = [";".join(["ID", *columns]), *(";".join(r[n] for n in ["id", *columns]) for r in rows)]
    (table := tmp_path / "theirs.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    _, theirs, ours = compare([runs[0], table, runs[3]]).rows
    assert (theirs["model"], theirs["difference"]) == ("theirs", ours["difference"])
    for broken, message in ((lines[:-1], "lacks 1 of"), (lines + lines[-1:], "several rows")):
        table.write_text("\n".join(broken))
        with pytest.raises(InputError, match=message):
            compare([runs[0], table])


def test_each_format_keeps_text_as_text(runs, tmp_path):
    name = r"=a_b|<i>50%&\x"
    table = shutil.copy(runs[3].path / "predictions.csv", tmp_path / f"{name}.csv")
    found = compare([*runs, table])
    texts = {
        suffix: write_comparison(found, tmp_path / f"table.{suffix}").read_text()
        for suffix in ("tex", "md", "csv", "html")
    }
    assert texts["tex"].startswith(r"\begin{table}") and r"$\pm$" in texts["tex"]
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}50\%\&\textbackslash{}x &" in texts["tex"]
    assert texts["md"].startswith("| Model | Features | Seeds | Accuracy |")
    assert r"| =a\_b\|\<i\>50%\&\\x |" in texts["md"] and "<i>50" not in texts["html"]
    first, *_, last = csv.DictReader(texts["csv"].splitlines())
    assert (float(first["accuracy"]), last["Model"]) == (found.rows[0]["accuracy"], f"'{name}")
    for out, message in ((table, "were read from"), (tmp_path / "table.pdf", "Name it so")):
        with pytest.raises(InputError, match=message):
            write_comparison(found, out, overwrite=True)
    with pytest.raises(InputError, match="--overwrite"):
        write_comparison(found, tmp_path / "table.tex")


def test_figures_are_svg_files(runs, tmp_path):
    paths = {path.stem: path for path in save_figures(runs[0], tmp_path)}
    assert {"roc", "reliability", "confusion", "curves1"} <= paths.keys()
    texts = {
        name: set(ElementTree.parse(path).getroot().itertext()) for name, path in paths.items()
    }
    assert "happy" in texts["roc"] and str(runs[0].metrics["confusion"][0][0]) in texts["confusion"]
