"""The loss's slopes and curvatures at the optimum of an unpenalised fit, for any of its rows."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Real

from softmax_jax.core.losses import Loss
from softmax_jax.design.coordinates import Theta
from softmax_jax.fitting.unpenalised.basis import Basis, in_equal_calls
from softmax_jax.runtime.compilation import compiled

Columns = Float[np.ndarray, "r d"]
Slopes = Float[np.ndarray, "r c"]
Curvatures = Float[np.ndarray, "r c c"]


@dataclasses.dataclass(frozen=True)
class Derivatives:
    """Those in the outputs that are free, which leaves out the reference class of a softmax."""

    basis: Basis
    theta: Theta

    @property
    def outputs(self) -> slice:
        """The free outputs."""
        return slice(int(self.basis.train_set.design.loss.shift_invariant), None)

    @property
    def weights(self) -> Float[np.ndarray, " m"]:
        """Each row's weight in the loss."""
        return self.basis.train_set.row_weights

    def at(self, rows: Int[np.ndarray, " r"]) -> tuple[Columns, Slopes, Curvatures]:
        """Some rows in the columns that the basis keeps, with their slopes and curvatures."""
        basis, train_set, free = self.basis, self.basis.train_set, self.outputs
        X = train_set.on_host(train_set.design.X[rows])
        H, y = basis.outputs_and_targets(self.theta, X, rows)
        slopes, curvatures = in_equal_calls(_derivatives, train_set.design.loss, H, y, H.shape[1])
        columns = (X if basis.mixing is None else X @ basis.mixing)[:, basis.kept]
        return columns, slopes[:, free], curvatures[:, free, free]


@compiled
def _derivatives(
    loss: Loss, H: Float[Array, "b k"], y: Real[Array, "b ..."]
) -> tuple[Float[Array, "b k"], Float[Array, "b k k"]]:
    return jax.vmap(loss.gradient)(H, y), jax.vmap(jax.jacfwd(loss.gradient))(H, y)
