import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics as reference

from emofeat.models.results.metrics import HeldOut, Jackknife, evaluate
from emofeat.models.tasks import Classes, Multilabel, Numbers, Soft
from emofeat.models.tasks.classes import reliability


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
    found = evaluate(Classes("label", tuple("abcd")), held_out(np.eye(4)[y], scores, unit))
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


def test_intervals_are_over_speakers_and_not_clips():
    """Five speakers all right and five all wrong are ten observations, however many clips."""
    unit, truth = np.arange(2000) % 10, np.tile([1.0, 0], (2000, 1))
    found = evaluate(Classes("label", ("a", "b")), held_out(truth, np.eye(2)[unit % 2], unit))
    expected = stats.ttest_1samp(np.arange(10) % 2, 0).confidence_interval()
    assert found["intervals"]["accuracy"] == pytest.approx(expected)
    assert found["per_class"]["b"]["auc"] is found["per_class"]["b"]["sensitivity"] is None


def test_three_speakers_have_no_interval():
    held = held_out(np.eye(2)[np.arange(30) % 2], np.eye(2)[np.arange(30) // 15], np.arange(30) % 3)
    assert evaluate(Classes("label", ("a", "b")), held)["intervals"] is None


@pytest.mark.parametrize("speakers", [4, 5, 10])
@pytest.mark.parametrize(("mean", "equal_sizes"), [(0.6, True), (0.85, True), (0.6, False)])
def test_intervals_of_accuracy_cover_93_per_cent(speakers, mean, equal_sizes):
    """Speakers' own accuracies have a deviation of 9 to 12 points, as in RAVDESS."""
    random, task, covered = np.random.default_rng(0), Classes("label", ("a", "b")), []
    for _ in range(500):
        sizes = np.full(speakers, 60) if equal_sizes else random.geometric(1 / 60, speakers)
        unit, own = (
            np.arange(speakers).repeat(sizes),
            random.beta(15 * mean, 15 * (1 - mean), speakers),
        )
        truth = random.integers(2, size=len(unit))
        said = np.where(random.random(len(unit)) < own[unit], truth, 1 - truth)
        jackknife = Jackknife(task, held := held_out(np.eye(2)[truth], np.eye(2)[said], unit))
        low, high = jackknife.intervals(jackknife.scores(held.scores))["accuracy"]
        covered.append(low <= mean <= high)
    print(speakers, mean, equal_sizes, np.mean(covered))
    assert 0.93 <= np.mean(covered) < 0.995


@pytest.mark.parametrize("speakers", [4, 10])
def test_intervals_of_numbers_cover_93_per_cent(speakers):
    random, task, covered = np.random.default_rng(0), Numbers("x", ("x",)), []
    unit = np.arange(speakers).repeat(40)
    expected = {"ccc_x": 2 / 2.58, "pearson_x": 1.58**-0.5, "mae_x": (2 * 0.58 / np.pi) ** 0.5}
    for _ in range(500):
        truth = random.normal(size=(len(unit), 1))
        said = (
            truth + random.normal(0, 0.3, (speakers, 1))[unit] + random.normal(0, 0.7, truth.shape)
        )
        jackknife = Jackknife(task, held_out(truth, said, unit))
        found = jackknife.intervals(jackknife.scores(said))
        covered.append([found[n][0] <= value <= found[n][1] for n, value in expected.items()])
    print(speakers, np.mean(covered, 0))
    assert np.mean(covered, 0).min() >= 0.93


def test_ccc_is_lins():
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 2))
    y = 0.5 * x + 0.3 + 0.4 * random.normal(size=x.shape)
    found = evaluate(Numbers("frames", ("valence", "arousal")), held_out(x, y, np.arange(300) % 5))
    a, b = x[:, 1], y[:, 1]
    lin = 2 * np.corrcoef(a, b)[0, 1] * a.std() * b.std()
    lin /= a.var() + b.var() + (a.mean() - b.mean()) ** 2
    assert found["ccc"]["arousal"] == pytest.approx(lin)
    pair = torch.tensor(y[:, 1:]), torch.tensor(x[:, 1:])
    assert Numbers("a", ("a",)).loss(*pair, torch.ones(300, 1)) == pytest.approx(1 - lin)
    assert found["rmse_arousal"] == pytest.approx(reference.root_mean_squared_error(a, b))


def test_calibration_error_and_temperature():
    assert reliability(np.eye(2)[[0, 0, 0, 1]], np.tile([0.95, 0.05], (4, 1)))[0] == pytest.approx(
        0.2
    )
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 4)
    target = torch.eye(4)[logits.softmax(1).multinomial(1)[:, 0]]
    assert Classes("label", tuple("abcd")).temperature(
        3 * logits, target, torch.ones(4000, 4)
    ) == pytest.approx(3, rel=0.1)


def test_number_scores_match_scipy_and_scikit_learn():
    random = np.random.default_rng(0)
    x = random.integers(-9, 10, (300, 1)) / 3
    y = 0.5 * x + 0.3 + random.normal(size=x.shape)
    found = evaluate(
        Numbers("s", ("s",), signed=("s",), sentiments=("s",)), held_out(x, y, np.arange(300) % 5)
    )
    x, y = x[:, 0], y[:, 0]
    assert found["pearson"]["s"] == pytest.approx(stats.pearsonr(x, y).statistic)
    assert found["mae"]["s"] == pytest.approx(reference.mean_absolute_error(x, y))
    signs = reference.accuracy_score(x[x != 0] > 0, y[x != 0] > 0)
    assert found["binary_accuracy"]["s"] == pytest.approx(signs)
    pairs = {"binary": (x[x != 0] > 0, y[x != 0] > 0), "nonnegative": (x >= 0, y >= 0)}
    for kind, pair in pairs.items():
        assert found[f"{kind}_accuracy_s"] == pytest.approx(reference.accuracy_score(*pair))
        assert found[f"{kind}_f1_s"] == pytest.approx(reference.f1_score(*pair, average="weighted"))
    for classes, most in ((7, 3), (5, 2)):
        hits = np.round(np.clip(x, -most, most)) == np.round(np.clip(y, -most, most))
        assert found[f"accuracy{classes}_s"] == pytest.approx(hits.mean())


def test_multilabel_scores_match_scikit_learn():
    random = np.random.default_rng(0)
    truth = (random.random((300, 3)) < [0.5, 0.2, 0.1]).astype(float)
    answers = (0.3 * truth + 0.7 * random.random(truth.shape)).round(1)
    found = evaluate(Multilabel("l", tuple("abc")), held_out(truth, answers, np.arange(300) % 5))
    for mean in ("macro", "micro", "weighted"):
        expected = reference.f1_score(truth, answers > 0.5, average=mean)
        assert found[f"{mean}_f1"] == pytest.approx(expected)
    assert found["macro_auc"] == pytest.approx(reference.roc_auc_score(truth, answers))
    own = found["per_class"]["b"]
    assert own["f1"] == pytest.approx(reference.f1_score(truth[:, 1], answers[:, 1] > 0.5))
    assert own["auc"] == pytest.approx(reference.roc_auc_score(truth[:, 1], answers[:, 1]))


def test_soft_scores_match_scipy_and_scikit_learn():
    truth, answers = np.random.default_rng(0).dirichlet([1, 2, 3], (2, 300))
    found = evaluate(Soft("v", tuple("abc")), held_out(truth, answers, np.arange(300) % 5))
    entropy = stats.entropy(truth, axis=1) + stats.entropy(truth, answers, axis=1)
    assert found["cross_entropy"] == pytest.approx(entropy.mean())
    majority = truth.argmax(1), answers.argmax(1)
    assert found["uar"] == pytest.approx(reference.balanced_accuracy_score(*majority))
    assert found["confusion"] == reference.confusion_matrix(*majority).tolist()
