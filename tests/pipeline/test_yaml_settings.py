import pytest

from emofeat.data_manifests import InputError
from emofeat.pipeline.yaml_settings import load_yaml

LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "20,000 values"),
        ("[" * 5000, "30 levels"),
        ("a: &a {b: *a}", "refers to itself"),
        ("a: 1\na: 2", "given twice"),
    ],
    ids=["aliases", "nested", "itself", "twice"],
)
def test_refused(text, message):
    with pytest.raises(InputError, match=message):
        load_yaml(text, "r.yaml")


def test_an_ordinary_alias_is_read():
    assert load_yaml("a: &a {b: 1}\nc: {<<: *a, d: 2}", "r.yaml")["c"] == {"b": 1, "d": 2}
