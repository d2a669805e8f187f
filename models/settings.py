"""The settings of an experiment, which `train`, `sweep`, `arrays` and `ClipDataset` all take."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from ..data_manifests import InputError
from ..pipeline import Options
from ..pipeline.validation import explain
from .data.records import conditions
from .results.runs import Run, open_run
from .zoo import MODELS

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names),
]
# A run lists every option of its model. One from before these options existed had these values.
EARLIER_OPTIONS = {
    "tanh": True,
    "grid_deviation": False,
    "pcma_gates": True,
    "linear_svm": False,
    "deviation": False,
    "stride": 1,
}


class ExperimentSettings(Options):
    """Each field is also a flag of `emofeat train`, and a keyword argument in Python."""

    model: str | Path = "default"
    features: Names | None = None
    split: str | None = None
    """By default `speakers:5`, or a fold for each speaker if there are fewer."""
    dataset: str | None = None
    manifest: str | Path | None = None
    """A table that chooses clips, and changes their labels or other columns."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    target: str | None = None
    """A column, several such as `valence,arousal` or `votes_*`, or `frames`."""
    task: str | None = None
    """`classes`, `numbers`, `multilabel` or `soft`. By default it follows from the labels."""
    where: Annotated[list[str], BeforeValidator(conditions)] = Field(default_factory=list)
    map: dict[str, str] = Field(default_factory=dict)
    """New names for classes. An empty name drops the class."""
    normalise: str | None = None
    """A column, each of whose groups has its own mean removed from its features."""
    context: Literal["none", "past", "both"] = "none"
    """The turns around a clip that the model may use."""
    search: dict[str, Any] = Field(default_factory=dict)
    """Lists of values of options, to choose among within each fold's training speakers."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The model's own options."""
    test_dataset: str | None = None
    test_manifest: str | Path | None = None
    by: Names = ()
    """Columns to break the scores down by."""
    honest: Names = ()
    """Imported columns that are known not to be derived from the target."""

    def changed(self, **changes: Any) -> Self:
        """These settings with some changes. A change that is None counts as not given."""
        given = {name: value for name, value in changes.items() if value is not None}
        try:
            return self.model_validate(dict(self) | given)
        except ValidationError as error:
            raise InputError(explain(error, type(self), "settings")) from None

    @classmethod
    def like(cls, run: str | Path | Run, **changes: Any) -> Self:
        """The settings of an earlier run, with some changes.

        Given `options` and `search` are added to the run's. A change of the model, the target or
        the split also drops the settings that belonged to the earlier one.
        """
        from .zoo.catalogue import choose  # this imports torch

        run, given = open_run(run), {n: v for n, v in changes.items() if v is not None}
        config, task = run.config, run.task
        saved = {name: config.get(name) for name in cls.model_fields}
        saved |= {"target": task.target, "task": task.kind, "map": task.merged}
        if config["split"].startswith("dataset:"):
            saved |= {"split": None, "test_dataset": config["split"].removeprefix("dataset:")}
        if "target" in given:
            saved |= {"task": None, "map": None}
        if given.keys() & {"split", "test_dataset"}:
            saved |= {"split": None, "test_dataset": None, "test_manifest": None}
        if "model" not in given and config["model"] not in MODELS:
            raise InputError(
                f"The model of {run.path} is the Python code {config['model']}, which would be "
                "run. If you trust it, name it again with --model."
            )
        if choose(given.get("model", config["model"])).name != config["model"]:
            return cls().changed(**saved | {"options": None, "search": None} | given)
        options = given.pop("options", {})
        search = _without(saved["search"] or {}, options) | given.pop("search", {})
        options = _without(saved_options(config), search) | dict(options)
        return cls().changed(**saved | given | {"options": options, "search": search})


def _without(options: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}


def saved_options(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The options in a run or a bundle that its model has today."""
    from .zoo.catalogue import choose  # this imports torch

    known = choose(saved["model"]).kind.Settings.model_fields
    return {n: value for n, value in (EARLIER_OPTIONS | saved["options"]).items() if n in known}


DEFAULTS = ExperimentSettings()
