"""`sentiment`: TextBlob's English lexicon on a transcript."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ...pipeline import Mapper, Runtime
from .transcript import Transcript

# TextBlob splits "wasn't" at its apostrophe, and then misses the negation.
CONTRACTION = re.compile(
    r"\b(?:(ai|are|ca|could|did|do|does|had|has|have|is|might|must|need|ought|sha|should|was|were"
    r"|wo|would) ?n['`\x92\xb4\u02bc\u2018\u2019\uff07]?t|(can)not)\b",
    re.IGNORECASE,
)


class Sentiment(Mapper):
    kind = "sentiment"
    version = 2

    transcript: Transcript = Transcript()

    def columns(self) -> tuple[str, ...]:
        return ("polarity", "subjectivity")

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], list[Any]]:
        from textblob.en import sentiment

        return lambda texts: [tuple(sentiment(CONTRACTION.sub(r"\1\2 not", str(t)))) for t in texts]
