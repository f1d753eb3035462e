"""Linear classifiers in JAX: whole grids in one pass, checked gradients, certified optima.

The public names are listed in __init__.pyi. Each is imported on first use.
"""

import lazy_loader

from softmax_jax.runtime.platforms import list_processor

list_processor()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
