"""What the specs of frozen networks share: where their weights are, and when to fetch them."""

from collections.abc import Sequence
from typing import ClassVar

from ...data_manifests import Clip
from ...pipeline import Spec
from .hub import HubWeights, from_hub
from .weights import Weights


class Pretrained(Spec):
    """Weights count by their bytes, wherever they are and whichever revision has them."""

    unhashed = ("weights", "revision")

    weights: str | None = None
    """A file or folder, in place of the publisher's."""
    revision: str | None = None
    """A commit, tag or branch on the Hugging Face Hub. Built-in models are pinned to a commit."""

    def locate(self) -> Weights | HubWeights:
        raise NotImplementedError

    def has_input(self, clip: Clip) -> bool:
        """False if this clip certainly gives the network nothing to work on."""
        raise NotImplementedError

    def uses_gpu(self) -> bool:
        return True

    def files(self) -> Weights:
        return self.locate().fetch()

    def weight_digests(self) -> list[str]:
        return self.locate().digests()

    def prepare(self, clips: Sequence[Clip]) -> bool:
        if needed := any(map(self.has_input, clips)):
            self.files()
        return needed


class HubModel(Pretrained):
    """A network that is named by its repository on the Hugging Face Hub."""

    records: ClassVar[tuple[str, ...]]
    """The files that it needs beside its checkpoint, as `from_hub` takes them."""

    model: str

    def locate(self) -> Weights | HubWeights:
        return from_hub(self.model, self.model, self.weights, self.revision, self.records)
