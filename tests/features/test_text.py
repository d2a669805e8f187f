import pytest

from emofeat.data_manifests import Clip
from emofeat.features.text.sentiment import Sentiment
from emofeat.pipeline import Runtime, open_store
from tests.support.extraction import run


@pytest.mark.parametrize(
    "negation",
    ["was not", "wasn't", "wasn’t", "WASN´T", "wasn\x92t", "wasnt", "was n't", "ain't", "cannot"],
)
def test_contractions_negate(negation):
    texts = [f"The film {negation} good.", "A pleasant, good want."]
    negated, plain = Sentiment().load(Runtime())(texts)
    assert negated[0] == pytest.approx(-0.35) and plain[0] > 0.7


def test_text_of_mostly_unknown_tokens_is_empty(seeded, tmp_path):
    texts = {"chinese": "谢谢", "emoji": "😭", "some": "so good 😊", "long": "so " * 9 + "厌" * 600}
    clips = [Clip(id, "", text=text) for id, text in texts.items()]
    assert run(clips, tmp_path, ["bert", "text_stats"]).failed == []
    stored = open_store(tmp_path)
    for name in ("bert", "text_stats"):
        assert [id for id in texts if len(stored[id][name])] == ["some"]
        assert "multilingual model" in stored["chinese"][name].reason
