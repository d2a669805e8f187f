import json
from dataclasses import replace
from importlib.metadata import version

import pytest

from tests.support.made_up_tasks import clips_of, two_bit_store


@pytest.fixture
def emofeat(command, tmp_path):
    """Runs a command beside a store."""
    clips = [replace(c, label="[red]") if c.label == "sad" else c for c in clips_of()]
    two_bit_store(tmp_path / "store", clips)
    return lambda line: command(*line.split())


def test_train_compare_and_predict(emofeat, tmp_path):
    code, out, err = emofeat("train --store store --out both --by sex --json")
    found = json.loads(out)
    assert code == 0 and min(found["accuracy"], found["uar"], found["weighted_f1"]) > 0.95
    assert "majority" in err and "No test speaker is seen in training" in err and "sex" in err
    assert "fold5: 4/6" in err  # progress, though this is no terminal
    emofeat("train --store store --out one --features face --model knn --set neighbours=3")
    code, out, err = emofeat("compare one both -o compared.html --json")
    assert json.loads(out)["rows"][1]["difference"]["accuracy"]["value"] > 0.3
    assert "Paired with one" in err
    code, out, err = emofeat("predict both s0_003 --store store --report said.html --json")
    assert (code, json.loads(out)["clips"][0]["label"]) == (0, "[red]")
    assert "[red]" in err
    for page, text in (
        ("both/report.html", "[red]"),
        ("compared.html", "knn"),
        ("said.html", "s0_003"),
    ):
        assert text in (tmp_path / page).read_text()


def test_version(command):
    assert command("--version")[:2] == (0, f"emofeat {version('emofeat')}\n")


def test_valence_and_arousal(emofeat):
    code, out, _ = emofeat("train --store store --out run --target valence,arousal --json")
    assert code == 0 and min(json.loads(out)["ccc"].values()) > 0.9
    assert "ccc_arousal" in emofeat("compare run run")[1]


def test_sweep_reports_finished_runs(emofeat):
    emofeat("train --store store --out runs/knn_face_seed2 --model knn --features face --seed 2")
    code, out, _ = emofeat("sweep --store store --out runs --models knn --features face --seeds 2")
    assert code == 0 and "0 trained, 1 already finished" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --store store --out run --set epochs", "KEY=VALUE"),
        ("train --store store --out store", "is not a run"),
        ("train --store nowhere --out run", "no store"),
        ("sweep --store store --out runs --seeds a", "whole numbers"),
        ("compare store", "is not a run"),
        ("predict store clip.mp4", "is not a run"),
    ],
)
def test_mistakes_exit_2_with_one_json_value(line, message, emofeat):
    code, out, _ = emofeat(f"{line} --json")
    assert code == 2 and message in json.loads(out)["error"]
