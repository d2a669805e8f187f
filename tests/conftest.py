import os
from pathlib import Path

import pytest

import emofeat.pipeline  # noqa: F401 - switches telemetry off before any test imports a library


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings."""
    if not (folder := os.environ.get("EMOFEAT_TEST_DATA")):
        pytest.skip("EMOFEAT_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Tests neither read nor write the user's caches, weights or Prefect server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("EMOFEAT_WEIGHTS_DIR", raising=False)
        patch.delenv("PREFECT_API_URL", raising=False)
        for name in ("EMOFEAT_CACHE_DIR", "XDG_STATE_HOME", "PREFECT_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield


@pytest.fixture(scope="session")
def seeded_folder(tmp_path_factory):
    from tests.support.checkpoints import write_all

    folder = tmp_path_factory.mktemp("weights")
    write_all(folder)
    return folder


@pytest.fixture
def seeded(seeded_folder, monkeypatch):
    """The networks that are not on the Hugging Face Hub get seeded weights."""
    monkeypatch.setenv("EMOFEAT_WEIGHTS_DIR", str(seeded_folder))
    return seeded_folder


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """One second of a face that sways, and a voice."""
    from tests.support import recordings

    path = tmp_path_factory.mktemp("media") / "clip.mp4"
    return recordings.write(path, recordings.talking(), recordings.voice())
