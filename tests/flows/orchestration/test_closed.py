"""What commands listen on, and what they do when Prefect fails them."""

import json
import re
import subprocess
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest

from emofeat.pipeline import open_store
from tests.support.made_up_tasks import two_bit_store
from tests.support.processes import family, listening, sounds, started, until


def watched(*line):
    """Every address that a command listens on, with its answer to a request with no credential."""
    answers = {}
    with started("emofeat", *line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            for address in set(listening(process)) - answers.keys():
                answers[address] = httpx.post(
                    f"http://{address}/api/flows/filter", timeout=90
                ).status_code
            time.sleep(0.05)
        assert process.returncode == 0, process.stderr.read()
    return [(address.partition(":")[0], code) for address, code in answers.items()]


def test_only_prefect_listens_and_it_wants_its_credential(tmp_path, monkeypatch):
    extract = ["extract", sounds(tmp_path / "corpus", 2), "--features", "mfcc", "--store"]
    train = ["--store", two_bit_store(tmp_path / "made-up").store.root, "--split", "official"]
    assert watched(*extract, tmp_path / "short") == []
    assert watched("train", *train, "--model", "majority", "--out", tmp_path / "run") == []
    assert watched("sweep", *train, "--models", "majority", "--out", tmp_path) == [
        ("127.0.0.1", 401)
    ]
    monkeypatch.setenv("EMOFEAT_PREFECT_AFTER_SECONDS", "0")
    assert watched(*extract, tmp_path / "long") == [("127.0.0.1", 401)]


@pytest.mark.parametrize("when", ["starting", "running"])
def test_a_run_outlives_its_own_prefect_server(when, tmp_path, monkeypatch):
    monkeypatch.setenv("EMOFEAT_PREFECT_AFTER_SECONDS", "0")
    folder, pipes = (
        sounds(tmp_path / "corpus", 3),
        {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE},
    )
    line = ["extract", folder, "--store", tmp_path / "store", "--features", "mfcc", "--workers", 1]
    with started("emofeat", *line, "--json", **pipes) as process:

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


def test_a_server_that_refuses_the_credential(tmp_path, command, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{server.server_port}/api")
        line = ("extract", sounds(tmp_path / "corpus", 1), "--store", "store", "--features", "mfcc")
        code, out, _ = command(*line, "--json")
        server.shutdown()
    assert code == 2 and "PREFECT_API_AUTH_STRING" in json.loads(out)["error"]


def test_logs(tmp_path, command):
    line = ("extract", sounds(tmp_path / "corpus", 1), "--features", "mfcc", "--store")
    usual, quiet, verbose = (
        command(*line, str(n), *flag) for n, flag in enumerate([(), ["--quiet"], ["--verbose"]])
    )
    assert quiet[2] == "" and "1 clip in" in quiet[1]
    assert "Unit 0: 1 clip" in verbose[2] and "Unit" not in usual[2]
    assert re.fullmatch(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d[^\r\n]*\n)+", usual[2])
