"""What commands listen on, and what they do when Prefect fails them."""

import json
import os
import re
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import httpx
import pytest
from prefect.settings import PREFECT_API_URL, temporary_settings

from emofeat.data_manifests import InputError
from emofeat.flows.orchestration import dask_cluster, own_server
from emofeat.flows.orchestration.prefect_server import why_unusable
from emofeat.flows.sweeping import sweep
from emofeat.pipeline import open_store
from emofeat.pipeline.graph.specs import Runtime
from emofeat.pipeline.running.pool import Pool
from tests.support.made_up_tasks import two_bit_store
from tests.support.processes import family, gone, listening, sounds, started, until


def listed(server, what):
    login = tuple(Path(server.credential_file).read_text().split(":"))
    return httpx.post(f"{server.api}/{what}/filter", json={}, auth=login, timeout=60).json()


def test_a_plain_run_listens_on_nothing(tmp_path):
    train = ["--store", two_bit_store(tmp_path / "made-up").store.root, "--split", "official"]
    for line in (
        [
            "extract",
            sounds(tmp_path / "corpus", 2),
            "--features",
            "mfcc",
            "--store",
            tmp_path / "s",
        ],
        ["sweep", *train, "--models", "majority", "--out", tmp_path / "runs"],
    ):
        with started("emofeat", *line, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                assert listening(process) == []
                time.sleep(0.05)
            assert process.returncode == 0


def test_a_local_cluster_gives_nothing_to_a_client_without_its_key():
    this = SimpleNamespace(pid=os.getpid())
    before = set(listening(this))
    with dask_cluster.local("closed", Pool([Runtime()]), []) as cluster:
        info = cluster.client.scheduler_info()
        dask = {address.removeprefix("tls://") for address in (info["address"], *info["workers"])}
        opened = set(listening(this)) - before
        assert dask < opened and all(address.startswith("127.0.0.1:") for address in opened)
        for address in dask:
            context = ssl.create_default_context()
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            host, port = address.split(":")
            # Dask greets a client that it accepts.
            with (
                context.wrap_socket(socket.create_connection((host, port), 10)) as link,
                suppress(ssl.SSLError, ConnectionError),
            ):
                assert link.recv(1) == b""
        for address in opened - dask:
            assert httpx.get(f"http://{address}/sitemap.json").json() == {
                "paths": ["/sitemap.json"]
            }


def test_commands_share_one_server_which_keeps_their_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("EMOFEAT_SERVER_DIR", str(tmp_path / "server"))
    line = ["extract", sounds(tmp_path / "corpus", 1), "--features", "mfcc", "--ui", "--store"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started("emofeat", "ui", "--port", 0, "--json", **pipes) as first:
        server = SimpleNamespace(**json.loads(first.stdout.readline()))
        assert httpx.post(f"{server.api}/flows/filter").status_code == 401
        process = family(first)
        with started("emofeat", *line, tmp_path / "store", **pipes) as second:
            until(lambda: any(server.ui in said for said in second.stderr))
            first.kill()  # the command that started the server
            errors = second.stderr.read()
            assert second.wait() == 0 and "Prefect" not in errors, errors
        until(lambda: gone(process), 15)
    with started("emofeat", "ui", "--port", 0, "--json", **pipes) as third:
        server = SimpleNamespace(**json.loads(third.stdout.readline()))
        for what in ("flow_runs", "task_runs"):
            assert [run["state_name"] for run in listed(server, what)] == ["Completed"]


def test_a_taken_port_is_avoided_unless_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(own_server, "PORT", port := taken.getsockname()[1])
        with own_server._listen(None) as other:
            assert other.getsockname()[1] != port
        with pytest.raises(InputError, match="another --port"):
            own_server._listen(port)


def test_a_sweep_with_the_ui_records_each_run(running_server, tmp_path):
    store = two_bit_store(tmp_path / "store").store.root
    report = sweep(store, tmp_path / "runs", models=["majority"], seeds=[7], ui=True)
    assert report.trained == 1
    until(
        lambda: (
            ("majority_seed7", "Completed")
            in [(run["name"], run["state_name"]) for run in listed(running_server, "task_runs")]
        ),
        20,
    )


@pytest.mark.parametrize("when", ["starting", "running"])
def test_a_run_outlives_its_own_prefect_server(when, tmp_path, monkeypatch):
    monkeypatch.setenv("EMOFEAT_SERVER_DIR", str(tmp_path / "server"))
    folder = sounds(tmp_path / "corpus", 3)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    line = ["extract", folder, "--store", tmp_path / "store", "--features", "mfcc", "--workers", 1]
    with started("emofeat", *line, "--ui", "--json", **pipes) as process:

        def child(module):
            return until(lambda: [p for p in family(process) if module in " ".join(p.cmdline())])[0]

        worker = child("running.worker")
        worker.suspend()
        server = child("prefect_main")
        if when == "running":
            until(lambda: sum(c.status == "ESTABLISHED" for c in server.net_connections()) >= 2)
            time.sleep(2)
        server.kill()
        worker.resume()
        out, errors = process.communicate(timeout=60)
    assert (process.returncode, json.loads(out)["computed"]) == (0, 3), errors
    assert "Prefect" in errors and "Traceback" not in errors
    assert len(open_store(tmp_path / "store")) == 3


@pytest.mark.parametrize(("status", "cause"), [(404, None), (500, "answers with error 500")])
def test_a_server_without_the_hello_route_is_reachable(status, cause):
    with answering(status) as api, temporary_settings({PREFECT_API_URL: api}):
        assert why_unusable(5) == cause


@contextmanager
def answering(status):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/api"
        server.shutdown()


def test_a_server_that_refuses_the_credential(tmp_path, command, monkeypatch):
    with answering(401) as api:
        monkeypatch.setenv("PREFECT_API_URL", api)
        line = ("extract", sounds(tmp_path / "corpus", 1), "--store", "store", "--features", "mfcc")
        code, out, _ = command(*line, "--json")
    assert code == 2 and "PREFECT_API_AUTH_STRING" in json.loads(out)["error"]


def test_logs(tmp_path, command):
    line = ("extract", sounds(tmp_path / "corpus", 1), "--features", "mfcc", "--store")
    usual, quiet, verbose = (
        command(*line, str(n), *flag) for n, flag in enumerate([(), ["--quiet"], ["--verbose"]])
    )
    assert quiet[2] == "" and "1 clip in" in quiet[1]
    assert "Unit 0: 1 clip" in verbose[2] and "Unit" not in usual[2]
    assert re.fullmatch(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[^\r\n]*\n)+", usual[2])
