"""A linear model on some data: the shapes of both, and the ways to the rows.

Solvers reach the rows only through `sum_blocks` and the few methods beside it, so none of them
knows whether the matrix is dense, sparse, streamed or spread over devices.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, Real

from softmax_jax.core.layout import Intercepts, Layout, Theta
from softmax_jax.core.losses.builtin import SOFTMAX
from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.matrix import block_size
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.matrix.passes import Pass, PerRow, Sum
from softmax_jax.core.matrix.rows import BlockRows, Dense, Index, Matrix, Stream
from softmax_jax.core.matrix.sparse import SparseRows, SparseValues
from softmax_jax.core.penalty import Penalty, Weights
from softmax_jax.core.pytree import Pytree, static
from softmax_jax.core.softmax import require_shape
from softmax_jax.errors import InputError

MOST_GATHERED_BLOCKS = 64  # In `each_row`, every block adds an array with all rows.


def default_platform() -> str:
    """Where JAX puts new arrays, such as "cpu" or "gpu". `jax.default_device` changes that."""
    named = jax.config.values["jax_default_device"]
    return getattr(named, "platform", named) or jax.default_backend()


class ModelOnData(Pytree):
    """The fields of a `Problem`, and those of its methods that do not depend on its objective.

    `Problem` describes the fields that its users give. These say how the products are run:

    Attributes:
        precision: The type of θ and of sums over rows. By default, that of the products.
        mesh: Devices that hold equal parts of X's rows, the last part padded.
        filled: If set, the arrays are buffers with so many real rows. The rest have the weight 0,
            and passes skip them. It is a leaf, so another number of rows compiles nothing.
        platform: Where X lies, such as "cpu" or "gpu", if not on JAX's default platform.
        models: How many a `vmap` takes through each pass together. Blocks leave room for them all.
    """

    X: Dense | Matrix
    y: Real[ArrayLike, "m ..."]
    outputs: int = static()
    loss: Loss = SOFTMAX
    penalty: Penalty = Penalty()
    weights: Real[ArrayLike, " m"] | None = None
    intercept: bool = static(default=True)
    precision: DTypeLike | None = static(default=None)
    mesh: Mesh | None = static(default=None)
    autodiff: bool = static(default=False)
    offset: Real[ArrayLike, "m ..."] | None = None
    origin: Float[ArrayLike, "..."] | None = None
    filled: Int[Array, ""] | np.int32 | None = None
    platform: str | None = static(default=None)
    models: int = static(default=1)

    @property
    def matrix(self) -> Matrix:
        """The features as a `Matrix`."""
        return self.X if isinstance(self.X, Matrix) else Matrix(self.X)

    @property
    def rows(self) -> int:
        """The number of rows, m, or the capacity of their buffers."""
        return np.shape(self.y)[0]

    @property
    def real_rows(self) -> Any:
        """m without any padding. Within a compiled program it is traced, if there are buffers."""
        return self.rows if self.filled is None else self.filled

    @property
    def pass_size(self) -> int:
        """The multiplications in a product with all rows. It is for use outside of programs."""
        return int(self.real_rows) * math.prod(self.shape)

    @property
    def on_accelerator(self) -> bool:
        """Whether the products run on a GPU or the like."""
        return (self.platform or default_platform()) != "cpu"

    @property
    def dense_on_one_device(self) -> bool:
        """Whether X is one array: not sparse, streamed or spread."""
        return self.mesh is None and not isinstance(self.matrix.values, SparseValues | Stream)

    @property
    def features(self) -> int:
        """The number of features, n."""
        return self.matrix.features

    @property
    def layout(self) -> Layout:
        """Where the weights and the intercepts lie in θ."""
        return Layout(self.features, self.outputs, self.intercept, self.shared_weights)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of θ."""
        return self.layout.shape

    @property
    def weight_shape(self) -> tuple[int, int]:
        """The shape of W as users see it: n × k, or for ordered classes n × 1."""
        return self.features, self.shape[0]

    @property
    def shared_weights(self) -> bool:
        """Whether all outputs have the same weights, and differ only in their intercepts."""
        return self.loss.ordered

    @property
    def dtype(self) -> jnp.dtype:
        """The type of θ."""
        return jnp.result_type(self.precision or self.matrix.product_dtype)

    @property
    def rounding(self) -> float:
        """The relative error of one operation in a product."""
        return float(jnp.finfo(self.matrix.product_dtype).eps)

    def check_shapes(self) -> None:
        """Refuse arrays that do not fit together, and would be broadcast or cut short."""
        if isinstance(self.X, Matrix):  # Those come from data that has been checked.
            return
        if jnp.ndim(self.X) != 2:
            raise InputError(f"X must have a row per example, not the shape {jnp.shape(self.X)}.")
        m, k = len(self.X), self.outputs
        label_per_row = self.loss.target == "classes" or k == 1
        targets = [(m,), (m, k)] if label_per_row else [(m, k)]
        if self.loss.target == "real" and not self.loss.quadratic:  # y need not match h.
            targets = [(m, *jnp.shape(self.y)[1:])]
        if self.shared_weights and not self.intercept:
            raise InputError("The thresholds between ordered classes need intercept=True.")
        require_shape("y", self.y, *([(m,)] if self.shared_weights else targets))
        if self.offset is not None:
            require_shape("The offset", self.offset, (m,), (m, 1), (m, k))
        if self.origin is not None:
            require_shape("The origin", self.origin, self.shape)
        if self.weights is not None:
            require_shape("The sample weights", self.weights, (m,))

    def example(self) -> tuple[Float[np.ndarray, " k"], Real[np.ndarray, "..."]]:
        """Zeros with the shapes and types of one example's outputs and target."""
        y = jax.eval_shape(self._targets)
        return np.zeros(self.outputs, self.dtype), np.zeros(y.shape[1:], y.dtype)

    def with_products(self, dtype: DTypeLike) -> Self:
        """The same problem, multiplied in another precision. θ keeps its own."""
        return self.replace(X=self.matrix.replace(dtype=jnp.dtype(dtype)), precision=self.dtype)

    def in_precision(self, dtype: DTypeLike) -> Self:
        """The same problem, wholly in another precision."""
        return self.with_products(dtype).replace(precision=jnp.dtype(dtype))

    def split(self, theta: Theta) -> tuple[Weights, Intercepts]:
        """θ as weights and intercepts."""
        return self.layout.split(theta)

    def join(self, W: Weights, b: Intercepts) -> Theta:
        """Weights and intercepts as θ."""
        return self.layout.join(W, b)

    def mean_squares(self) -> Float[Array, "1 d"]:
        """The weighted mean square of each column, or 1 for a column of zeros. It takes a pass."""
        squares = self.sum_blocks(
            lambda block: self.pull_back(block, block.share.astype(block.X.dtype)[None], True)
        )
        return jnp.where(squares > 0, squares, 1)

    def shares(self) -> Float[Array, " m"]:
        """Each row's share of the mean: sᵢ / Σ sᵢ."""
        if self.weights is None:
            return jnp.full(self.rows, 1 / self.rows, self.dtype)
        weights = jnp.asarray(self.weights, self.dtype)
        return weights / weights.sum()

    def block_rows(self, least: int = 0) -> int:
        """How many rows a pass takes at a time."""
        values = self.matrix.values
        if isinstance(values, SparseValues):
            return values.by_row.lines
        itemsize = self.matrix.product_dtype.itemsize
        if self.on_accelerator:
            best = block_size.on_accelerator(self.features, self.outputs, self.models, itemsize)
        else:
            best = block_size.on_processor(self.shape, self.outputs, self.models, itemsize)
        if self.filled is None:
            return min(max(best, least), self.rows)
        return block_size.in_buffer(best, least, self.rows, self.on_accelerator)

    def sum_blocks(
        self,
        function: Callable[[Block], Sum],
        least_rows: int = 0,
        add: Callable[[Sum, Sum], Sum] | None = None,
    ) -> Sum:
        """One pass over the data: the sum of `function` over blocks of rows, in θ's precision.

        On one device, `add` can join the blocks' results in another way. It starts from zeros.
        """
        self.check_shapes()
        weights = jnp.full(self.rows, 1 if self.weights is None else self.weights, self.dtype)
        total = self.rows if self.weights is None else weights.sum()

        def terms(X: BlockRows, own: PerRow, first: Index) -> Sum:
            block = self._block(X, self._for_loss(own.y), own.weights / total, own.offset)
            found = function(block._replace(first=first))
            return jax.tree.map(lambda term: term.astype(self.dtype), found)

        per_row = PerRow(self.given_targets(slice(None)), weights, self._offsets())
        return self._pass.sum_blocks(terms, per_row, self.block_rows(least_rows), add)

    def sum_at(
        self, theta: Theta, function: Callable[[Block, Columns], Sum], least_rows: int = 0
    ) -> Sum:
        """`sum_blocks` for a function that also gets the block's outputs at θ."""
        W, b = self.split(theta)
        return self.sum_blocks(lambda block: function(block, block.outputs(W, b)), least_rows)

    def pull_back(self, block: Block, G: Columns, squared: bool = False) -> Theta:
        """`Block.pull_back`, laid out as θ is."""
        return self.join(*block.pull_back(G, squared))

    def block_of(self, rows: Int[Array, " b"], share: Float[Array, " b"], distinct: bool) -> Block:
        """Some rows of data that is not spread over devices."""
        X = self.matrix.take(rows, distinct)
        return self._block(X, self._targets(rows), share, self._offsets(rows))

    def of_rows(self, rows: Int[Array, " b"], distinct: bool) -> Self:
        """The problem on some rows alone: dense, on every device, and without sample weights."""

        def own_rows(X: BlockRows, own: Any) -> Float[Array, "b n"]:
            dense = X.columns(jnp.arange(self.features)) if isinstance(X, SparseRows) else X
            return jnp.where(jnp.reshape(own, (-1, 1)), dense, 0)

        X = self._pass.sum_holders(own_rows, rows, distinct)
        y = self.given_targets(rows)
        whole = {"weights": None, "mesh": None, "filled": None, "precision": self.dtype}
        return self.replace(X=X, y=y, offset=self._offsets(rows), **whole)

    def given_targets(self, rows: Any) -> Real[Array, "b ..."]:
        """The targets of some rows, in 32 bits where a user's code has no wider types."""
        y = jnp.asarray(self.y)[rows]
        return y.astype(jax.dtypes.canonicalize_dtype(y.dtype))

    def mean(self, function: Callable[..., Any], theta: Theta) -> Any:
        """The weighted mean over rows of `function(h, y)`."""

        def total(block: Block, H: Columns) -> Any:
            return jax.tree.map(lambda v: v.sum(axis=-1, dtype=self.dtype), block.each(function, H))

        return self.sum_at(theta, total)

    def each_row(self, function: Callable[..., Array], theta: Theta) -> Float[Array, "m ..."]:
        """`function(h, y)` for every row. It is 0 for a row of weight 0."""

        def in_place(block: Block, H: Columns) -> Array:
            values = jax.vmap(function, (1, 0))(H, block.y)
            rows = jnp.where(block.share > 0, block.first + jnp.arange(len(values)), self.rows)
            blank = jnp.zeros((self.rows, *values.shape[1:]), values.dtype)
            return blank.at[rows].set(values, mode="drop")

        return self.sum_at(theta, in_place, self.rows // MOST_GATHERED_BLOCKS)

    @property
    def _pass(self) -> Pass:
        return Pass(self.matrix, self.rows, self.mesh, self.filled)

    def _block(self, X: BlockRows, y: Array, share: Array, offset: Array | None) -> Block:
        origin = None if self.origin is None else self.split(jnp.asarray(self.origin, self.dtype))
        offset, on_accelerator = None if offset is None else offset.T, self.on_accelerator
        if isinstance(X, SparseRows):
            X = X.replace(on_accelerator=on_accelerator)
        return Block(X, y, share, offset, origin, self.shared_weights, on_accelerator)

    def _targets(self, rows: Any = slice(None)) -> Real[Array, "b ..."]:
        return self._for_loss(self.given_targets(rows))

    def _for_loss(self, y: Real[Array, "b ..."]) -> Real[Array, "b ..."]:
        if y.ndim == 1 and not self.loss.takes_class_numbers:
            y = y[:, None]
        return y.astype(self.matrix.product_dtype) if jnp.issubdtype(y.dtype, jnp.floating) else y

    def _offsets(self, rows: Any = slice(None)) -> Float[Array, "b offsets"] | None:
        if self.offset is None:
            return None
        return jnp.asarray(self.offset, self.dtype).reshape(self.rows, -1)[rows]
