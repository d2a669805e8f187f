"""`sentiment`: TextBlob's English lexicon on a transcript."""

from collections.abc import Callable, Sequence
from typing import Any

from ...pipeline import Mapper, Runtime
from .transcript import Transcript


class Sentiment(Mapper):
    kind = "sentiment"

    transcript: Transcript = Transcript()

    def columns(self) -> tuple[str, ...]:
        return ("polarity", "subjectivity")

    def load(self, runtime: Runtime) -> Callable[[Sequence[Any]], list[Any]]:
        from textblob.en import sentiment

        return lambda texts: [tuple(sentiment(str(text))) for text in texts]
