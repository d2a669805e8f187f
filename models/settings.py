"""The settings of an experiment, which `train`, `sweep`, `arrays` and `ClipDataset` all take."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError

from ..data_manifests import InputError
from ..pipeline import Options
from ..pipeline.validation import explain
from .data.records import conditions

Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names),
]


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


DEFAULTS = ExperimentSettings()
