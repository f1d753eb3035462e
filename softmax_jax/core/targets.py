"""The kinds of target. Saved models use them too, so this file imports no JAX."""

from typing import Literal

# "classes": a class number or a distribution over the classes, with an output per class.
# "ordinal": the number of one of k ordered classes, with k − 1 outputs that share their weights.
# "binary": a vector that holds one 0 or 1 or a proportion, with one output.
# "multilabel": a 0 or 1 per output.
# "real": a number per output.
TargetKind = Literal["classes", "ordinal", "binary", "multilabel", "real"]
CLASS_NUMBERS = ("classes", "ordinal")  # The kinds in which one example's target is one number.
