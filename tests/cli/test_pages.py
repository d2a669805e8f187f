import json
import os

import pytest

from tests.support.made_up_tasks import clips_of, two_bit_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return two_bit_store(tmp_path_factory.mktemp("store"), clips_of(3, 8)).store.root


@pytest.fixture
def emofeat(command):
    """Runs a command with --json, and gives its exit code and value."""

    def run(*words):
        code, out, _ = command(*words, "--json")
        return code, json.loads(out)

    return run


def test_inspect_writes_and_replaces_its_page(emofeat, store, tmp_path):
    page = tmp_path / "new" / "page.html"
    code, value = emofeat("inspect", "--store", store, "-o", page, "--features", "voice")
    assert (code, value["clips"], value["coverage"]["face"]["row"]) == (0, 24, "12 float16")
    assert page.read_text().count('class="cloud') == 1
    code, value = emofeat("inspect", "--store", store, "s0_001", "-o", page)
    assert (code, value["clips"]) == (0, 1) and "<h1>Clip s0_001</h1>" in page.read_text()
    assert list(page.parent.iterdir()) == [page]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["s0_01"], "Did you mean 's0_0"),
        (["--features", "fase"], "Did you mean 'face'?"),
        (["s0_001", "--features", "face"], "Leave it out"),
        (range(101), "up to 100 clips"),
    ],
)
def test_mistakes_are_named(words, message, emofeat, store, tmp_path):
    code, value = emofeat("inspect", "--store", store, "-o", "page.html", *words)
    assert code == 2 and message in value["error"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("out", ["mine.html", "link.html", "mine.html/page.html", ".", "pipe"])
def test_nothing_but_a_page_is_overwritten(out, emofeat, store, tmp_path):
    mine = tmp_path / "mine.html"
    mine.write_text("<html>my own work</html>")
    (tmp_path / "link.html").symlink_to(mine)
    os.mkfifo(tmp_path / "pipe")
    code, value = emofeat("inspect", "--store", store, "-o", out)
    assert code == 2 and value["error"].startswith(out)
    assert mine.read_text() == "<html>my own work</html>" and (tmp_path / "pipe").is_fifo()


def test_training_comparing_and_predicting_write_pages(emofeat, store, tmp_path):
    assert emofeat("train", "--store", store, "--out", "run", "--model", "linear")[0] == 0
    assert emofeat("compare", "run", "run", "-o", "compared.html")[0] == 0
    assert emofeat("predict", "run", "s0_001", "--store", store, "--report", "said.html")[0] == 0
    titles = {
        "run/report.html": "Run run",
        "compared.html": "2 runs compared",
        "said.html": "Predictions for s0_001",
    }
    for page, title in titles.items():
        assert f"<h1>{title}</h1>" in (tmp_path / page).read_text()


def test_a_bad_place_for_a_report_is_refused_before_any_work(emofeat, tmp_path):
    (tmp_path / "talk.mp4").write_bytes(b"a recording")
    code, value = emofeat("predict", "no-such-run", "--report", "talk.mp4")
    assert code == 2 and "talk.mp4 exists and is not a page" in value["error"]
