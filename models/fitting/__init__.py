"""What all models share: the base class, the training loop, losses and layers."""

from .alignment import align, even_steps, steps_of
from .devices import find_device, load_solvers
from .layers import (
    Attention,
    BiLstm,
    Lstm,
    Projections,
    dense,
    late_average,
    masked_softmax,
    vectors,
)
from .loop import fit_network, outputs, scored
from .model import MOST_DEVIATIONS, Model, Published
from .network import Output, Trainable
from .options import (
    LoopOptions,
    ModelOptions,
    NetworkOptions,
    PaperOptions,
    StoppingOptions,
    WeightedOptions,
)
from .svm import KERNEL_EXAMPLES, apply_svm, fit_svm
from .threads import cores, in_parallel, without_spinning
from .weighting import weighted_mean
