"""Which epoch the training loop keeps."""

import pytest
import torch

from emofeat.models import Experiment
from emofeat.models.data.examples import read_examples
from emofeat.models.fitting import loop


@pytest.mark.parametrize(("clips", "chosen", "trained"), [(9, 3, 5), (90, 1, 3)])
def test_a_rise_in_the_loss_counts_only_if_validation_is_large_enough_to_show_it(
    clips, chosen, trained, store, monkeypatch
):
    plan = Experiment(store, model="concat", features=["face"], options={"patience": 2})
    readings = plan.choice.kind.readings_of(plan.inputs, plan.choice.options)
    examples = read_examples(plan.clips, readings, torch.device("cpu"))
    truth, margins = torch.eye(4), iter([1.0, 0.7, 0.6, 0.0, 0.0])  # losses: 0.74, 0.91, 0.97, 1.39
    monkeypatch.setattr(loop, "scored", lambda *_: (next(margins) * truth, truth, torch.ones(4)))
    monkeypatch.setattr(type(plan.task), "temperature", lambda *_: 1.0)
    valid = examples.take(examples.indices < clips)
    record = plan.trainer.fit(plan.choice.options, examples, valid).record
    assert (record["epochs"], len(record["curve"])) == (chosen, trained)
