"""A real Prefect server, a real Dask scheduler and two Dask workers, all on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from distributed import Client
from prefect.context import get_settings_context
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect_dask.task_runners import PrefectDaskFuture

from emofeat.flows import extract_here
from emofeat.pipeline import open_store
from tests.support.extraction import assert_same
from tests.support.processes import (
    family,
    gone,
    listening,
    sounds,
    started,
    until,
    workers,
)

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its address, a client, and a function that leaves it with so many workers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, running = f"tcp://127.0.0.1:{port}", []
    names = iter("ABCDEF")
    quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path_factory.mktemp("cluster")}
    with ExitStack() as stack:

        def scale(count):
            running[:] = [worker for worker in running if worker.poll() is None]
            while len(running) > count:
                running.pop().kill()
            while len(running) < count:
                line = [address, "--name", next(names), "--nthreads", 1, "--no-nanny", *LOOPBACK]
                running.append(stack.enter_context(started("dask", "worker", *line, **quiet)))
            until(lambda: len(client.nthreads()) == count)
            return running

        stack.enter_context(started("dask", "scheduler", "--port", port, *LOOPBACK, **quiet))
        client = stack.enter_context(Client(address, timeout=60, set_as_default=False))
        yield address, client, scale


def test_a_worker_that_lacks_something_is_named_before_any_work(
    running_server, command, tmp_path, cluster, clip, monkeypatch
):
    address, client, scale = cluster
    scale(2)
    right, wrong = client.nthreads()
    for name, worker in (("wrong", wrong), ("right", right)):
        (folder := tmp_path / name).mkdir()
        (folder / "i3d.pt").write_text(name)
        monkeypatch.setenv("EMOFEAT_WEIGHTS_DIR", str(folder))
        client.run(
            lambda path: os.environ.update(EMOFEAT_WEIGHTS_DIR=path), str(folder), workers=[worker]
        )
    how = ["--store", "store", "--features", "i3d", "--scheduler", address, "--json"]
    code, out, _ = command("extract", clip, *how)
    error = json.loads(out)["error"]
    assert code == 2 and re.search(f"Worker [A-F] at {wrong} has other weights for i3d", error)
    assert right not in error
    assert not list(tmp_path.rglob("*.h5"))


def test_a_worker_is_killed_and_the_result_equals_a_local_run(
    running_server, command, tmp_path, cluster
):
    address, _, scale = cluster
    one, other = scale(2)
    folder = sounds(tmp_path / "corpus", 24, seconds=10)
    extract_here(folder, tmp_path / "local", features=["prosody"])
    how = ["--store", tmp_path / "store", "--features", "prosody", "--scheduler", address]

    def kill_at_work():
        doomed = until(lambda: workers(one))
        one.kill()
        return doomed

    with ThreadPoolExecutor() as thread:
        doomed = thread.submit(kill_at_work)
        assert command("extract", folder, *how)[0] == 0
    until(lambda: gone(doomed.result()) and not workers(other), 10)
    local, found = open_store(tmp_path / "local"), open_store(tmp_path / "store")
    assert found.keys() == local.keys()
    for id, clip in local.items():
        assert_same(found[id]["prosody"], clip["prosody"])


def test_each_thing_that_a_worker_must_reach(tmp_path):
    from emofeat.flows.orchestration.dask_cluster import _first_fault
    from emofeat.pipeline import Store

    store = str(Store(tmp_path / "store").create().root)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        api = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        with temporary_settings({PREFECT_API_URL: api}):
            api = get_settings_context().serialize()
        assert "cannot read the media" in _first_fault(
            [str(tmp_path / "a.mp4")], store, {}, "cpu", api
        )
        assert "cannot write to the store" in _first_fault([], str(tmp_path / "no"), {}, "cpu", api)
        assert "cannot use the Prefect API" in _first_fault([], store, {}, "cpu", api)


def test_a_scheduled_run_takes_only_what_is_new(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")
    monkeypatch.setenv("EMOFEAT_SERVER_DIR", str(tmp_path / "server"))
    folder, store = sounds(tmp_path / "corpus", 2), tmp_path / "store"
    extract_here(folder, store, features=["mfcc"])
    sounds(folder, 1, first=2)
    (folder / "bad.wav").write_text("not media")
    how = ["--store", store, "--features", "mfcc", "--port", 0, "--settle", 1, "--json"]
    with started(
        "emofeat",
        "serve",
        folder,
        "--cron",
        "0 2 * * *",
        *how,
        stdout=subprocess.PIPE,
        stderr=(log := tmp_path / "log").open("w"),
    ) as process:
        served = json.loads(process.stdout.readline())
        file = Path(served["credential_file"])
        login = tuple(file.read_text().split(":"))
        assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
        assert [f"http://{address}" for address in listening(process)] == [served["ui"]]
        assert httpx.post(f"{served['api']}/deployments/filter", json={}).status_code == 401

        api = httpx.Client(base_url=served["api"], auth=login, timeout=60)

        def listed(what):
            return api.post(f"{what}/filter", json={}).json()

        def ended():
            return [run for run in listed("flow_runs") if run["deployment_id"] and run["end_time"]]

        # The first scheduled run is brought forward, so that no test waits for the clock.
        first = until(lambda: listed("flow_runs"), pause=0.5)[0]["id"]
        now = {"scheduled_time": datetime.now(UTC).isoformat()}
        state = {"state": {"type": "SCHEDULED", "state_details": now}, "force": True}
        api.post(f"flow_runs/{first}/set_state", json=state).raise_for_status()
        run = until(ended, pause=0.5)[0]
        assert run["auto_scheduled"] and run["state"]["name"] == "ClipsFailed"
        assert "1 computed, 2 cached, 0 still being written, 1 failed" in run["state"]["message"]
        assert set(open_store(store)) == {"s0", "s1", "s2"}
        artifacts = listed("artifacts")
        assert {artifact["type"] for artifact in artifacts} == {"progress", "table"}
        assert any("bad.wav is damaged" in str(artifact["data"]) for artifact in artifacts)
        assert listed("deployments")[0]["global_concurrency_limit"]["limit"] == 1
        assert "<html" in httpx.get(served["ui"], follow_redirects=True).text.lower()
        children = family(process)
        process.send_signal(signal.SIGTERM)
        process.wait(30)
        until(lambda: gone(children), 15)
    assert "Traceback" not in log.read_text()
    assert len([line for line in log.read_text().splitlines() if "bad.wav" in line]) == 1


def test_a_file_that_is_still_being_copied_waits(tmp_path):
    from emofeat.flows import extract

    folder = sounds(tmp_path / "corpus", 2)
    report = extract(folder, tmp_path / "store", features=["mfcc"], settle=60)
    assert (report.waiting, report.computed, report.failed) == (["s0", "s1"], 0, [])


def test_a_bad_schedule_is_refused(command):
    code, out, _ = command("serve", ".", "--store", "store", "--cron", "daily", "--json")
    assert code == 2 and "schedule is not valid" in json.loads(out)["error"]


def test_without_its_last_worker_a_run_publishes_what_it_has_and_ends(
    running_server, tmp_path, cluster, command, monkeypatch
):
    address, _, scale = cluster
    (worker,), store = scale(1), tmp_path / "store"
    folder = sounds(tmp_path / "corpus", 24, seconds=10)
    monkeypatch.setattr("emofeat.flows.orchestration.dask_cluster.WAIT_SECONDS", 1)
    monkeypatch.setattr("emofeat.flows.orchestration.dask_cluster.LOOK_SECONDS", 0.5)
    monkeypatch.setattr("emofeat.flows.extraction.flow.FETCH_SECONDS", 1)
    fetch = PrefectDaskFuture.result

    def too_late(*arguments, **named):
        """The worst moment: the worker has finished a unit, and still holds its report."""
        worker.kill()
        worker.wait()
        return fetch(*arguments, **named)

    monkeypatch.setattr(PrefectDaskFuture, "result", too_late)
    code, _, errors = command(
        "extract", folder, "--store", store, "--features", "prosody", "--scheduler", address
    )
    assert code == 2 and "has had no worker" in errors and "finished and published" in errors
    assert 0 < len(open_store(store)) < 24
