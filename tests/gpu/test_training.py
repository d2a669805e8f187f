"""Training on a real card."""

import numpy as np
import pytest
import torch

from emofeat.models import Bundle, Experiment
from emofeat.models.fitting.loop import paired
from tests.models.test_no_waiting import LAYOUT, NETWORKS
from tests.models.zoo.test_models import LEARNERS, quick
from tests.support.made_up_tasks import two_bit_store


def scores(run, device, dataset):
    predictions = Bundle.load(run, device).apply(list(dataset.values()))
    return np.array([list(prediction.scores.values()) for prediction in predictions])


@pytest.mark.parametrize("model", LEARNERS)
def test_a_model_repeats_itself_and_predicts_alike_without_the_card(model, tmp_path):
    dataset = two_bit_store(tmp_path / "store")
    one, other = (quick(tmp_path / "store", tmp_path / n, model, device="cuda") for n in "ab")
    assert one.config["device"] == "cuda" and one.metrics["accuracy"] >= 0.8
    on_card = scores(one, "cuda", dataset)
    np.testing.assert_allclose(scores(other, "cuda", dataset), on_card, atol=1e-6)
    np.testing.assert_allclose(scores(one, "cpu", dataset), on_card, atol=1e-4)


@pytest.mark.parametrize(("model", "roles"), NETWORKS)
def test_a_step_does_not_wait_for_the_card(model, roles, tmp_path):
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
