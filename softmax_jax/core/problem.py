"""A problem is data × loss × penalty:  F(W, b) = Σ sᵢ·loss(xᵢW + b, yᵢ) / Σ sᵢ + penalty(W).

Solvers see the unknowns as one array θ, which layout.py describes. The passes over the rows are in
model_on_data.py.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from softmax_jax.core.layout import Intercepts, Theta
from softmax_jax.core.losses.loss import Scalar
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.matrix.rows import BlockRows
from softmax_jax.core.model_on_data import ModelOnData
from softmax_jax.core.penalty import Penalty, Weights
from softmax_jax.core.softmax import require_shape

Terms = tuple[Scalar, tuple[Weights, Intercepts]]


class Problem(ModelOnData):
    """What `solve` minimises: the mean loss of a linear model on some data, plus a penalty.

    Attributes:
        X: Features, as an array or a `Matrix`.
        y: Targets, a row per example, as `loss` expects them.
        outputs: k: the number of classes, labels or regression targets. It is 1 for the logistic
            loss, and one less than the number of classes for the ordinal loss.
        loss: The loss of one example.
        penalty: On the weights only.
        weights: Sample weights. A weight of 3 equals the row three times; 0 equals no row.
        intercept: Whether the model has one.
        offset: Added to the outputs: a number per row, or per row and output.
        origin: The model that θ = 0 stands for, laid out as θ is. The outputs are those of
            origin + θ, and the penalty is that of θ, so it shrinks the weights towards the origin.
        autodiff: Whether `jax.grad` finds the gradient in the weights, through the loss and the
            product with X alike. Otherwise the chain rule is written out.
    """

    def objective(self, theta: Theta) -> Scalar:
        """F(θ): the mean loss plus the penalty."""
        return self.mean(self.loss.of, theta) + self.theta_penalty.value(theta)

    def loss_and_gradient(self, theta: Theta) -> tuple[Scalar, Theta]:
        """The mean loss and its gradient, without the penalty, in one pass."""
        W, b = self.split(theta.astype(self.matrix.product_dtype))
        value, gradient = self.sum_blocks(lambda block: self._terms(block, W, b))
        return value, self.join(*gradient)

    def batch_terms(
        self,
        rows: Int[Array, " b"],
        share: Float[Array, " b"],
        W: Weights,
        b: Intercepts,
        distinct: bool,
    ) -> Terms:
        """A minibatch's loss and gradient."""
        y, offset = self._targets(rows), self._offsets(rows)

        def own_terms(X: BlockRows, own: Any) -> Terms:
            return self._terms(self._block(X, y, share * own, offset), W, b)

        return self._pass.sum_holders(own_terms, rows, distinct)

    def loss_at_zero(self) -> Scalar:
        """The mean loss at θ = 0. If all outputs are then 0, the compiler reads no features."""
        zero, theta = jnp.zeros(self.outputs, self.dtype), jnp.zeros(self.shape, self.dtype)
        if self.offset is None and self.origin is None:
            return self.mean(lambda _, y: self.loss.of(zero, y), theta)
        return self.mean(self.loss.of, theta)

    @property
    def theta_penalty(self) -> Penalty:
        """The penalty as it applies to θ: a strength per column, with 0 for the intercept."""
        penalty, (r, d), n = self.penalty, self.shape, self.features

        def per_column(strength: ArrayLike) -> Float[Array, " d"]:
            return jnp.pad(jnp.full(n, strength, self.dtype), (0, d - n))

        def per_entry(bound: ArrayLike, beyond: float) -> Theta:
            weights = jnp.full((r, n), bound, self.dtype)
            return jnp.pad(weights, ((0, 0), (0, d - n)), constant_values=beyond)

        if penalty.bounds is not None:
            low, high = penalty.bounds
            penalty = penalty.replace(bounds=(per_entry(low, -np.inf), per_entry(high, np.inf)))
        l1, l2 = jax.tree.map(per_column, (penalty.l1, penalty.l2))
        free = penalty.free if penalty.regulariser is None else ()  # R bounds every weight.
        free += tuple(range(n, d))
        return penalty.replace(l1=l1, l2=l2, free=free, features=n)

    def lasso(self) -> Theta:
        """The L1 strength of each entry of θ."""
        return self._per_entry(self.theta_penalty.l1)

    def ridge(self) -> Theta:
        """The L2 strength of each entry of θ."""
        return self._per_entry(self.theta_penalty.l2)

    def without_shift(self, theta: Theta) -> Theta:
        """θ less the part that all classes share, if the loss cannot see that part.

        An L2 penalty is smallest without it, and with no penalty it is the usual choice of
        optimum. Other penalties may need it.
        """
        unneeded = not self.penalty.has_kinks and self.penalty.regulariser is None
        if not (self.loss.shift_invariant and unneeded):
            return theta
        evenly = jnp.full(len(theta), 1 / len(theta), theta.dtype)
        return theta - jnp.matmul(evenly, theta, precision="highest")  # Faster than `mean`.

    def check_shapes(self) -> None:
        super().check_shapes()
        r, n = self.shape[0], self.features
        for bound in self.penalty.bounds or ():
            require_shape("A bound", bound, (), (n,), (r, n))
        for strength in jax.tree.leaves(self.penalty.elastic_net):
            require_shape("A penalty's strength", strength, (), (n,))
        if self.penalty.strength is not None:
            require_shape("A regulariser's strength", self.penalty.strength, ())

    def _terms(self, block: Block, W: Weights, b: Intercepts) -> Terms:
        """A block's share of the mean loss, and of its gradient in W and b."""
        if not self.autodiff:
            H = block.outputs(W, b)
            losses, slopes = block.losses(self.loss, H), block.slopes(self.loss, H)
            return losses.sum(dtype=self.dtype), block.pull_back(slopes)

        def share_of_loss(W: Weights, b: Intercepts) -> Scalar:
            # A row with no share may overflow, and autodiff would multiply that by 0.
            H = jnp.where(block.share == 0, 0, block.outputs(W, b))
            return block.losses(self.loss, H).sum(dtype=self.dtype)

        return jax.value_and_grad(share_of_loss, (0, 1))(W, b)

    def _per_entry(self, strength: ArrayLike | None) -> Theta:
        return jnp.full(self.shape, 0 if strength is None else strength, self.dtype)
