"""How scores are named and written."""

TITLES = {"uar": "UAR", "macro_auc": "Mean AUC", "cross_entropy": "Cross-entropy"}
TITLES |= {f"{mean}_f1": f"{mean.capitalize()} F1" for mean in ("macro", "micro", "weighted")}
OF_NUMBERS = {
    "ccc": "CCC",
    "pearson": "Pearson's r",
    "mae": "MAE",
    "rmse": "RMSE",
    "accuracy7": "7-class accuracy",
    "accuracy5": "5-class accuracy",
    "binary_accuracy": "Accuracy of the sign",
    "binary_f1": "F1 of the sign",
    "nonnegative_accuracy": "Accuracy of the sign, with zeros",
    "nonnegative_f1": "F1 of the sign, with zeros",
}
ERRORS = ("mae_", "rmse_", "cross_entropy")


def title(score: str) -> str:
    for measure, words in OF_NUMBERS.items():
        if score.startswith(f"{measure}_"):
            return f"{words}, {score.removeprefix(f'{measure}_')}"
    return TITLES.get(score, score.replace("_", " ").capitalize())


def is_error(score: str) -> bool:
    """Whether it is lower when better, and has no upper limit."""
    return score.startswith(ERRORS)


def is_percentage(score: str) -> bool:
    return not score.startswith((*ERRORS, "ccc_", "pearson_", "auc", "macro_auc"))


def number(value: float | None, score: str = "", sign: str = "") -> str:
    """A score as the field writes it: shares in per cent, and the rest as they are."""
    if value is None:
        return "\N{EN DASH}"
    if not is_percentage(score):
        return f"{value:{sign}.3f}"
    return f"{100 * value:+.1f}" if sign else f"{100 * value:.1f}%"  # a difference is in points


def bare(value: float | None, score: str, sign: str = "") -> str:
    """A score without its per cent sign, for a table."""
    return number(value, score, sign).removesuffix("%")


def span(interval: list[float] | None, score: str, sign: str = "") -> str:
    return " to ".join(bare(end, score, sign) for end in interval) if interval else number(None)
