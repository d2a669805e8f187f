"""`extract` as users run it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from emofeat.data_manifests import Clip, InputError
from emofeat.flows import extract, extract_here, forecast
from emofeat.pipeline import open_store
from tests.support.extraction import assert_same, run
from tests.support.kills import survive
from tests.support.processes import emofeat, family, gone, sounds, started, until
from tests.support.recordings import voice, write

# The command, in which every unit but the first two waits until the run is stopped.
STALLING = """
import time
from emofeat.cli import main
from emofeat.pipeline.running.pool import Pool

run, submit = Pool._compute, Pool.submit

def stalling(pool, number, *others):
    while number > 1 and not pool.closed:
        time.sleep(0.05)
    return run(pool, number, *others)

def telling(pool, number, unit):
    if number == 2 and number in pool.started:
        print("in the flow", flush=True)
    return submit(pool, number, unit)

Pool._compute, Pool.submit = stalling, telling
main()
"""
LONG = ["--features", "prosody", "--workers", "2", "--ui"]


def test_a_plain_run_imports_neither_prefect_nor_dask(tmp_path):
    code = (
        "import sys; from emofeat.flows import extract;"
        "r = extract(*sys.argv[1:], features=['mfcc']);"
        "print(r.computed, {'prefect', 'dask', 'distributed'} & set(sys.modules))"
    )
    line = [sys.executable, "-P", "-c", code, sounds(tmp_path / "corpus", 2), tmp_path / "s"]
    assert subprocess.check_output(line, text=True) == "2 set()\n"


def test_the_main_job_and_its_reruns(running_server, command, tmp_path, clip):
    folder = sounds(tmp_path / "corpus", 3)
    shutil.copy(clip, folder)
    (folder / "bad.mp4").write_text("not media")
    how = ["--store", tmp_path / "store", "--features", "faces,mfcc", "--workers", "2", "--ui"]
    exit_code, out, _ = command("extract", folder, *how, "--json")
    report = json.loads(out)
    assert exit_code == 1
    assert (report["clips"], report["computed"], report["cached"]) == (5, 4, 0)
    assert [failed["id"] for failed in report["failed"]] == ["bad"]
    assert report["features"]["faces"]["empty"] == {"no video": 3}
    assert report["stages"]["faces"] > 0

    run([clip], tmp_path / "alone", ["faces", "mfcc"])
    for name, rows in open_store(tmp_path / "alone")["clip.mp4"].items():
        assert_same(open_store(tmp_path / "store")["clip"][name], rows)

    (folder / "bad.mp4").unlink()
    (tmp_path / "elsewhere").mkdir()
    moved = folder.rename(tmp_path / "elsewhere/corpus")
    code = (
        "import sys; from emofeat.flows import extract;"
        f"r = extract({str(moved)!r}, {str(tmp_path / 'store')!r}, features=['faces', 'mfcc']);"
        "print(r.computed, r.cached, 'prefect' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "0 4 False\n"


def test_twice_from_python_with_progress(running_server, tmp_path):
    for count, seen in ((2, []), (1, [])):
        folder = sounds(tmp_path / "corpus", count, first=count * 10)
        report = extract(
            folder,
            tmp_path / "s",
            features=["mfcc"],
            ui=True,
            progress=lambda *p, s=seen: s.append(p),
        )
        assert report.computed == count
        assert (seen[0], seen[-1]) == ((0, count), (count, count))


def test_with_no_features_named_a_dataset_keeps_its_own(tmp_path):
    folder = sounds(tmp_path / "corpus", 1)
    extract_here(folder, tmp_path / "s", recipe={"features": {"mfcc": {"coefficients": 13}}})
    report = extract_here(sounds(folder, 1, first=1), tmp_path / "s")
    assert (list(report.features), report.computed, report.cached) == (["mfcc"], 1, 1)
    assert open_store(tmp_path / "s")["s1"]["mfcc"].values.shape[1] == 13


def test_nothing_could_be_done(tmp_path):
    folder = sounds(tmp_path / "corpus", 1)
    assert (
        "Did you mean 'mfcc'"
        in emofeat("extract", folder, "--store", tmp_path / "s", "--features", "mfc", code=2)[
            "error"
        ]
    )
    assert "not an emofeat store" in emofeat("extract", folder, "--store", folder, code=2)["error"]
    with pytest.raises(InputError, match="no device 'gpu'"):
        extract(folder, tmp_path / "s", features=["mfcc"], device="gpu")
    assert not (tmp_path / "s").exists()


def test_an_error_in_a_worker_ends_the_flow_with_its_message(
    running_server, command, tmp_path, clip
):
    (tmp_path / "i3d.pt").write_text("not weights")
    (tmp_path / "r.yaml").write_text("features: {i3d: {weights: i3d.pt}}")
    code, out, _ = command("extract", clip, "--store", "s", "--recipe", "r.yaml", "--ui", "--json")
    assert code == 2 and "not a plain state dict" in json.loads(out)["error"]


def test_new_bytes_under_an_old_size_and_time_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("emofeat.pipeline.digests.SETTLED_SECONDS", 0)
    path = write(tmp_path / "a.wav", sound=voice(0.3, 100))
    run([path], tmp_path / "store", ["prosody"])
    before = path.stat()
    time.sleep(0.02)
    write(path, sound=voice(0.3, 200))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run([path], tmp_path / "store", ["prosody"]).computed == 1
    assert open_store(tmp_path / "store")["a.wav"]["prosody"].values[15, 0] == pytest.approx(
        200, 0.01
    )


def test_a_dry_run_says_why_and_stores_nothing(tmp_path):
    folder, store = sounds(tmp_path / "corpus", 3), tmp_path / "store"
    assert forecast(folder, store, features=["mfcc"]).features["mfcc"].why == {"new clip": 3}
    assert not store.exists()
    extract_here(folder, store, features=["mfcc", "logmel", "audio_stats"])
    sounds(folder, 1, first=3)
    write(folder / "s0.wav", sound=voice(0.3, 300))
    files = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    changed = {"mfcc": {"hop": 80}, "logmel": None, "audio_stats": {"prosody": {"max_pitch": 500}}}
    found = forecast(folder, store, recipe={"features": {**changed, "prosody": None}})
    assert {name: feature.why for name, feature in found.features.items()} == {
        "mfcc": {"changed mfcc.hop from 160 to 80": 3, "new clip": 1},
        "logmel": {"changed media": 1, "new clip": 1},
        "audio_stats": {"changed prosody.max_pitch from 1600.0 to 500.0": 3, "new clip": 1},
        "prosody": {"new feature": 3, "new clip": 1},
    }
    assert found.features["logmel"].cached == 2
    assert 1 < found.features["mfcc"].bytes / (4 * 61 * 25 * 4) < 2
    assert files == {path: path.stat().st_mtime_ns for path in store.rglob("*")}


def test_labels_for_each_frame_are_stored_with_their_times(tmp_path, clip):
    rows = [f"{n / 100},0.5" if n != 11 else "-5,-5" for n in range(24)]
    (tmp_path / "a.txt").write_text("\n".join(["valence,arousal", *rows]))
    record = Clip("a", str(clip), start=0.4, frame_labels=str(tmp_path / "a.txt"))
    run([record], tmp_path / "store", ["mfcc"])
    labels = open_store(tmp_path / "store")["a"]["frame_labels"]
    assert labels.valid.tolist() == [True, False] + [True] * 12
    assert labels.start[labels.valid] == pytest.approx(4 * labels.values[labels.valid, 0])


@pytest.fixture(scope="module")
def long_corpus(tmp_path_factory):
    folder = sounds(tmp_path_factory.mktemp("long") / "corpus", 12, seconds=10)
    extract_here(folder, folder.with_name("expected"), features=["prosody"])
    return folder, open_store(folder.with_name("expected"))


def assert_complete(store, expected):
    found = open_store(store)
    assert found.keys() == expected.keys()
    for id, clip in expected.items():
        assert_same(found[id]["prosody"], clip["prosody"])


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("in_the_flow", [False, True], ids=["starting", "in the flow"])
def test_a_signal_leaves_no_process_and_the_next_run_resumes(
    running_server, tmp_path, long_corpus, sent, in_the_flow
):
    folder, expected = long_corpus
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(
        "python", "-c", STALLING, "extract", folder, "--store", tmp_path, *LONG, **how
    ) as process:
        until(lambda: list(tmp_path.rglob("*.h5")))
        if in_the_flow:
            assert process.stdout.readline() == "in the flow\n"
        children = family(process)
        process.send_signal(sent)
        assert process.wait(15) != 0
        until(lambda: gone(children), 10)
        assert "Traceback" not in process.stderr.read()
    assert extract_here(folder, tmp_path, features=["prosody"]).cached > 0
    assert_complete(tmp_path, expected)


def test_two_runs_on_one_store_are_both_right(tmp_path, long_corpus):
    folder, expected = long_corpus
    command = ["emofeat", "extract", folder, "--store", tmp_path, "--workers", "1", "--features"]
    with started(*command, "prosody,mfcc") as one, started(*command, "prosody,logmel") as other:
        assert (one.wait(), other.wait()) == (0, 0)
    assert_complete(tmp_path, expected)
    assert all(set(clip) == {"prosody", "mfcc", "logmel"} for clip in open_store(tmp_path).values())


WATCH = """
import os, sys
def note(event, arguments):
    sends = event in ("socket.bind", "socket.connect", "socket.sendto")
    if sends and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    with open(os.environ["SOCKET_LOG"], "a") as log:
        print(event, host, file=log)
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError("stopped by the test")
sys.addaudithook(note)
"""


def test_a_flow_stays_on_loopback(tmp_path, clip, monkeypatch):
    import psutil

    run([clip], tmp_path / "warm", "default")  # fetches the weights
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("EMOFEAT_SERVER_DIR", str(tmp_path / "server"))
    monkeypatch.setenv("SOCKET_LOG", str(tmp_path / "sockets"))
    for switch in (
        "CI",
        "DO_NOT_TRACK",
        "HF_HUB_DISABLE_TELEMETRY",
        "PREFECT_SERVER_ANALYTICS_ENABLED",
    ):
        monkeypatch.delenv(switch, raising=False)
    seen = set()  # by the kernel, which also sees sockets that Python does not make
    with started("emofeat", "extract", clip, "--store", tmp_path / "store", "--ui") as process:
        while process.poll() is None:
            ours = {process.pid, *(child.pid for child in family(process))}
            for link in psutil.net_connections():
                seen |= {end.ip for end in (link.laddr, link.raddr) if end and link.pid in ours}
            time.sleep(0.05)
        assert process.returncode == 0
    assert seen == {"127.0.0.1"}
    events = {tuple(line.split()) for line in (tmp_path / "sockets").read_text().splitlines()}
    assert {host.strip("b'") for _, host in events} == {"127.0.0.1"}
    assert {"socket.bind", "socket.connect"} <= {event for event, _ in events}


def test_kills_at_random_moments_under_a_live_reader(tmp_path):
    assert survive(tmp_path, kills=3, seed=1, seconds=5) > 0
