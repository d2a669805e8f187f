"""Nothing that decides a value drops out of its key."""

from typing import Any

import pytest
from pydantic import Field

from emofeat.data_manifests import Clip, InputError
from emofeat.features import load_recipe
from emofeat.features.audio.spectrogram import Mfcc
from emofeat.features.catalogue import BUILT_IN, Entry
from emofeat.features.media.audio import SoundFeature
from emofeat.pipeline import Options, Row, Runtime, Scanner, Spec, open_store
from emofeat.pipeline.graph.identity import identity_of, same_meaning
from emofeat.pipeline.graph.keys import declared_fields
from emofeat.pipeline.graph.nodes import Graph
from emofeat.pipeline.running.units import run_unit
from tests.support.extraction import feature_key
from tests.support.made_up_features import Inverse, Numbers, run


def here(plan):
    return run_unit(plan.unit(plan.jobs), Runtime())


class Window(Options):
    pass


class Hann(Window):
    length: int


class Holder(SoundFeature):
    kind = "holder"

    weights: tuple[float, ...] | str = ()
    held: Spec | None = None
    anything: Any = None
    window: Window = Window()
    hidden: int = Field(default=0, exclude=True)
    names: frozenset[str] = frozenset()


class Product(Scanner):
    kind = "product"

    of: tuple[Spec, ...]

    def scan(self, clip, *inputs):
        for one, other in zip(*inputs, strict=True):
            yield one._replace(value=one.value * other.value)


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("weights", (1, 2), (2, 1)),
        ("weights", "A", "C"),
        ("held", Mfcc(), Mfcc(coefficients=13)),
        ("anything", {"a": [Numbers()]}, {"a": [Inverse()]}),
        ("window", Hann(length=1), Hann(length=2)),
        ("hidden", 1, 2),
    ],
)
def test_every_field_is_in_the_key(name, one, other):
    assert feature_key(Holder(**{name: one})) != feature_key(Holder(**{name: other}))


def test_a_set_has_one_order():
    assert identity_of(Holder(names=frozenset("dcbae")))["fields"]["names"] == list("abcde")


def test_a_tuple_of_specs_gives_inputs_in_order(tmp_path):
    one, other = Product(of=(Numbers(), Inverse())), Product(of=(Numbers(), Numbers()))
    assert len({*map(feature_key, (one, other, Product(of=(Inverse(), Numbers()))))}) == 3
    run(tmp_path, {"a": "2 4"}, [other], here)
    assert open_store(tmp_path / "store")["a"]["product"].values.tolist() == [[4], [16]]


def test_recipes_build_held_specs_and_leave_a_plugins_weights_alone(monkeypatch):
    for kind in (Holder, Product):
        monkeypatch.setattr(Entry, "spec_class", _or_plugin(Entry.spec_class, kind))
        monkeypatch.setitem(BUILT_IN, kind.kind, Entry(kind.kind))
    entries = {"holder": {"weights": "A", "held": "mfcc"}, "product": {"of": ["mfcc", "holder"]}}
    specs = load_recipe({"features": entries})
    assert specs["holder"] == Holder(weights="A", held=Mfcc())
    again = load_recipe({"features": {"product": specs["product"].recipe()}})
    assert feature_key(again["product"]) == feature_key(specs["product"])


def _or_plugin(spec_class, kind):
    return lambda entry: kind if entry.target == kind.kind else spec_class(entry)


@pytest.mark.parametrize("parts", [(), "video", ("video", "label")])
def test_a_source_must_declare_what_it_reads(parts):
    with pytest.raises(TypeError, match="reads"):

        class Source(Scanner):
            kind = "source"
            reads = parts


def test_a_source_in_disguise_is_refused():
    with pytest.raises(InputError, match="declares no `reads`"):
        Graph([Product(of=())])


def test_an_operator_sees_only_what_it_declares(tmp_path):
    class Peek(Scanner):
        kind = "peek"
        reads = ("video",)
        field: str

        def scan(self, clip):
            yield Row([len(str(getattr(clip, self.field)))], 0, 1)

    def reason(field):
        return [f.reason for f in run(tmp_path, {"a": "1"}, [Peek(field=field)], here).failed]

    assert reason("path") == []
    assert "add 'text' to its `reads`" in reason("text")[0]
    assert "no feature may depend on it" in reason("label")[0]


def test_a_reader_of_sound_does_not_see_the_video_beside_it():
    assert declared_fields(["audio"], Clip("a", "/a.mp4", "/a.wav")).path == "/a.wav"


def test_a_key_is_worked_out_once_however_many_units_there_are(tmp_path):
    asked = []

    class Weighted(Numbers):
        def weight_digests(self):
            asked.append(self)
            return ["digest"]

    def plan_only(plan):
        units = [plan.unit([job]) for job in plan.jobs]
        assert len(units) == 3 and len(asked) == 1
        return here(plan)

    run(tmp_path, {"a": "1", "b": "2", "c": "3"}, [Weighted(), Inverse(of=Weighted())], plan_only)


def test_only_a_change_of_meaning_matters_to_a_model(monkeypatch):
    trained = identity_of(Inverse())
    monkeypatch.setattr(Numbers, "version", 2)
    assert identity_of(Inverse()) != trained and same_meaning(trained, identity_of(Inverse()))
    monkeypatch.setattr(Numbers, "meaning", 2)
    assert not same_meaning(trained, identity_of(Inverse()))
    assert not same_meaning(identity_of(Mfcc()), identity_of(Mfcc(coefficients=13)))
