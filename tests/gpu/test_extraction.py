"""Extraction on a real GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from emofeat.data_manifests import Clip
from emofeat.flows import extract_here
from emofeat.pipeline import open_store
from emofeat.pipeline.running.gpu_client import GpuProcess, RemoteNetwork
from emofeat.pipeline.running.gpu_server import GpuServer
from tests.features.test_catalogue import EVERYTHING
from tests.support.extraction import cosines
from tests.support.recordings import talking, voice, write

FEATURES = {name: options for name, options in EVERYTHING.items() if name != "frame_labels"}
FEATURES["regions"] = {"kind": "faces", "detector": "faster_rcnn"}


@pytest.fixture(scope="module")
def stores(seeded_folder, tmp_path_factory):
    folder, clips = tmp_path_factory.mktemp("gpu"), []
    for n, text in enumerate(["I am glad", "How awful", "Is it so", None]):
        path = write(folder / f"{n}.mp4", talking(8 + n, 9 * n), voice(0.5 + n / 7, 100 + 20 * n))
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


def test_bfloat16_is_near_float32(clip, tmp_path):
    exact = dict.fromkeys(["face_grid", "wav2vec2", "whisper_stats"])
    halved = {f"{name}_halved": {"kind": name, "precision": "bfloat16"} for name in exact}
    assert extract_here([clip], tmp_path, recipe={"features": exact | halved}).failed == []
    (stored,) = open_store(tmp_path).values()
    for name in exact:
        assert 0.99 < cosines(stored[name].values, stored[f"{name}_halved"].values).min() < 1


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


def test_a_cuda_error_fails_one_call_and_no_later_one():
    class Lookup(torch.nn.Module):
        def forward(self, rows):
            return (torch.arange(10, 14, device=rows.device)[rows],)

    def blueprint():
        return SimpleNamespace(module=Lookup(), notes={}, other=None)

    process = GpuProcess("cuda:0")
    try:
        network = RemoteNetwork(process.address, "a", blueprint, "float32")
        with pytest.raises(OSError, match="failed twice"):
            network(np.array([4]))
        assert network(np.array([3, 0]))[0].tolist() == [13, 10]
    finally:
        process.close()
