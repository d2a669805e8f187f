"""Fusion models, training, splits, metrics and bundles. Only reads the store.

The names in `__init__.pyi` are imported on first use, so that comparing runs needs no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
