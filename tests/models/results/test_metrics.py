import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from emofeat.models.data.tasks import Task
from emofeat.models.fitting.calibration import temperature
from emofeat.models.fitting.losses import concordance
from emofeat.models.results.metrics import HeldOut, evaluate, reliability


def held_out(truth, scores, unit):
    places = np.arange(len(truth))
    columns = {"speaker": unit.astype(str), "sex": np.array(["f", "m"])[unit % 2]}
    fold, majority = np.full(len(truth), "one"), np.tile(truth.mean(0), (len(truth), 1))
    return HeldOut(places.astype(str), fold, unit, columns, places, places, truth, scores, majority)


def test_class_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    y, unit = random.choice(4, 400, p=[0.5, 0.3, 0.15, 0.05]), np.arange(400) % 10
    scores = torch.tensor(np.eye(4)[y] + random.normal(size=(400, 4))).softmax(1).numpy()
    said = scores.argmax(1)
    found = evaluate(Task("label", tuple("abcd"), True), held_out(np.eye(4)[y], scores, unit))
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(y, said))
    assert found["uar"] == pytest.approx(reference.balanced_accuracy_score(y, said))
    for average in ("macro", "weighted"):
        assert found[f"{average}_f1"] == pytest.approx(reference.f1_score(y, said, average=average))
    assert found["confusion"] == reference.confusion_matrix(y, said).tolist()
    assert found["majority"]["accuracy"] == np.mean(y == 0)
    assert found["by"]["sex"]["m"]["accuracy"] == pytest.approx(np.mean((y == said)[unit % 2 == 1]))
    own = found["per_class"]["c"]
    assert own["precision"] == pytest.approx(reference.precision_score(y == 2, said == 2))
    assert own["sensitivity"] == pytest.approx(reference.recall_score(y == 2, said == 2))
    assert own["specificity"] == pytest.approx(reference.recall_score(y != 2, said != 2))
    assert own["auc"] == pytest.approx(reference.roc_auc_score(y == 2, scores[:, 2]))


def test_intervals_draw_speakers_not_clips():
    """Five speakers all right and five all wrong are ten observations, however many clips."""
    unit, truth = np.arange(2000) % 10, np.tile([1.0, 0], (2000, 1))
    found = evaluate(Task("label", ("a", "b"), True), held_out(truth, np.eye(2)[unit % 2], unit))
    assert found["intervals"]["accuracy"] == pytest.approx([0.2, 0.8])
    assert found["per_class"]["b"]["auc"] is found["per_class"]["b"]["sensitivity"] is None


def test_one_speaker_has_no_interval():
    held = held_out(np.eye(2), np.eye(2), np.zeros(2, int))
    assert evaluate(Task("label", ("a", "b"), True), held)["intervals"] is None


def test_ccc_is_lins():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    y = 0.5 * x + 0.3 + 0.4 * random.normal(size=x.shape)
    found = evaluate(
        Task("frames", ("valence", "arousal"), False), held_out(x, y, np.arange(300) % 5)
    )
    a, b = x[:, 1], y[:, 1]
    lin = 2 * np.corrcoef(a, b)[0, 1] * a.std() * b.std()
    lin /= a.var() + b.var() + (a.mean() - b.mean()) ** 2
    assert found["ccc"]["arousal"] == pytest.approx(lin)
    assert concordance(torch.tensor(y), torch.tensor(x))[1] == pytest.approx(lin)
    assert found["rmse_arousal"] == pytest.approx(reference.root_mean_squared_error(a, b))


def test_calibration_error_and_temperature():
    assert reliability(np.eye(2)[[0, 0, 0, 1]], np.tile([0.95, 0.05], (4, 1)))[0] == pytest.approx(
        0.2
    )
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 4)
    target = torch.eye(4)[logits.softmax(1).multinomial(1)[:, 0]]
    assert temperature(3 * logits, target, torch.ones(4)) == pytest.approx(3, rel=0.1)
