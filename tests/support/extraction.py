"""Extraction inside the test's own process, so that networks load once for all tests."""

import tempfile
from pathlib import Path

import cloudpickle
import numpy as np

from emofeat.data_manifests import Clip
from emofeat.flows.extraction.request import Request
from emofeat.flows.extraction.run import run_extraction
from emofeat.pipeline import Runtime, open_store
from emofeat.pipeline.graph.identity import identity_of, key_of
from emofeat.pipeline.running.units import run_unit


def run(clips, store, features, runtime=None):
    """`features` is a list of names, or a recipe's `features` section."""
    clips = [c if isinstance(c, Clip) else Clip(Path(c).name, str(c)) for c in clips]
    recipe = features if isinstance(features, str) else {"features": features}
    request = Request(clips, store, recipe=recipe, dataset="test", device="cpu")
    return run_extraction(request, lambda plan, _: in_this_process(plan, runtime))


def in_this_process(plan, runtime=None):
    """The unit is pickled, as on its way to a worker."""
    return run_unit(
        cloudpickle.loads(cloudpickle.dumps(plan.unit(plan.jobs))), runtime or Runtime()
    )


def compute(clip, features):
    """One clip's rows, by feature."""
    with tempfile.TemporaryDirectory() as store:
        assert run([clip], store, features).failed == []
        return dict(next(iter(open_store(store).values())))


def failure(clip, features=("faces", "mfcc")):
    with tempfile.TemporaryDirectory() as store:
        (failed,) = run([clip], store, list(features)).failed
        assert not list(Path(store).rglob("*.h5"))
        return failed.reason


def feature_key(spec):
    return key_of(identity_of(spec))


def cosines(one, other):
    one, other = (np.asarray(a, float).reshape(len(a), -1) for a in (one, other))
    assert one.shape == other.shape
    return (one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)


def assert_same(one, other):
    assert one.reason == other.reason
    for name in ("start", "end", "valid"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))
    if one.values.dtype.kind == "f" and len(one):
        scale = np.abs(other.values).max()
        np.testing.assert_allclose(one.values, other.values, rtol=2e-3, atol=1e-5 * float(scale))
    elif len(one):
        np.testing.assert_array_equal(one.values, other.values)
