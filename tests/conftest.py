import gc
import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock

# Importing emofeat switches telemetry off, before any test imports a library.
from emofeat.cli import main
from emofeat.pipeline.running import devices, units

# Tests run on every core at once.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

collect_ignore = [] if devices.gpus("auto") else ["gpu"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that all workers finish together."""
    longest = ["test_catalogue", "test_docs", "test_extracting", "test_networks", "test_operations"]
    items.sort(key=lambda item: item.path.stem not in longest)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing the tests' libraries makes millions of objects, and no garbage to look for."""
    gc.disable()
    collected = yield
    gc.freeze()
    gc.enable()
    return collected


def pytest_unconfigure():
    gc.unfreeze()  # or triton reports its objects as leaks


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


@pytest.fixture(scope="session")
def kept(request):
    """A folder for seeded weights and exports, shared by workers and by later sessions.

    It is emptied when the code or the libraries that define networks change.
    """
    sources = ["constraints.txt", "tests/support/checkpoints.py", "features/faces/mtcnn.py"]
    sources += [f"features/{name}/*.py" for name in ("networks", "speech", "text")]
    files = sorted(path for source in sources for path in request.config.rootpath.glob(source))
    parent = request.config.cache.mkdir("emofeat")
    folder = parent / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:16]
    for other in set(parent.iterdir()) - {folder}:
        shutil.rmtree(other, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory, kept):
    """Tests neither read nor write the user's exports, weights or Prefect server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("EMOFEAT_WEIGHTS_DIR", raising=False)
        patch.delenv("PREFECT_API_URL", raising=False)
        patch.delenv("EMOFEAT_SERVER_DIR", raising=False)
        patch.setenv("EMOFEAT_CACHE_DIR", str(kept / "cache"))
        for name in ("XDG_STATE_HOME", "PREFECT_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut would tell, and no test makes one. Subprocesses still wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session")
def running_server(own_folders):
    """Flows, also those of subprocesses, join this Prefect server and do not each start one."""
    from emofeat.flows import open_ui

    return open_ui(port=0)


@pytest.fixture(scope="module", autouse=True)
def unload_networks():
    yield
    if units._operators:
        units._operators.clear()
        gc.collect()


@pytest.fixture(scope="session")
def seeded_folder(kept):
    from tests.support.checkpoints import write_all

    with FileLock(kept / "weights.lock"):
        if not (kept / "weights/complete").exists():
            write_all(kept / "weights")
            (kept / "weights/complete").touch()
        for file in Path(os.environ.get("EMOFEAT_TEST_DATA", kept)).resolve().glob("faces/*"):
            if not (kept / "weights" / file.name).exists():
                shutil.copyfile(file, kept / "weights" / file.name)
    return kept / "weights"


@pytest.fixture
def seeded(seeded_folder, monkeypatch):
    """The networks that the demo does not download get seeded weights."""
    monkeypatch.setenv("EMOFEAT_WEIGHTS_DIR", str(seeded_folder))
    return seeded_folder


@pytest.fixture
def published(data, monkeypatch):
    """The real weights of the networks that are not on the Hugging Face Hub."""
    monkeypatch.setenv("EMOFEAT_WEIGHTS_DIR", str(data / "faces"))


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """One second of a face that sways, and a voice."""
    from tests.support import recordings

    path = tmp_path_factory.mktemp("media") / "clip.mp4"
    return recordings.write(path, recordings.talking(), recordings.voice())


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["emofeat", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
