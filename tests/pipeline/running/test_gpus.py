"""Scheduling beside a GPU, with the GPU simulated."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from emofeat.data_manifests import InputError
from emofeat.features import load_recipe
from emofeat.flows import extract_here
from emofeat.pipeline import Graph, open_store
from emofeat.pipeline.running import limits
from emofeat.pipeline.running.devices import is_built_for, runtimes
from emofeat.pipeline.running.gpu_server import GpuServer
from tests.support.extraction import cosines, run
from tests.support.recordings import talking, voice, write
from tests.support.simulated_gpu import plug_in


def test_every_core_works_beside_the_gpus(monkeypatch):
    plug_in(monkeypatch.setattr, count=2)
    monkeypatch.setattr("emofeat.pipeline.running.devices.usable_cores", lambda: 3)

    def devices(device, feature):
        specs = (node.spec for node in Graph(load_recipe(features=[feature]).values()).values())
        return [runtime.device for runtime in runtimes(device, None, specs)]

    assert devices("auto", "face_grid") == ["cuda:0", "cuda:1"] * 3
    assert len(devices("auto", "mfcc")) == 3
    assert set(devices("cuda:1", "face_grid")) == {"cuda:1"}
    with pytest.raises(InputError, match="torch can use cuda:0, cuda:1 here"):
        devices("cuda:2", "mfcc")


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
        write(tmp_path / f"{n}.mp4", talking(8, 9 * n), voice(0.4, 100 + 20 * n)) for n in range(4)
    ]
    run(paths, tmp_path / "cpu", recipe)
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.setenv("GPU_LOG", str(log := tmp_path / "log"))
    plug_in(monkeypatch.setattr)
    assert (
        extract_here(paths, tmp_path / "gpu", recipe={"features": recipe}, workers=2).failed == []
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
