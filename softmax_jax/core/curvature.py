"""Second derivatives of the mean loss, and the Newton step that is made from them."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.layout import Theta
from softmax_jax.core.linear_systems import solve_semidefinite
from softmax_jax.core.losses.loss import Loss, Scalar
from softmax_jax.core.matrix.block import Block, Columns
from softmax_jax.core.matrix.rows import Index
from softmax_jax.core.problem import Problem

# Products that sum over rows into a large square result want long blocks.
GRAM_ROWS = 1024
TILE = 128
# A block is sized for a gradient, and a Hessian holds far more for each row. So it takes a block in
# pieces of this size, counting so many copies of any k × k derivative from autodiff.
PIECE_BYTES, AUTODIFF_COPIES = 256_000_000, 4
# The most unknowns whose Newton step comes from the whole Hessian, and not from products with it.
DENSE_STEP, DENSE_STEP_OF_SPARSE_DATA = 4096, 1024


def gram(A: Float[Array, "s b"], B: Float[Array, "t b"]) -> Float[Array, "s t"]:
    """ABᵀ."""
    return jnp.einsum("sb,tb->st", A, B, precision="highest")


def hessian(
    problem: Problem,
    theta: Theta,
    entries: Int[Array, " s"],
    count: Int[Array, ""] | None = None,
    thinning: int = 1,
) -> Float[Array, "s s"]:
    """The Hessian of the mean loss in some entries of θ, numbered as in `theta.ravel()`.

    With `count`, only the first `count` entries are sure to be filled, so one compiled program
    serves working sets of any size at their own cost. Sorted entries are fastest. With `thinning`
    it is estimated from one dense row in so many, those with the most curvature first.
    """

    def block_part(block: Block, H: Columns) -> Float[Array, "s s"]:
        outputs, columns = jnp.divmod(entries, problem.shape[1])
        if problem.shared_weights:
            return shared_weights_hessian(problem, block, H, entries)
        if thinning > 1:
            importance = block.hessian_diagonals(problem.loss, H).sum(axis=0)
            room = len(importance) // thinning
            sample = block.sample(importance, room - 2 * math.sqrt(room))  # It may be larger.
            rows, factors = sample.rows[:room], sample.factors[:room]
            H, share = H[:, rows], block.share[rows] * factors
            block = block._replace(X=block.dense[rows], y=block.y[rows], share=share)
        if problem.matrix.sparse:
            block = block._replace(X=block.columns(columns))
            columns = jnp.arange(len(entries))
        else:
            block = block._replace(X=jnp.pad(block.dense, ((0, 0), (0, 1)), constant_values=1))
        in_block = outputs * block.dense.shape[1] + columns
        return block_hessian(problem.loss, block, H, in_block, count)

    lower = problem.sum_at(theta, block_part, GRAM_ROWS * thinning if len(entries) > TILE else 0)
    # As a `where`, this takes JAX 0.10 minutes to compile at some sizes.
    return jnp.tril(lower) + jnp.tril(lower, -1).T


def whole_hessian(problem: Problem, theta: Theta) -> Float[Array, "s s"]:
    """The Hessian of the mean loss and the L2 term, in all entries of θ."""
    return hessian(problem, theta, jnp.arange(theta.size)) + jnp.diag(problem.ridge().ravel())


def shared_weights_hessian(
    problem: Problem, block: Block, H: Columns, columns: Int[Array, " s"]
) -> Float[Array, "s s"]:
    """A block's part of `hessian` where a weight moves all outputs, and an intercept just one."""
    moves = jnp.vstack([jnp.ones(len(H), H.dtype), jnp.eye(len(H), dtype=H.dtype)])

    def along_moves(h: Array, y: Array) -> Float[Array, "moves moves"]:
        return gram(moves, jax.vmap(problem.loss.hessian_times, (None, None, 0))(h, y, moves))

    move = jnp.maximum(columns - problem.features + 1, 0)  # Each column's row of `moves`.

    def part(piece: Block, H: Float[Array, "k r"]) -> Float[Array, "s s"]:
        curvature, features = piece.each(along_moves, H), piece.dense.T
        of_weights = gram(features, features * curvature[0][move])
        of_intercepts = jax.lax.map(lambda row: jnp.sum(features * row[move], axis=1), curvature)
        return jnp.where(move[:, None] == 0, of_weights, of_intercepts[move])

    held = AUTODIFF_COPIES * len(moves) ** 2 + 2 * len(columns)
    return _sum_pieces(part, block._replace(X=block.columns(columns)), H, len(columns), held)


def block_hessian(
    loss: Loss,
    block: Block,
    H: Columns,
    entries: Int[Array, " s"],
    count: Int[Array, ""] | None = None,
) -> Float[Array, "s s"]:
    """At least the lower triangle of a block's part of `hessian`, at the outputs H."""

    def part(piece: Block, H: Float[Array, "k r"]) -> Float[Array, "s s"]:
        if piece.on_accelerator or len(entries) <= 2 * TILE:
            return _in_wide_products(loss, piece, H, entries)
        return _in_tiles(loss, piece, H, entries, count)

    held = 2 * len(entries) + (AUTODIFF_COPIES * len(H) ** 2 if loss.curvature is None else 0)
    return _sum_pieces(part, block, H, len(entries), held)


def _sum_pieces(
    part: Callable[[Block, Array], Float[Array, "s s"]],
    block: Block,
    H: Columns,
    size: int,
    held: int,
) -> Float[Array, "s s"]:
    """The sum of `part` over pieces of a dense block, if it holds `held` numbers for each row."""
    rows = len(block.share)
    count = min(math.ceil(rows * held * H.dtype.itemsize / PIECE_BYTES), rows)
    if count <= 1:
        return part(block, H)

    def cut(values: Array, mode: str = "edge") -> Array:
        padded = jnp.pad(values, [(0, -rows % count)] + [(0, 0)] * (values.ndim - 1), mode)
        return padded.reshape(count, len(padded) // count, *values.shape[1:])

    def add(total: Array, piece: tuple[Array, ...]) -> tuple[Array, None]:
        X, y, share, outputs = piece
        return total + part(block._replace(X=X, y=y, share=share), outputs.T), None

    pieces = cut(block.dense), cut(block.y), cut(block.share, "constant"), cut(H.T)
    return jax.lax.scan(add, jnp.zeros((size, size), H.dtype), pieces)[0]


def _in_wide_products(
    loss: Loss, block: Block, H: Columns, entries: Int[Array, " s"]
) -> Float[Array, "s s"]:
    """For an accelerator or few entries, where a loop costs more than tiles would spare.

    It takes two products for a loss that states its curvature, and otherwise one per output.
    """
    outputs, columns = jnp.divmod(entries, block.dense.shape[1])
    features = jax.lax.optimization_barrier(block.dense.T)[columns]  # So that rows are gathered.
    if loss.curvature is not None:
        of_diagonal, v = _curvature_factors(loss, block, H)
        D = features * of_diagonal[outputs]
        V = None if v is None else features * v[outputs]
        return jnp.where(outputs[:, None] == outputs, gram(D, D), 0 if V is None else -gram(V, V))
    full = block.each(jax.jacfwd(loss.gradient), H)

    def with_output(o: Index, out: Float[Array, "s s"]) -> Float[Array, "s s"]:
        weighted = features * full[o][outputs]
        if block.dense.shape[1] < len(entries):  # Then columns repeat, and each is needed once.
            product = gram(block.dense.T, weighted)[columns]
        else:
            product = gram(features, weighted)
        return jnp.where(outputs[:, None] == o, product, out)

    return jax.lax.fori_loop(0, len(H), with_output, jnp.zeros(2 * entries.shape, H.dtype))


def _in_tiles(
    loss: Loss,
    block: Block,
    H: Columns,
    entries: Int[Array, " s"],
    count: Int[Array, ""] | None,
) -> Float[Array, "s s"]:
    """For a processor: the lower triangle alone, in tiles that stay in cache."""
    size = len(entries)
    padded = jnp.pad(entries, (0, -size % TILE), mode="edge").reshape(-1, TILE)
    tiles = len(padded) if count is None else (count + TILE - 1) // TILE
    tile = _tile_function(loss, block, H, *jnp.divmod(padded, block.dense.shape[1]), tiles)
    rows, columns = (jnp.asarray(index) for index in np.tril_indices(len(padded)))

    def fill(index: Int[Array, ""], out: Float[Array, "p p"]) -> Float[Array, "p p"]:
        i, j = rows[index], columns[index]
        return jax.lax.dynamic_update_slice(out, tile(i, j), (i * TILE, j * TILE))

    zero = jnp.zeros((padded.size, padded.size), H.dtype)
    return jax.lax.fori_loop(0, tiles * (tiles + 1) // 2, fill, zero)[:size, :size]


def _tile_function(
    loss: Loss,
    block: Block,
    H: Columns,
    outputs: Int[Array, "tiles side"],
    columns: Int[Array, "tiles side"],
    tiles: Index,
) -> Callable[[Index, Index], Float[Array, "side side"]]:
    """Tile (i, j) of Σ s·x_c·x_c'·∂²ℓ/∂h_o∂h_o' over a block, for entries (o, c) and (o', c')."""
    features = block.dense.T
    if loss.curvature is None:
        full = block.each(jax.jacfwd(loss.gradient), H)

        def general(i: Index, j: Index) -> Float[Array, "side side"]:
            def one_output(o: Array) -> Float[Array, "side side"]:
                product = gram(features[columns[i]], features[columns[j]] * full[o][outputs[j]])
                return jnp.where(outputs[i][:, None] == o, product, 0)

            return jax.lax.map(one_output, jnp.arange(len(H))).sum(axis=0)

        return general

    def weighted(factor: Columns) -> Float[Array, "tiles side b"]:
        return jax.lax.fori_loop(
            0,
            tiles,
            lambda i, out: out.at[i].set(features[columns[i]] * factor[outputs[i]]),
            jnp.zeros((*columns.shape, len(block.share)), H.dtype),
        )

    D, V = jax.tree.map(weighted, _curvature_factors(loss, block, H))

    def structured(i: Index, j: Index) -> Float[Array, "side side"]:
        same = outputs[i][:, None] == outputs[j]
        zero = jnp.zeros(same.shape, H.dtype)
        within = jax.lax.cond(same.any(), lambda: gram(D[i], D[j]), lambda: zero)
        return jnp.where(same, within, zero if V is None else -gram(V[i], V[j]))

    return structured


def _curvature_factors(loss: Loss, block: Block, H: Columns) -> tuple[Columns, Columns | None]:
    """The root of the diagonal of diag(d) − vvᵀ, and v, both times the root of each row's share."""
    d, v = block.curvature(loss, H)
    root = jnp.sqrt(block.share).astype(H.dtype)
    # Subtracted row by row: after summing, a row of huge features would leave no digits.
    factors = jnp.sqrt(_diagonal(loss, d, v)), v
    return jax.tree.map(lambda factor: jnp.where(root == 0, 0, root * factor), factors)


def _diagonal(loss: Loss, d: Columns, v: Columns | None) -> Columns:
    """The diagonal of diag(d) − vvᵀ, for each row."""
    if v is None:
        return d
    if not loss.shift_invariant or v.dtype != jnp.float64:
        return jnp.maximum(d - v * v, 0)
    # z − z² loses its digits for a near-certain class. Each row of this Hessian sums to 0, so the
    # diagonal is also minus the sum of the other entries.
    certain = abs(v) > 0.75 * abs(v).sum(axis=0)
    others = jnp.where(certain, jnp.where(certain, 0, v).sum(axis=0), v.sum(axis=0) - v)
    return jnp.maximum(v * others, 0)


def hessian_diagonal(problem: Problem, theta: Theta) -> Theta:
    """The curvature of the mean loss along each entry of θ, in one pass."""

    def block_part(block: Block, H: Columns) -> Theta:
        curvature = block.hessian_diagonals(problem.loss, H)
        of_weights = curvature
        if problem.shared_weights:
            of_weights = block.each(problem.loss.hessian_times, H, jnp.ones_like(H))
        return problem.join(block.pull_back(of_weights, squared=True)[0], curvature.sum(axis=1))

    return problem.sum_at(theta, block_part)


def newton_step(
    problem: Problem,
    theta: Theta,
    g: Theta,
    most_passes: int,
    tolerance: float = 0.0,
    accuracy: Scalar | float = 0.0,
    moving: Bool[Array, "k d"] | None = None,
) -> tuple[Theta, Bool[Array, ""]]:
    """−H⁻¹g for the Hessian of the loss and the L2 term, and whether it was found.

    A large H is never formed. Conjugate gradients then stop at a residual of `tolerance` times g
    or of `accuracy`, both in the units that give H a unit diagonal. With `moving`, only those
    entries of θ take part.
    """
    ridge = problem.ridge()
    moves = jnp.ones(theta.shape, bool) if moving is None else moving
    if theta.size <= (DENSE_STEP_OF_SPARSE_DATA if problem.matrix.sparse else DENSE_STEP):
        H = whole_hessian(problem, theta)
        if moving is not None:
            H = jnp.where(moves.ravel() & moves.reshape(-1, 1), H, 0)
        return solve_semidefinite(H, -g.ravel()).reshape(g.shape), jnp.bool_(True)
    diagonal = hessian_diagonal(problem, theta) + ridge
    scale = jnp.where(moves & (diagonal > jnp.finfo(g.dtype).tiny), jax.lax.rsqrt(diagonal), 0)

    def times(v: Theta) -> Theta:
        bend = jax.jvp(lambda t: problem.loss_and_gradient(t)[1], (theta,), (scale * v,))[1]
        return scale * (bend + ridge * scale * v) + 8 * problem.rounding * v

    goal = jnp.maximum(tolerance * jnp.linalg.norm(scale * g), accuracy)
    found, _ = jax.scipy.sparse.linalg.cg(times, -scale * g, tol=0, atol=goal, maxiter=most_passes)
    return scale * found, jnp.linalg.norm(times(found) + scale * g) <= 10 * goal


def largest_eigenvalue(problem: Problem) -> tuple[Scalar, Int[Array, ""]]:
    """λmax of XᵀSX, the intercept's column included, by power iteration; and the passes taken."""

    def times(v: Float[Array, "1 d"], block: Block) -> Float[Array, "1 d"]:
        shares = block.share.astype(block.X.dtype)
        return problem.pull_back(block, block.changes(*problem.split(v)) * shares)

    def step(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        v, value, _, passes = carry
        image = problem.sum_blocks(functools.partial(times, v / jnp.linalg.norm(v)))
        return image, jnp.linalg.norm(image), value, passes + 1

    def growing(carry: tuple[Array, Array, Array, Array]) -> Array:
        _, value, before, passes = carry
        return (passes < 2) | ((value > before * (1 + 1e-6)) & (passes < 200))

    start = 1.5 + jnp.sin(jnp.arange(problem.shape[1], dtype=problem.dtype))[None]
    zero = jnp.zeros((), problem.dtype)
    _, value, _, passes = jax.lax.while_loop(growing, step, (start, zero, zero, jnp.int32(0)))
    return jnp.nan_to_num(value), passes
