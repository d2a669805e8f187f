"""Training on a real GPU."""

import numpy as np
import pytest
import torch

from emofeat.models import Bundle, Experiment, open_run
from emofeat.models.fitting.loop import paired
from tests.models.test_no_waiting import LAYOUT, NETWORKS
from tests.models.zoo.test_models import LEARNERS, quick
from tests.support.made_up_tasks import two_bit_store
from tests.support.processes import emofeat


def scores(run, device, dataset):
    predictions = Bundle.load(run, device).apply(list(dataset.values()))
    return np.array([list(prediction.scores.values()) for prediction in predictions])


@pytest.mark.parametrize("model", LEARNERS)
def test_a_model_repeats_itself_and_predicts_alike_without_the_gpu(model, tmp_path):
    dataset = two_bit_store(tmp_path / "store")
    one, other = (quick(tmp_path / "store", tmp_path / n, model, device="cuda") for n in "ab")
    assert one.config["device"] == "cuda" and one.metrics["accuracy"] >= 0.8
    on_gpu = scores(one, "cuda", dataset)
    np.testing.assert_allclose(scores(other, "cuda", dataset), on_gpu, atol=1e-6)
    np.testing.assert_allclose(scores(one, "cpu", dataset), on_gpu, atol=1e-4)


def test_the_default_model_in_a_new_process_with_many_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    layout = {f"f{n}": (n % 2, 4, (12,), np.float32) for n in range(8)}
    two_bit_store(tmp_path / "store", layout=layout)
    emofeat("train", "--store", tmp_path / "store", "--out", tmp_path / "run")
    assert open_run(tmp_path / "run").metrics["accuracy"] > 0.9


@pytest.mark.parametrize("model", ["default", "concat"])
def test_features_that_do_not_fit_on_the_gpu_give_the_same(model, tmp_path, monkeypatch):
    dataset = two_bit_store(tmp_path / "store")
    expected = scores(quick(tmp_path / "store", tmp_path / "held", model), "cuda", dataset)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 0))
    streamed = quick(tmp_path / "store", tmp_path / "streamed", model)
    np.testing.assert_allclose(scores(streamed, "cuda", dataset), expected, atol=1e-3)


@pytest.mark.parametrize("model", ["concat", "hmatn"])
def test_a_gpu_without_bfloat16_learns_in_float16(model, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    two_bit_store(tmp_path / "store")
    assert quick(tmp_path / "store", tmp_path / "run", model).metrics["accuracy"] >= 0.8


@pytest.mark.parametrize(("model", "roles"), NETWORKS)
def test_a_step_does_not_wait_for_the_gpu(model, roles, tmp_path):
    store = two_bit_store(tmp_path, layout=LAYOUT).store.root
    options = {"roles": roles} if roles else None
    plan = Experiment(store, model=model, features=["face", "voice"], options=options)
    network = plan.choice.kind(plan.inputs, plan.task, plan.choice.options).cuda()
    examples = plan.chosen.read(network.readings, torch.device("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        batch = examples.batch(np.arange(4))
        with torch.autocast("cuda", torch.bfloat16):
            output = network(batch)
        found, truth, weight = paired(output, batch)
        plan.task.loss(found, truth, weight[:, None].expand_as(truth)).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert any(p.grad is not None and p.grad.any() for p in network.parameters())
