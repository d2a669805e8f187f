"""The trimodal system's rule for joining an emotion with the polarity of the words."""

NEUTRAL_POLARITY = 0.1
# Beginnings of the names that corpora give these emotions.
PLEASANT = ("hap", "joy", "sur")
UNPLEASANT = ("ang", "dis", "sad")


def overall_sentiment(emotion: str, polarity: float) -> str:
    """Positive, Negative or Neutral where emotion and words agree; else Mixed."""
    name = emotion.casefold()
    if name.startswith(PLEASANT) and polarity > 0:
        return "Positive"
    if name.startswith(UNPLEASANT) and polarity < 0:
        return "Negative"
    if name.startswith("neu") and abs(polarity) <= NEUTRAL_POLARITY:
        return "Neutral"
    return "Mixed"
