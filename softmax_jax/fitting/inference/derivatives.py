"""The loss's slopes and curvatures at the optimum of an unpenalised fit, for any of its rows."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Real

from softmax_jax.core.losses import Loss
from softmax_jax.data.blocks import BLOCK_CELLS, row_blocks
from softmax_jax.design.coordinates import Theta
from softmax_jax.fitting.unpenalised.basis import Basis
from softmax_jax.runtime.compilation import compiled

Columns = Float[np.ndarray, "r d"]
Slopes = Float[np.ndarray, "r c"]
Curvatures = Float[np.ndarray, "r c c"]
MOST_ROWS_PER_CALL = 4096


@dataclasses.dataclass(frozen=True)
class Derivatives:
    """Those in the outputs that are free, which leaves out the reference class of a softmax."""

    basis: Basis
    theta: Theta

    @property
    def outputs(self) -> slice:
        """The free outputs."""
        return slice(int(self.basis.fold.design.loss.shift_invariant), None)

    @property
    def weights(self) -> Float[np.ndarray, " m"]:
        """Each row's weight in the loss."""
        return self.basis.fold.row_weights

    def at(self, rows: Int[np.ndarray, " r"]) -> tuple[Columns, Slopes, Curvatures]:
        """Some rows in the columns that the basis keeps, with their slopes and curvatures."""
        basis, fold, free = self.basis, self.basis.fold, self.outputs
        X = fold.on_host(fold.design.X[rows])
        H, y = basis.outputs_and_targets(self.theta, X, rows)
        # Every call has one shape, so that it compiles once.
        size = max(1, min(MOST_ROWS_PER_CALL, BLOCK_CELLS // H.shape[1] ** 2))
        calls = np.resize(np.arange(len(rows)), (-(-len(rows) // size), size))
        found = [_derivatives(fold.design.loss, H[call], y[call]) for call in calls]
        slopes, curvatures = (
            np.concatenate(part)[: len(rows)] for part in zip(*found, strict=True)
        )
        columns = (X if basis.mixing is None else X @ basis.mixing)[:, basis.kept]
        return columns, slopes[:, free], curvatures[:, free, free]

    def blocks(self) -> Iterator[tuple[Int[np.ndarray, " r"], Slopes, Slopes]]:
        """This process's rows, with their slopes and the curvature along each output."""
        design = self.basis.fold.design
        for block in row_blocks(design.X, design.labels.outputs**2, own=True):
            if len(rows := np.arange(block.start, block.stop)):
                _, slopes, curvatures = self.at(rows)
                yield rows, slopes, np.diagonal(curvatures, axis1=1, axis2=2)


@compiled
def _derivatives(
    loss: Loss, H: Float[Array, "b k"], y: Real[Array, "b ..."]
) -> tuple[Float[Array, "b k"], Float[Array, "b k k"]]:
    return jax.vmap(loss.gradient)(H, y), jax.vmap(jax.jacfwd(loss.gradient))(H, y)
