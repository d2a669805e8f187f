"""Extraction on a real GPU."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from emofeat.data_manifests import Clip
from emofeat.features import load_recipe
from emofeat.flows import extract_here
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.pipeline import open_store
from emofeat.pipeline.care.listing import list_store
from emofeat.pipeline.running import gpu_processes
from emofeat.pipeline.running.devices import runtimes, visible_gpus
from emofeat.pipeline.running.gpu_client import RemoteNetwork
from emofeat.pipeline.running.gpu_processes import GpuProcess
from emofeat.pipeline.running.gpu_server import GpuServer
from emofeat.pipeline.running.pool import Pool
from tests.features.test_catalogue import EVERYTHING
from tests.support.extraction import cosines
from tests.support.recordings import talking, words, write

FEATURES = {name: options for name, options in EVERYTHING.items() if name != "frame_labels"}
FEATURES["regions"] = {"kind": "faces", "detector": "faster_rcnn"}


@pytest.fixture(scope="module")
def stores(seeded_folder, tmp_path_factory):
    folder, clips = tmp_path_factory.mktemp("gpu"), []
    for n, text in enumerate(["I am glad", "How awful", "Is it so", None]):
        path = write(folder / f"{n}.mp4", talking(8 + n, 9 * n), words(0.5 + n / 7, 100 + 20 * n))
        clips.append(Clip(str(n), str(path), text=text))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EMOFEAT_WEIGHTS_DIR", str(seeded_folder))
        for device in ("cuda", "cpu"):
            how = {"recipe": {"features": FEATURES}, "device": device, "workers": 2}
            assert extract_here(clips, folder / device, **how).failed == []
    return open_store(folder / "cuda"), open_store(folder / "cpu")


@pytest.mark.parametrize("name", FEATURES)
def test_the_gpu_gives_the_processors_values(stores, name):
    on_gpu, on_cpu = stores
    for id, clip in on_gpu.items():
        ours, expected = clip[name], on_cpu[id][name]
        assert (ours.reason, ours.start.tolist()) == (expected.reason, expected.start.tolist())
        if ours.values.dtype.kind == "f":
            ours, expected = (rows.values.astype(float) for rows in (ours, expected))
            assert np.linalg.norm(ours - expected) <= 1e-3 * np.linalg.norm(expected)
        else:
            np.testing.assert_array_equal(ours.values, expected.values)


def test_a_long_run_moves_to_the_gpu_and_says_so(stores, seeded, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_processes, "LONG_RUN_SECONDS", 0)
    on_cpu, clips = stores[1], [stored.record for stored in stores[1].values()]
    with closing(Pool(runtimes("auto", 1, load_recipe(features=["resnet18"]).values()))) as pool:
        for attempt in range(600):
            request = Request(clips, store := tmp_path / str(attempt), features=["resnet18"])
            run_extraction(request, lambda plan, _: pool.run(plan.units(1)))
            for id, clip in open_store(store).items():
                ours, expected = clip["resnet18"].values, on_cpu[id]["resnet18"].values
                assert cosines(ours, expected).min() > 0.9999
            if (device := list_store(store).features[0].provenance[0]["device"]) == "cuda:0":
                break
            assert device in ("cpu", "cpu+cuda:0")
    assert attempt > 0 and device == "cuda:0"


def test_bfloat16_is_near_the_cpus_float32(tmp_path):
    clip = write(tmp_path / "clip.mp4", talking(), words())
    names = ["face_grid", "wav2vec2", "whisper_stats"]
    for device, precision in (("cpu", "float32"), ("cuda", "bfloat16")):
        recipe = {"features": {name: {"precision": precision} for name in names}}
        assert extract_here([clip], tmp_path / device, recipe=recipe, device=device).failed == []
    (exact,), (halved,) = (open_store(tmp_path / device).values() for device in ("cpu", "cuda"))
    for name in names:
        assert 0.99 < cosines(exact[name].values, halved[name].values).min() < 1


def test_the_driver_counts_the_gpus_that_torch_can_open():
    torch.cuda.init()
    assert len(visible_gpus()) == torch.cuda.device_count()


def test_batches_shrink_to_the_gpus_memory():
    third = torch.cuda.mem_get_info()[0] // 3

    class Greedy(torch.nn.Module):
        def forward(self, rows):
            torch.empty(len(rows) * third, dtype=torch.uint8, device=rows.device)
            return (2 * rows,)

    server = GpuServer("cuda:0")
    network = server.load("a", lambda: SimpleNamespace(module=Greedy(), notes={}, other=None), "")
    rows = np.arange(16, dtype="f4")
    (doubled,) = server.run(network, rows, None)
    torch.cuda.empty_cache()
    assert doubled.tolist() == (2 * rows).tolist()
    assert network.most_rows <= 2


def test_a_cuda_error_fails_one_call_and_no_later_one(tmp_path):
    class Lookup(torch.nn.Module):
        def forward(self, rows):
            return (torch.arange(10, 14, device=rows.device)[rows],)

    def blueprint():
        return SimpleNamespace(module=Lookup(), notes={}, other=None)

    process = GpuProcess("cuda:0", tmp_path)
    try:
        network = RemoteNetwork(process.address, "a", blueprint, "float32")
        with pytest.raises(OSError, match="failed twice"):
            network(np.array([4]))
        assert network(np.array([3, 0]))[0].tolist() == [13, 10]
    finally:
        process.close()
