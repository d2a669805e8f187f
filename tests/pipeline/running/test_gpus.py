"""Scheduling beside a GPU, with the GPU simulated."""

import itertools
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing.connection import Client
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from emofeat.data_manifests import InputError
from emofeat.features import load_recipe
from emofeat.flows import extract_here
from emofeat.pipeline import Graph, Runtime, open_store
from emofeat.pipeline.care.listing import list_store
from emofeat.pipeline.running import devices, gpu_processes, limits
from emofeat.pipeline.running.devices import is_built_for, runtimes
from emofeat.pipeline.running.gpu_client import Handover
from emofeat.pipeline.running.gpu_processes import GpuProcesses
from emofeat.pipeline.running.gpu_server import GpuServer
from emofeat.pipeline.running.pool import Pool
from tests.support import made_up_features as made_up
from tests.support.extraction import cosines, run
from tests.support.recordings import talking, words, write
from tests.support.simulated_gpu import Driver, Moved, plug_in, wait_until


def specs_of(feature):
    return [node.spec for node in Graph(load_recipe(features=[feature]).values()).values()]


def test_named_gpus_are_shared_among_a_worker_for_each_core(monkeypatch):
    plug_in(monkeypatch.setattr, count=2)

    def chosen(device):
        return [one.device for one in runtimes(device, None, specs_of("face_grid"), cores=3)]

    assert chosen("cuda") == ["cuda:0", "cuda:1", "cuda:0"]
    assert chosen("cuda:1") == ["cuda:1"] * 3
    with pytest.raises(InputError, match="torch can use cuda:0, cuda:1 here"):
        chosen("cuda:2")


def test_auto_starts_on_the_cpu_and_asks_neither_cuda_nor_torch(monkeypatch):
    monkeypatch.setattr(devices, "_driver", lambda: "a driver that must not be called")
    monkeypatch.setattr(devices, "usable_memory", lambda: 4 << 30)
    found = runtimes("auto", None, specs_of("face_grid"), cores=3)
    # The third worker fits in memory only once the network is on the GPU.
    assert [one.device for one in found] == ["cpu", "cpu", "cuda"]
    assert all(one.late_gpu for one in found)
    assert runtimes("auto", 2, specs_of("mfcc")) == [Runtime()] * 2


@pytest.mark.parametrize(("available", "expected"), [(True, ["cuda:0"]), (False, [])])
def test_only_devices_that_torch_can_open_are_counted(monkeypatch, available, expected):
    """This MIG host has four GPUs, and a process sees one part of one."""

    def capability(device):
        assert device == "cuda:0", "Invalid device id"
        return 9, 0

    monkeypatch.setattr(devices, "_driver", lambda: Driver(1))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
    assert devices.gpus("auto") == expected


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    """Three GPUs whose processes start at once and compute nothing. `cuda:1` cannot be opened."""
    (tmp_path / "stand_in.py").write_text(
        "import os, sys\n"
        "if sys.argv[1] != 'cuda:1':\n"
        "    os.write(int(sys.argv[3]), b'ready')\n"
        "    os.read(0, 1)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    plug_in(monkeypatch.setattr, "stand_in", count=3)


@pytest.mark.parametrize(("clips", "is_long"), [(1, False), (80, False), (100, True)])
def test_the_gpus_start_only_for_a_long_run(stand_in, monkeypatch, clips, is_long):
    clock = SimpleNamespace(monotonic=partial(next, itertools.count(1)))
    monkeypatch.setattr(gpu_processes, "time", clock)
    with closing(GpuProcesses([Runtime(late_gpu=True)] * 3)) as started:
        at = started.expect(SimpleNamespace(jobs=[SimpleNamespace(weight=1)] * clips))
        for index in range(min(clips, 20)):  # each takes one of the three workers a second
            at(index)
        assert started.waiting != is_long
        if is_long:
            links = [Path(runtime.gpu_address) for runtime in started.runtimes]
            wait_until(links[-1].exists)
            assert [link.resolve().name for link in links] == ["cuda:0", "cuda:2", "cuda:0"]


@pytest.mark.parametrize("length", [80, 81, 200])
def test_the_socket_works_with_a_long_temporary_folder(stand_in, monkeypatch, length):
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        (folder := Path(f"{parent}/".ljust(length, "x"))).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        with closing(GpuProcesses([Runtime("cuda:10")])) as started:
            address = started.runtimes[0].gpu_address
            Client(address).close()
            assert Path(address).parent.stat().st_mode & 0o077 == 0
    assert not Path(address).parent.exists()


def test_a_workers_networks_move_to_the_gpu_together(tmp_path):
    asked, loaded = threading.Event(), threading.Event()

    def slow_to_load():
        asked.set()
        loaded.wait()
        return lambda: "gpu"

    handover = Handover(str(link := tmp_path / "0"))
    networks = [handover.add(lambda: "cpu", load) for load in (lambda: lambda: "gpu", slow_to_load)]
    (tmp_path / "cuda:1").touch()
    link.symlink_to(tmp_path / "cuda:1")
    assert asked.wait(60)
    networks.append(handover.add(lambda: "cpu", slow_to_load))
    assert [handover.device(), *(run() for run in networks)] == ["cpu"] * 4
    loaded.set()
    wait_until(lambda: handover.device() == "cuda:1")
    assert [run() for run in networks] == ["gpu"] * 3


def test_a_worker_stays_on_the_cpu_if_the_gpu_is_full(tmp_path, caplog):
    def load():
        raise RuntimeError("CUDA out of memory")

    handover = Handover(str(tmp_path / "0"))
    run = handover.add(lambda: "cpu", load)
    (tmp_path / "0").touch()
    wait_until(lambda: "CUDA out of memory" in caplog.text)
    assert (handover.device(), run()) == ("cpu", "cpu")


def test_each_shard_names_the_devices_that_computed_it(stand_in, monkeypatch, tmp_path, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.setattr(gpu_processes, "LONG_RUN_SECONDS", 0)
    workers = [Runtime(device, batch_size=1, late_gpu=True) for device in ("cpu", "cuda")]

    def meet_the_other_worker(folder, runtime, _):
        (folder / f"{runtime.device}.here").touch()
        wait_until(lambda: len(list(folder.glob("*.here"))) == 2)
        return runtime.device

    with closing(Pool(workers)) as pool:

        def compute(plan):
            early = [pool.call(lambda runtime, _: runtime.device) for _ in range(4)]
            assert {call.result() for call in early} == {"cpu"}
            parts = plan.jobs[:2], plan.jobs[2:3], plan.jobs[3:]
            return pool.run(map(plan.unit, parts))

        contents = {id: str(number) for number, id in enumerate("abcd")}
        assert made_up.run(tmp_path, contents, [Moved()], compute).failed == []
        both = [pool.call(partial(meet_the_other_worker, tmp_path)) for _ in workers]
        assert {call.result() for call in both} == {"cpu", "cuda"}
    stored = open_store(tmp_path / "store")
    assert [stored[id]["moved"].values.item() for id in "abcd"] == [0, 1, 1, 1]
    (feature,) = list_store(tmp_path / "store").features
    named = {origin["device"] for origin in feature.provenance}
    assert named - {"cuda:2"} == {"cpu+cuda:0", "cuda:0"}


def test_a_gpu_that_torch_was_not_built_for_is_passed_over():
    built = ["sm_75", "sm_80", "sm_90", "sm_100", "compute_120"]
    usable = [gpu for gpu in [(6, 1), (7, 0), (8, 6), (11, 0), (13, 0)] if is_built_for(gpu, built)]
    assert usable == [(8, 6), (13, 0)]


def test_workers_rows_share_a_batch_and_come_back_to_their_own():
    sizes, busy = [], threading.Event()

    class Doubling(torch.nn.Module):
        def forward(self, rows):
            sizes.append(len(rows))
            busy.wait()
            return (2 * rows,)

    server = GpuServer("cpu")
    network = server.load(
        "a", lambda: SimpleNamespace(module=Doubling(), notes={}, other=None), "float32"
    )
    with ThreadPoolExecutor(4) as pool:
        calls = [
            pool.submit(server.run, network, np.full((n, 2), n, "f4"), None) for n in (1, 2, 3, 4)
        ]
        while sum(sizes) + sum(len(call.rows) for call in server.waiting) < 10:
            time.sleep(0.01)
        busy.set()
    assert len(sizes) <= 2
    assert [call.result()[0].tolist() for call in calls] == [
        [[2 * n] * 2] * n for n in (1, 2, 3, 4)
    ]


def test_a_gpu_that_is_small_and_breaks_gives_the_processors_values(tmp_path, monkeypatch, request):
    features = ["face_grid", "wav2vec2", "wav2vec2_stats"]
    recipe = dict.fromkeys(features) | {"wav2vec2_stats": {"layers": list(range(8))}}
    paths = [
        write(tmp_path / f"{n}.mp4", talking(8, 9 * n), words(0.4, 100 + 20 * n)) for n in range(4)
    ]
    run(paths, tmp_path / "cpu", recipe)
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.setenv("GPU_LOG", str(log := tmp_path / "log"))
    plug_in(monkeypatch.setattr)
    assert (
        extract_here(
            paths, tmp_path / "gpu", recipe={"features": recipe}, workers=2, device="cuda"
        ).failed
        == []
    )
    for ours, expected in zip(
        *(open_store(tmp_path / s).values() for s in ("gpu", "cpu")), strict=True
    ):
        for name in features:
            assert cosines(ours[name].values, expected[name].values).min() > 0.9999
    processes, sizes = np.loadtxt(log, int).T
    assert len(set(processes)) == 2 and sizes.max() > 5


@pytest.mark.parametrize(
    ("membership", "file"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("4:memory:/slurm/job_7/step_0\n3:cpuset:/", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_jobs_memory_limit_is_seen(membership, file, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(membership)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{1 << 30}\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "own")
    assert len(runtimes("cpu", None, [], cores=16)) == 2
