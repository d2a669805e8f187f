"""A training step reads nothing back from its device. On torch's `meta` device, that would fail."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from emofeat.models import Experiment
from emofeat.models.fitting.loop import paired
from tests.support.made_up_tasks import two_bit_store

LAYOUT = {
    "face": (0, 4, (12,), np.float16),
    "grey": (0, 2, (16, 16, 1), np.uint8),
    "voice": (1, 40, (16,), np.float32),
}
NETWORKS = [
    ("concat", {}),
    ("late", {}),
    ("hmatn", {"video": ["face"], "spectrogram": ["voice"]}),
    ("multi-feature", {"video": ["face"]}),
    ("trimodal", {"video": ["grey"], "spectrogram": ["voice"]}),
    ("alnn-emr", {}),
]


@pytest.mark.parametrize(("model", "roles"), NETWORKS)
@pytest.mark.parametrize("per_frame", [False, True])
def test_a_step_does_not_wait(model, roles, per_frame, frames, tmp_path):
    store = frames if per_frame else two_bit_store(tmp_path, layout=LAYOUT).store.root
    options = {"roles": roles} if roles and not per_frame else None
    plan = Experiment(store, model=model, features=["face", "voice"], options=options)
    network = plan.choice.kind(plan.inputs, plan.task, plan.choice.options).to("meta")
    examples = plan.chosen.read(
        network.readings, torch.device("cpu"), window=4 if per_frame else None
    )
    tables = {name: replace(t, values=t.values.to("meta")) for name, t in examples.tables.items()}
    labels = examples.frames and replace(examples.frames, values=examples.frames.values.to("meta"))
    moved = {name: getattr(examples, name).to("meta") for name in ("targets", "weights")}
    batch = replace(examples, tables=tables, frames=labels, **moved).batch(np.arange(4))
    scores, truth, weight = paired(network(batch), batch)
    plan.task.loss(scores, truth, weight[:, None].expand_as(truth)).backward()
    assert any(parameter.grad is not None for parameter in network.parameters())
