"""Blocked steps: the same SGD, which reads and writes the weights once for many minibatches.

A step adds multiples of its rows to the weights. So what it does to the outputs of later rows
follows from the rows' inner products, which all trials share, and the weights can wait until the
block ends. This is s-step SGD (Devarakonda and Demmel, 2020); docs/mathematics.md derives it.

The state is W and, under momentum, the velocity. Tuples here have an entry for each.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from softmax_jax.core.losses.loss import Loss
from softmax_jax.core.losses.ordinal import uncrossed
from softmax_jax.core.matrix.block import Block
from softmax_jax.core.problem import Problem
from softmax_jax.core.products import forward
from softmax_jax.core.pytree import static
from softmax_jax.solvers.state import State
from softmax_jax.solvers.stochastic.minibatches import each_batch
from softmax_jax.solvers.stochastic.sgd import SGD

PerRow = tuple[Float[Array, "r rows"], ...]
Intercepts = tuple[Float[Array, " k"], ...]


class Change(NamedTuple):
    """What some steps add to the state, in terms of the state before them and of their rows.

    It is kept as a change and not as a new state, since 1 − lr·l2 would round a weak penalty away.

    Attributes:
        of_state: Entry (i, j) is how much of part j of the state is added to part i. It is None
            for plain SGD without a penalty, where that is 0.
        of_rows: How much of each row is added to each part.
    """

    of_state: Float[Array, "parts parts"] | None
    of_rows: PerRow

    def carried(self, state: tuple[Array, ...]) -> tuple[Array, ...]:
        """What is left of a state, or of anything linear in it, without the rows' share."""
        if self.of_state is None:
            return state
        return _moved(state, self.of_state, state)

    def followed_by(self, later: "Change", first_row: Int[Array, ""]) -> "Change":
        """This change and then another, whose rows are those from `first_row` on."""
        of_rows = tuple(
            jax.lax.dynamic_update_slice_in_dim(earlier, own, first_row, axis=1)
            for earlier, own in zip(later.carried(self.of_rows), later.of_rows, strict=True)
        )
        if self.of_state is None or later.of_state is None:
            return Change(None, of_rows)
        return Change(jnp.stack(later.carried(tuple(self.of_state))) + later.of_state, of_rows)


class Steps(NamedTuple):
    """Consecutive minibatches, with all that their steps need to know.

    Attributes:
        block: Their targets, shares and offsets.
        gram: The inner products of their rows.
        products: Those of the rows with the state, as it is before the first of these steps.
        for_weights: For each batch, the first of its `step_matrices`.
        for_intercepts: The same without the penalty.
    """

    block: Block
    gram: Float[Array, "rows rows"]
    products: PerRow
    for_weights: Float[Array, "batches parts inputs"]
    for_intercepts: Float[Array, "batches parts inputs"]

    def some(self, first: Int[Array, ""], count: int, earlier: Change) -> "Steps":
        """So many of these steps from `first` on, after those before them have made a change."""
        size = len(self.gram) // len(self.for_weights)

        def own_rows(array: Array, axis: int = -1) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, first * size, count * size, axis)

        block, with_all = self.block, own_rows(self.gram, 0)
        offset = jax.tree.map(own_rows, block.offset)
        block = block._replace(y=own_rows(block.y, 0), share=own_rows(block.share), offset=offset)
        carried = earlier.carried(tuple(map(own_rows, self.products)))
        products = tuple(
            own + forward(of_rows, with_all)
            for own, of_rows in zip(carried, earlier.of_rows, strict=True)
        )
        matrices = (
            jax.lax.dynamic_slice_in_dim(each, first, count)
            for each in (self.for_weights, self.for_intercepts)
        )
        return Steps(block, own_rows(with_all), products, *matrices)


class BlockedSGD(SGD):
    """Plain SGD, momentum or Nesterov's, under at most an L2 penalty of one strength.

    Attributes:
        levels: The minibatches in a block, then in its parts, and so on. Each divides the one
            before it. Parts do for a block what blocks do for the weights.
    """

    levels: tuple[int, ...] = static(kw_only=True)

    @property
    def can_pause(self) -> bool:
        return True

    @property
    def batches_at_once(self) -> int:
        return self.levels[0]

    def step(self, problem: Problem, state: State) -> State:
        rows, shares, first, last = state.batches or self.batches(problem, state.iteration)
        count, earlier = self.batches_at_once, state.iteration * len(rows)
        padding = (0, -len(rows) % count), (0, 0)
        rows, shares = (jnp.pad(a, padding).reshape(-1, count, a.shape[1]) for a in (rows, shares))

        def of_block(place: Array, held: Problem, own: Int[Array, " rows"], carry: Any) -> Any:
            places = place * count + jnp.arange(count, dtype=jnp.int32)
            taken = (first <= places) & (places < last)
            share = jnp.where(taken[:, None], shares[place], 0).ravel()
            block = held.block_of(own, share, distinct=self.sampling != "replacement")
            return self._after_block(problem, block, earlier + places, taken, *carry)

        _, memory = state.memory
        velocity = optax.tree.get(memory, "trace")
        parts = [problem.split(state.theta), *([velocity] if velocity else [])]
        start = tuple(W for W, _ in parts), tuple(b for _, b in parts if b is not None)
        blocks = first // count, jnp.where(last > first, -(-last // count), 0)
        weights, b = each_batch(problem, of_block, start, rows.reshape(len(rows), -1), *blocks)
        params, *velocities = zip(weights, b or [None] * len(weights), strict=True)
        memory = optax.tree.set(memory, trace=velocities[0]) if velocity else memory
        return state.replace(
            theta=problem.join(*params), memory=(None, memory), passes=state.passes + 1
        )

    def step_matrices(
        self, problem: Problem, number: Int[Array, ""], parts: int
    ) -> tuple[Float[Array, "parts inputs"], Float[Array, "parts inputs"]]:
        """How a step changes the state, from the state and the loss's gradient, for W and for b.

        The optimizer is linear and treats each weight alone. So this is its step on unit vectors.
        """
        weight, *velocity, slope = jnp.eye(parts + 1, dtype=problem.dtype)
        optimizer, params = self.optimizer_at(problem, number), (weight, weight)
        memory = optimizer.init(params)
        memory = optax.tree.set(memory, trace=(*velocity, *velocity)) if velocity else memory
        slopes = problem.penalty.smooth_gradient(weight, slope), slope
        change, memory = optimizer.update(slopes, memory, params)
        if not velocity:
            return change[0][None], change[1][None]
        after = optax.tree.get(memory, "trace")
        for_weights, for_intercepts = (
            jnp.stack([own, later - velocity[0]]) for own, later in zip(change, after, strict=True)
        )
        return for_weights, for_intercepts

    def _after_block(
        self,
        problem: Problem,
        block: Block,
        numbers: Int[Array, " batches"],
        taken: Bool[Array, " batches"],
        weights: tuple[Float[Array, "r n"], ...],
        intercepts: Intercepts,
    ) -> tuple[tuple[Float[Array, "r n"], ...], Intercepts]:
        """The state after those of a block's minibatches that are to be taken."""
        matrices = jax.vmap(lambda one: self.step_matrices(problem, one, len(weights)))(numbers)
        matrices = jax.tree.map(lambda each: jnp.where(taken[:, None, None], each, 0), matrices)
        if block.origin is not None:
            block = block._replace(offset=block.outputs(*problem.split(jnp.zeros(problem.shape))))
        products = tuple(block.changes(W, None) for W in weights)
        steps = Steps(*_with_finite_gram(block), products, *matrices)
        forgets = len(weights) > 1 or problem.penalty.l2 is not None
        change, intercepts = _change(problem.loss, steps, intercepts, self.levels[1:], forgets)
        added = (block.pull_back(of_rows)[0] for of_rows in change.of_rows)
        return tuple(map(jnp.add, change.carried(weights), added)), intercepts


def _with_finite_gram(block: Block) -> tuple[Block, Float[Array, "rows rows"]]:
    """A row whose square overflows does no harm if it has no share, and otherwise gives NaN."""
    gram = block.gram()
    is_lost = ~jnp.isfinite(jnp.diag(gram)) & (block.share != 0)
    block = block._replace(share=jnp.where(is_lost, jnp.nan, block.share))
    return block, jnp.where(jnp.isfinite(gram), gram, 0)


def _change(
    loss: Loss, steps: Steps, intercepts: Intercepts, levels: tuple[int, ...], forgets: bool
) -> tuple[Change, Intercepts]:
    """What some steps do to the weights, and the intercepts after them, a part at a time."""
    batches, parts, _ = steps.for_weights.shape
    if batches == 1:
        return _one_step(loss, steps, intercepts, forgets)
    count = levels[0] if levels else 1
    size = count * len(steps.gram) // batches

    def add_part(place: Array, carry: tuple[Change, Intercepts]) -> tuple[Change, Intercepts]:
        earlier, intercepts = carry
        part = steps.some(place * count, count, earlier)
        own, intercepts = _change(loss, part, intercepts, levels[1:], forgets)
        return earlier.followed_by(own, place * size), intercepts

    of_state = jnp.zeros((parts, parts), steps.gram.dtype) if forgets else None
    none = Change(of_state, tuple(map(jnp.zeros_like, steps.products)))
    return jax.lax.fori_loop(0, batches // count, add_part, (none, intercepts))


def _one_step(
    loss: Loss, step: Steps, intercepts: Intercepts, forgets: bool
) -> tuple[Change, Intercepts]:
    block, (matrix,), H = step.block, step.for_weights, step.products[0]
    H = H + intercepts[0][:, None] if intercepts else H
    slopes = block.slopes(loss, H if block.offset is None else H + block.offset)
    if intercepts:
        intercepts = _moved(intercepts, step.for_intercepts[0], (*intercepts, slopes.sum(axis=1)))
    if loss.ordered:
        intercepts = uncrossed(intercepts[0]), *intercepts[1:]
    of_rows = tuple(factor * block.for_weights(slopes) for factor in matrix[:, -1])
    return Change(matrix[:, :-1] if forgets else None, of_rows), intercepts


def _moved(
    state: tuple[Array, ...], matrix: Float[Array, "parts inputs"], inputs: tuple[Array, ...]
) -> tuple[Array, ...]:
    """state + matrix·inputs, where each entry of the two vectors is an array."""
    return tuple(
        own + sum(map(jnp.multiply, factors, inputs))
        for own, factors in zip(state, matrix, strict=True)
    )
