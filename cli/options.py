"""Declaring a command's options, and the options that several commands share."""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ..data_manifests import InputError

Face = Annotated[
    str | None,
    typer.Option(
        metavar="speaker|left|right|prominent",
        help="Whom to follow in clips whose row names no face. The dataset remembers it.",
    ),
]
Json = Annotated[
    bool, typer.Option("--json", help="Print one JSON value, and everything else on stderr.")
]
Ui = Annotated[
    bool, typer.Option("--ui", help="Record the run in Prefect's UI, and print its address.")
]
StoreFolder = Annotated[Path, typer.Option("--store", metavar="DIR", help="The store's folder.")]
DatasetName = Annotated[
    str | None,
    typer.Option("--dataset", metavar="NAME", help="Needed where the store holds several."),
]
Device = Annotated[
    str, typer.Option("--device", metavar="auto|cpu|cuda|cuda:N", help="Where to compute.")
]


def option(metavar: str, help: str, *names: str, default: Any = None, **limits: Any) -> Any:
    """An option with a value. Without `names`, it is named after its parameter."""
    return typer.Option(default, *names, metavar=metavar, help=help, **limits)


def argument(metavar: str, help: str, default: Any = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


def flag(name: str, help: str) -> Any:
    return typer.Option(False, name, help=help)


def names(listed: str | None) -> list[str] | None:
    """The items of an option such as `--features a,b`."""
    return None if listed is None else [name for n in listed.split(",") if (name := n.strip())]


def passed_on(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's arguments for its Python call, without those that the command uses itself."""
    return {name: value for name, value in arguments.items() if name not in (*own, "as_json")}


def shared_options(shared: Callable[..., dict[str, Any]]) -> Callable[[Any], Any]:
    """Turn a function into a decorator that adds the function's options to a command.

    The command's first argument gets what the function returns.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        added = inspect.signature(shared).parameters
        _, *own = inspect.signature(command).parameters.values()

        @wraps(command, assigned=("__name__", "__doc__"))
        def run(**given: Any) -> None:
            command(shared(**{name: given.pop(name) for name in added}), **given)

        listed = [p.replace(kind=p.KEYWORD_ONLY) for p in (*added.values(), *own)]
        vars(run)["__signature__"] = inspect.Signature(listed)
        return run

    return decorate


@shared_options
def extraction_options(
    *,
    sources: list[str] = argument("SOURCE...", "Manifests, folders or media files."),
    store: StoreFolder,
    features: str | None = option("A,B", "Names from `emofeat features`, or the recipe."),
    recipe: str | None = option("NAME_OR_FILE", "[default: the dataset's features, else default]"),
    dataset: str | None = option("NAME", "The dataset to update. [default: the source's name]"),
    workers: int | None = option("N", "Processes. [default: one a core; two beside a GPU]", min=1),
    scheduler: str | None = option("ADDRESS", "Run on this Dask cluster, not a local one."),
    device: Device = "auto",
    prune: bool = flag("--prune", "Remove clips that have left these folders or manifests."),
    face: Face = None,
) -> dict[str, Any]:
    return locals() | {"features": names(features)}


@shared_options
def experiment_options(
    split: str | None = option(
        "HOW", "speakers:K (default 5), loso, official, column:NAME or random:K."
    ),
    dataset: DatasetName = None,
    manifest: Path | None = option("FILE", "Use these clips, labels and speakers."),
    target: str | None = option("NAME", "A column, several as a,b or 'votes_*', or frames."),
    task: str | None = option(
        "KIND", "classes, numbers, multilabel or soft. Default: what the labels are."
    ),
    where: list[str] | None = option(
        "COLUMN=VALUE", "Keep these clips. Also !=, <, > and a,b. Repeatable."
    ),
    map: list[str] | None = option(
        "OLD=NEW", "Merge a class into another, or drop it: OLD=. Repeatable."
    ),
    normalise: str | None = option(
        "COLUMN", "Remove the mean of each speaker, or of each other group."
    ),
    context: str | None = option("none|past|both", "Use the turns around a clip in its dialogue."),
    search: list[str] | None = option(
        "KEY=A,B", "Choose an option on training speakers. Repeatable."
    ),
    options: list[str] | None = option(
        "KEY=VALUE", "A model option, such as class_weights=balanced. Repeatable.", "--set"
    ),
    test_dataset: str | None = option("NAME", "Train on --dataset, and test on this one."),
    test_manifest: Path | None = option("FILE", "As --manifest, for the test dataset."),
    by: str | None = option("a,b", "Show scores for each value of these columns."),
    honest: str | None = option("a,b", "Imported columns that are not derived from the target."),
    device: Device = "auto",
) -> dict[str, Any]:
    given = locals() | {
        "options": option_values(options, "--set", "epochs=20"),
        "search": option_values(search, "--search", "c=0.01,0.1,1", "[{}]"),
        "map": _merged(map),
        "by": names(by),
        "honest": names(honest),
    }
    return {name: value for name, value in given.items() if value}


def _pair(setting: str, flag: str, example: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise InputError(f"{flag} takes KEY=VALUE, such as {example}, not '{setting}'.")
    return key.strip(), value.strip()


def option_values(
    settings: list[str] | None, flag: str, example: str, yaml: str = "{}"
) -> dict[str, Any]:
    from ..pipeline.yaml_settings import load_yaml

    pairs = (_pair(setting, flag, example) for setting in settings or [])
    return {key: load_yaml(yaml.format(value), f"{flag} {key}") for key, value in pairs}


def _merged(settings: list[str] | None) -> dict[str, str]:
    """From `calm=neutral`, `calm=neutral,excited=happy` or `calm,bored=neutral`."""
    merged: dict[str, str] = {}
    for setting in settings or []:
        for part in re.findall(r"[^=]*=[^,]*|[^=]+", setting):
            olds, new = _pair(part, "--map", "calm=neutral")
            for old in names(olds) or []:
                if merged.setdefault(old, new) != new:
                    raise InputError(f"--map gives '{old}' two new names. Keep one.")
    return merged
