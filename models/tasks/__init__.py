"""What a model can be asked to predict. Nothing here imports torch until a model is trained."""

from .catalogue import TASKS, infer_kind, read_task
from .classes import Classes, Soft
from .multilabel import Multilabel
from .numbers import Numbers
from .probabilities import Probabilities
from .task import LabelCells, Task
