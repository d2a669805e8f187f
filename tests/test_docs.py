"""The manual's examples, run in the folder that the demo makes. Blocks marked `notest` are not."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command

from emofeat.cli.app import app
from tests.support.processes import BIN, emofeat

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def demo(running_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    printed = emofeat("demo", folder)
    shutil.copy(folder / "clips/voice1_happy_1.mp4", folder / "interview.mp4")
    (folder / "openface").mkdir()
    for voice, actor in enumerate(("01", "02", "03", "10"), 1):
        (folder / f"RAVDESS/Actor_{actor}").mkdir(parents=True)
        for label, code in (("happy", "03"), ("sad", "04")):
            name = f"01-01-{code}-01-01-01-{actor}"
            clip = folder / f"clips/voice{voice}_{label}_1.mp4"
            shutil.copy(clip, folder / f"RAVDESS/Actor_{actor}/{name}.mp4")
            table = "frame, timestamp, confidence, success, AU12_r\n1, 0.0, 0.98, 1, 0.5\n"
            (folder / f"openface/{name}.csv").write_text(table)
    return folder, printed


def test_the_demo_extracts_and_learns(demo):
    _, printed = demo
    assert printed["synthetic"] is True
    assert (printed["extract"]["computed"], printed["extract"]["failed"]) == (24, [])
    assert not any(feature["empty"] for feature in printed["extract"]["features"].values())
    assert printed["metrics"]["accuracy"] > 0.6  # of three classes
    assert all(Path(path).exists() for path in printed["paths"].values())


def test_the_demo_leaves_other_files_alone(tmp_path):
    (tmp_path / "clips.csv").write_text("mine")
    assert "other files" in emofeat("demo", tmp_path, code=2)["error"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_examples_run(demo, tmp_path, page, command, monkeypatch):
    """The README's run in a shell. The others run in this process, which saves their imports."""
    monkeypatch.chdir(shutil.copytree(demo[0], tmp_path / "demo"))
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    for language, code in blocks(page):
        if language == "python":
            exec(code, {"__name__": "example"})
        elif page.name == "README.md":
            subprocess.run(["bash", "-e", "-c", code], check=True)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                program, *words = shlex.split(line, comments=True)
                exit_code, _, errors = command(*words)
                assert (program, exit_code) == ("emofeat", 0), errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings}


def test_every_command_has_an_example_and_json():
    groups = [get_command(app)]
    while groups:
        for name, command in groups.pop().commands.items():
            if hasattr(command, "commands"):
                groups.append(command)
            else:
                assert re.search(rf"emofeat (store )?{name}", f"{command.help} {command.epilog}"), (
                    name
                )
                assert any("--json" in parameter.opts for parameter in command.params), name
