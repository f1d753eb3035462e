"""The kinds of target. Saved models use them too, so this file imports no JAX."""

from typing import Literal

# "classes": a class number or a distribution over the classes, with an output per class.
# "binary": a vector that holds one 0 or 1, with one output.
# "multilabel": a 0 or 1 per output.
# "real": a number per output.
TargetKind = Literal["classes", "binary", "multilabel", "real"]
