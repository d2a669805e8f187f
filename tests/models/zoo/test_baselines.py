"""What is copied out of scikit-learn answers as scikit-learn does."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from emofeat.models.data.inputs import Input
from emofeat.models.tasks import Classes
from emofeat.models.zoo.catalogue import choose
from emofeat.models.zoo.default.probes import logistic, ridge

X, NEW = np.random.default_rng(0).normal(size=(2, 150, 6)).astype(np.float32)
Y = (X[:, :3] + X[:, 3:] ** 2).argmax(1)


def scores(name):
    torch.manual_seed(7)
    choice = choose(name)
    inputs = [Input("x", (6,), True, False, "made_up", None)]
    model = choice.kind(inputs, Classes("label", ("a", "b", "c")), choice.options)
    learned = model.solve(X, np.eye(3)[Y], np.ones((len(X), 3)))
    return model.apply_to(torch.tensor(NEW), *(torch.tensor(a).float() for a in learned))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("linear", LogisticRegression(alpha=1 / 2.5)),
        ("knn", KNeighborsClassifier(15, weights="distance")),
        ("tree", DecisionTreeClassifier(max_depth=12, min_samples_leaf=2, random_state=7)),
        ("forest", RandomForestClassifier(200, max_depth=12, min_samples_leaf=2, random_state=7)),
    ],
)
def test_probabilities_match(name, reference):
    expected = reference.fit(X, Y, **({} if name == "knn" else {"sample_weight": np.ones(150)}))
    np.testing.assert_allclose(scores(name).softmax(1), expected.predict_proba(NEW), atol=0.015)


def test_svm_decisions_match():
    expected = [SVC(C=10, gamma=1 / 6).fit(X, n == Y).decision_function(NEW) for n in range(3)]
    np.testing.assert_allclose(scores("svm").T, expected, atol=0.01)


@pytest.mark.parametrize("columns", [10, 200])
def test_closed_form_cross_validation_matches_refitting(columns):
    random = np.random.default_rng(0)
    x, y, fold = random.normal(size=(60, columns)), random.normal(size=(60, 3)), np.arange(60) // 16
    weight = random.random(60)
    found = ridge(*map(torch.tensor, (x, y, weight[:, None] ** 0.5)), [16, 16, 16, 12])(5.0)
    for n in range(5):
        expected = (
            Ridge(5.0, fit_intercept=False)
            .fit(x[fold != n], y[fold != n], weight[fold != n])
            .coef_.T
        )
        np.testing.assert_allclose(found[n], expected, atol=1e-8)


def test_logistic_folds_match_refitting():
    fold = np.arange(len(X)) % 3
    x, y, task = torch.tensor(X), torch.eye(3)[Y], Classes("label", tuple("abc"))
    found = logistic(
        x,
        y,
        torch.ones_like(y),
        task,
        torch.tensor(fold),
        2.0,
        torch.zeros(3),
        torch.zeros(4, 6, 3),
    )
    for n in range(4):
        expected = LogisticRegression(alpha=1 / 0.5, fit_intercept=False).fit(
            X[fold != n], Y[fold != n]
        )
        np.testing.assert_allclose(found[n], expected.coef_.T, atol=0.01)


def test_a_linear_probe_of_more_values_than_clips_is_the_same_model():
    x, new = np.random.default_rng(0).normal(size=(2, 30, 100)).astype(np.float32)
    y, choice = np.arange(30) % 3, choose("linear")
    inputs = [Input("x", (100,), True, False, "made_up", None)]
    model = choice.kind(inputs, Classes("label", ("a", "b", "c")), choice.options)
    coefficients, intercepts = model.solve(x, np.eye(3)[y], np.ones((30, 3)))
    expected = LogisticRegression(alpha=1 / (0.15)).fit(x, y).decision_function(new)
    np.testing.assert_allclose(new @ coefficients + intercepts, expected, atol=0.02)
