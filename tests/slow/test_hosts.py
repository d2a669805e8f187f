"""The manual's cluster on three hosts made from network namespaces. Needs root, ip and openssl.

Prefect wants a credential over HTTPS, Dask talks TLS, and a work pool starts the run. One worker
joins late, and the other is then cut off. The store must end with a local run's values.
"""

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from scipy.io import wavfile

from emofeat.flows import extract_here
from emofeat.pipeline import open_store

HOSTS = {"head": "10.77.0.1", "first": "10.77.0.2", "late": "10.77.0.3"}
HEAD, PREFIX = HOSTS["head"], f"emofeat{os.getpid()}-"
SCHEDULER, FEATURES = f"tls://{HEAD}:8786", ["mfcc", "prosody"]
DEPLOY = """
import sys
from prefect.types.entrypoint import EntrypointType
from emofeat.flows.scheduled import update_store

source, store, scheduler, *features = sys.argv[1:]
parameters = dict(sources=[source], store=store, scheduler=scheduler, features=features)
update_store.deploy(
    "nightly",
    work_pool_name="extraction",
    concurrency_limit=1,
    parameters=parameters | dict(settle=0),
    entrypoint_type=EntrypointType.MODULE_PATH,
    build=False,
    push=False,
)
"""


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


@contextmanager
def network() -> Iterator[None]:
    """The hosts share a bridge on `head`, and reach nothing else."""
    head = f"-n {PREFIX}head"
    with ExitStack() as stack:
        for host in HOSTS:
            ip(f"netns add {PREFIX}{host}")
            stack.callback(ip, f"netns delete {PREFIX}{host}")
            ip(f"-n {PREFIX}{host} link set lo up")
        ip(f"{head} link add wire type bridge")
        for host in ("first", "late"):
            ip(f"{head} link add to-{host} type veth peer name wire netns {PREFIX}{host}")
            ip(f"{head} link set to-{host} master wire up")
        for host, address in HOSTS.items():
            ip(f"-n {PREFIX}{host} address add {address}/24 dev wire")
            ip(f"-n {PREFIX}{host} link set wire up")
        yield


def environment(folder: Path) -> dict[str, str]:
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=head"
    request += f" -addext subjectAltName=IP:{HEAD}"
    subprocess.run(
        [*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    credential, tls = f"emofeat:{secrets.token_urlsafe()}", "DASK_DISTRIBUTED__COMM__TLS__"
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        env |= {f"{tls}{role}__CERT": certificate, f"{tls}{role}__KEY": key}
    return env | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        f"{tls}CA_FILE": certificate,
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "30s",
        "PREFECT_HOME": str(folder / "prefect"),
        "PREFECT_API_URL": f"https://{HEAD}:4200/api",
        "PREFECT_API_SSL_CERT_FILE": certificate,
        "PREFECT_API_AUTH_STRING": credential,
        "PREFECT_SERVER_API_AUTH_STRING": credential,
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_WORKER_QUERY_SECONDS": "2",
    }


def until(condition: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("See the logs.")
        time.sleep(0.2)


def stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.NoSuchProcess):
        own = psutil.Process(process.pid)
        for member in (*own.children(recursive=True), own):
            with suppress(psutil.NoSuchProcess):
                member.kill()


def on_the_cluster(folder: Path, logs: Path) -> list[tuple[str, float]]:
    env, store, events = environment(folder), folder / "store", []
    with network(), ExitStack() as stack:

        def start(host: str, log: str, *line: object) -> subprocess.Popen[bytes]:
            out = stack.enter_context((logs / f"{log}.log").open("wb"))
            command = ["ip", "netns", "exec", PREFIX + host, *map(str, line)]
            process = subprocess.Popen(command, env=env, cwd=folder, stdout=out, stderr=out)
            stack.callback(stop, process)
            return process

        def worker(host: str) -> None:
            listen = ["--host", HOSTS[host], "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
            start(
                host, host, "dask", "worker", SCHEDULER, "--nworkers", 1, "--nthreads", 1, *listen
            )

        def note(event: str) -> None:
            events.append((event, time.monotonic() - began))

        def shards() -> int:
            return len(list(store.glob("features/mfcc-*/*.h5")))

        server = ["uvicorn", "--factory", "prefect.server.api.server:create_app", "--host", HEAD]
        https = ["--ssl-keyfile", folder / "key.pem", "--ssl-certfile", folder / "certificate.pem"]
        start("head", "prefect", *server, "--port", 4200, *https)
        listen = ["--host", HEAD, "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        start("head", "scheduler", "dask", "scheduler", "--protocol", "tls", *listen)
        sockets = [
            "ip",
            "netns",
            "exec",
            f"{PREFIX}head",
            "ss",
            "--listening",
            "--tcp",
            "--numeric",
        ]
        until(lambda: b":4200" in subprocess.check_output(sockets))
        worker("first")
        start(
            "head", "pool", "prefect", "work-pool", "create", "extraction", "--type", "process"
        ).wait()
        start(
            "head", "deploy", "python", "-c", DEPLOY, folder / "clips", store, SCHEDULER, *FEATURES
        ).wait()
        start("head", "run", "prefect", "worker", "start", "--pool", "extraction")
        began = time.monotonic()
        watch = start(
            "head", "watch", "prefect", "deployment", "run", "emofeat-update/nightly", "--watch"
        )
        until(shards)
        note("the first shard is stored")
        worker("late")
        until(lambda: "Registered to" in (logs / "late.log").read_text())
        note("a second worker has joined")
        ip(f"-n {PREFIX}first link set wire down")
        note(f"the first is cut off, after {shards()} shards")
        until(lambda: watch.poll() is not None, 180)
        note(f"the run has ended, with exit code {watch.returncode}")
    return events


def test_a_cluster_that_loses_a_host_stores_the_values_of_a_local_run(tmp_path):
    (clips := tmp_path / "clips").mkdir()
    for number in range(120):
        noise = np.random.default_rng(number).normal(0, 3000, 30 * 16000)
        wavfile.write(clips / f"{number}.wav", 16000, noise.astype(np.int16))
    (logs := tmp_path / "logs").mkdir()
    events = on_the_cluster(tmp_path, logs)
    assert events[-1][0] == "the run has ended, with exit code 0"
    extract_here(clips, tmp_path / "local", features=FEATURES)
    local, found = open_store(tmp_path / "local"), open_store(tmp_path / "store")
    assert local.keys() == found.keys()
    assert all(
        np.array_equal(local[id][f].values, found[id][f].values) for id in local for f in FEATURES
    )
