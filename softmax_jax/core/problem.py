"""A problem is data × loss × penalty:  F(W, b) = Σ sᵢ·loss(xᵢW + b, yᵢ) / Σ sᵢ + penalty(W).

Solvers see the unknowns as one array θ with a row per output: that output's weights, then its
intercept. In this class-major layout a `vmap` over trials or folds stacks their rows, so all of
them share one wide matrix product.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, Real

from softmax_jax.core.losses import SOFTMAX, Loss, Scalar
from softmax_jax.core.matrix import Matrix, Pick
from softmax_jax.core.penalty import Penalty, Weights
from softmax_jax.core.pytree import Pytree, static

Theta = Float[Array, "k d"]
Sum = TypeVar("Sum")

# On a processor a block should stay in cache for both of its products; an accelerator needs
# much larger ones to be busy.
CPU_BLOCK_BYTES = 2_000_000
DEVICE_BLOCK_BYTES = 256_000_000
LEAST_BLOCK_ROWS = 256


class Block(NamedTuple):
    """Some rows, each with its share of the mean."""

    X: Float[Array, "b n"]
    y: Real[Array, "b ..."]
    share: Float[Array, " b"]

    def outputs(self, W: Weights, b: Float[Array, " k"] | None) -> Float[Array, "k b"]:
        """(XW + b)ᵀ."""
        H = jnp.einsum("kn,bn->kb", W.astype(self.X.dtype), self.X, precision="highest")
        return H if b is None else H + b.astype(H.dtype)[:, None]

    def each(self, function: Callable[..., Any], H: Float[Array, "k b"], *more: Array) -> Any:
        """share·function(h, y, ...) for every row, along the last axis.

        A row with no share gives exactly 0, even where the function overflows.
        """
        values = jax.vmap(function, (1, 0, *[1] * len(more)), -1)(H, self.y, *more)
        return jax.tree.map(
            lambda v: jnp.where(self.share == 0, 0, self.share.astype(v.dtype) * v), values
        )

    def pull_back(self, G: Float[Array, "k b"]) -> tuple[Weights, Float[Array, " k"]]:
        """The chain rule from outputs to weights and intercepts: (XᵀG)ᵀ and the sums of G."""
        return jnp.einsum("kb,bn->kn", G, self.X, precision="highest"), G.sum(axis=1)


class Problem(Pytree):
    """What to minimise.

    Attributes:
        X: Features, as an array or a `Matrix`.
        y: Targets, a row per example, as `loss` expects them.
        outputs: k: the number of classes, labels or regression targets; 1 for the logistic loss.
        loss: The loss of one example.
        penalty: On the weights only.
        weights: Sample weights. A weight of 3 equals the row three times; 0 equals no row.
        intercept: Whether the model has one.
        precision: The type of θ and of sums over rows. By default, that of the products.
    """

    X: Real[ArrayLike, "m n"] | Matrix
    y: Real[ArrayLike, "m ..."]
    outputs: int = static()
    loss: Loss = static(default=SOFTMAX)
    penalty: Penalty = Penalty()
    weights: Real[ArrayLike, " m"] | None = None
    intercept: bool = static(default=True)
    precision: DTypeLike | None = static(default=None)

    @property
    def matrix(self) -> Matrix:
        """The features as a `Matrix`."""
        return self.X if isinstance(self.X, Matrix) else Matrix(self.X)

    @property
    def rows(self) -> int:
        """m."""
        return self.matrix.shape[0]

    @property
    def features(self) -> int:
        """n."""
        return self.matrix.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of θ."""
        return self.outputs, self.features + self.intercept

    @property
    def dtype(self) -> jnp.dtype:
        """The type of θ."""
        return jnp.result_type(self.precision or self.matrix.product_dtype)

    @property
    def rounding(self) -> float:
        """The relative error of one operation in a product."""
        return float(jnp.finfo(self.matrix.product_dtype).eps)

    @property
    def block_rows(self) -> int:
        """How many rows a pass takes at a time."""
        room = CPU_BLOCK_BYTES if jax.default_backend() == "cpu" else DEVICE_BLOCK_BYTES
        rows = room // (sum(self.shape) * self.matrix.product_dtype.itemsize)
        return max(LEAST_BLOCK_ROWS, rows, min(16 * self.outputs, 2048))

    @property
    def theta_penalty(self) -> Penalty:
        """The penalty as it applies to θ: a strength per column, with 0 for the intercept."""

        def per_column(strength: ArrayLike) -> Float[Array, " d"]:
            strengths = jnp.broadcast_to(jnp.asarray(strength, self.dtype), (self.features,))
            return jnp.pad(strengths, (0, int(self.intercept)))

        free = self.penalty.free + (self.features,) * self.intercept
        return jax.tree.map(per_column, self.penalty).replace(free=free)

    def lasso(self) -> Theta:
        """The L1 strength of each entry of θ."""
        return self._per_entry(self.theta_penalty.l1)

    def ridge(self) -> Theta:
        """The L2 strength of each entry of θ."""
        return self._per_entry(self.theta_penalty.l2)

    def with_products(self, dtype: DTypeLike) -> "Problem":
        """The same problem, multiplied in another precision. θ keeps its own."""
        return self.replace(X=self.matrix.replace(dtype=jnp.dtype(dtype)), precision=self.dtype)

    def split(self, theta: Theta) -> tuple[Weights, Float[Array, " k"] | None]:
        """θ as weights and intercepts."""
        return (theta[:, :-1], theta[:, -1]) if self.intercept else (theta, None)

    def join(self, W: Weights, b: Float[Array, " k"] | None) -> Theta:
        """Weights and intercepts as θ."""
        return jnp.column_stack([W, b]) if self.intercept and b is not None else W

    def design(self, block: Block) -> Float[Array, "b d"]:
        """A block's features, with the column of ones that the intercept multiplies."""
        return jnp.pad(block.X, ((0, 0), (0, int(self.intercept))), constant_values=1)

    def shares(self) -> Float[Array, " m"]:
        """sᵢ / Σ sᵢ."""
        if self.weights is None:
            return jnp.full(self.rows, 1 / self.rows, self.dtype)
        weights = jnp.asarray(self.weights, self.dtype)
        return weights / weights.sum()

    def take(self, rows: Int[Array, " b"], share: Float[Array, " b"]) -> Block:
        """The given rows."""
        return self._block(lambda array: array.at[rows].get(mode="promise_in_bounds"), share)

    def sum_blocks(self, function: Callable[[Block], Sum], least_rows: int = 0) -> Sum:
        """One pass over the data: the sum of `function` over blocks of rows, in θ's precision."""
        count, shares = math.ceil(self.rows / max(self.block_rows, least_rows)), self.shares()
        size = math.ceil(self.rows / count)

        def widened(block: Block) -> Sum:
            return jax.tree.map(lambda term: term.astype(self.dtype), function(block))

        if count == 1:
            return widened(self._block(lambda array: array, shares))

        @jax.jit  # Traced once, for both the shapes and the loop.
        def term(index: Int[Array, ""]) -> Sum:
            start = jnp.minimum(index * size, self.rows - size)

            def pick(array: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(array, start, size)

            # The last block reaches back into its neighbour, whose rows must not count twice.
            new = start + jnp.arange(size) >= index * size
            return widened(self._block(pick, jnp.where(new, pick(shares), 0)))

        def add(total: Sum, index: Int[Array, ""]) -> tuple[Sum, None]:
            return jax.tree.map(jnp.add, total, term(index)), None

        indices = jnp.arange(count)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, indices[0]))
        return jax.lax.scan(add, zero, indices)[0]

    def mean(self, function: Callable[..., Any], theta: Theta) -> Any:
        """The weighted mean over rows of `function(h, y)`."""
        W, b = self.split(theta)

        def total(block: Block) -> Any:
            values = block.each(function, block.outputs(W, b))
            return jax.tree.map(lambda v: v.sum(axis=-1, dtype=self.dtype), values)

        return self.sum_blocks(total)

    def objective(self, theta: Theta) -> Scalar:
        """F(θ)."""
        return self.mean(self.loss.value, theta) + self.theta_penalty.value(theta)

    def objective_at_zero(self) -> Scalar:
        """F(0), which needs no features."""
        block, zero = (
            self._block(lambda array: array, self.shares()),
            jnp.zeros(self.outputs, self.dtype),
        )
        return block.each(lambda _, y: self.loss.value(zero, y), block.share[None]).sum()

    def block_terms(
        self, block: Block, W: Weights, b: Float[Array, " k"] | None
    ) -> tuple[Scalar, tuple[Weights, Float[Array, " k"]]]:
        """A block's part of the mean loss and of its gradient."""
        H = block.outputs(W, b)
        value = block.each(self.loss.value, H).sum(dtype=self.dtype)
        return value, block.pull_back(block.each(self.loss.gradient, H))

    def loss_and_gradient(self, theta: Theta) -> tuple[Scalar, Theta]:
        """The mean loss and its gradient, without the penalty, in one pass."""
        W, b = self.split(theta.astype(self.matrix.product_dtype))
        value, gradient = self.sum_blocks(lambda block: self.block_terms(block, W, b))
        return value, self.join(*gradient)

    def _per_entry(self, strength: ArrayLike | None) -> Theta:
        return jnp.full(self.shape, 0 if strength is None else strength, self.dtype)

    def _block(self, pick: Pick, share: Float[Array, " b"]) -> Block:
        y = pick(jnp.asarray(self.y))
        if y.ndim == 1 and self.loss.target != "classes":
            y = y[:, None]
        if jnp.issubdtype(y.dtype, jnp.floating):
            y = y.astype(self.matrix.product_dtype)
        return Block(self.matrix.rows(pick), y, share)
