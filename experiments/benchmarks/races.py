"""Our default fit against scikit-learn: at each side's defaults, and to an equal objective."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sklearn.linear_model import LogisticRegression

import softmax_jax as sj
from experiments.benchmarks.harness import (
    Split,
    at_least,
    forget_compiled,
    in_turns,
    objective,
    timed,
)
from experiments.benchmarks.peers import ENOUGH_ITERATIONS, Arrival, at_its_best, scikit_learn_to

PATIENCE = 6  # The peer gets so many times as long as would meet the target.


class Targets(NamedTuple):
    """How many times as fast as the peer we aim to be in one race."""

    compiled: float | None = None
    first_call: float | None = None


NO_TARGETS = Targets()


def both_races(
    data: Split,
    l2: float,
    turns: int,
    *,
    at_defaults: Targets = NO_TARGETS,
    to_equal: Targets = NO_TARGETS,
    solver: dict[str, object] | None = None,
    peer_to: Callable[[float, Split, float, float], Arrival] = scikit_learn_to,
) -> Iterator[str]:
    """Each side's times and test accuracy, and our speed with and without compiling.

    Args:
        solver: Settings of the peer to race in place of its defaults. That is then the only race.
        peer_to: From our objective, the data, l2 and a patience, to the peer's best arrival there.
    """
    X, y, X_test, y_test = data
    settings = {"C": 1 / (l2 * len(y)), "max_iter": ENOUGH_ITERATIONS, **(solver or {})}
    peer = LogisticRegression(**settings)
    ours = functools.partial(sj.SoftmaxClassifier(l2=l2).fit, X, y)
    forget_compiled()  # An earlier race on data of this width may have compiled our programs.
    first, model = timed(ours)
    assert model.status_ == "converged"
    peer_fit, setting = at_its_best(data, lambda X: peer.fit(X, y), peer.solver)
    compiled, theirs = in_turns([ours, peer_fit], turns)
    goal, reached = (objective(m.coef_, m.intercept_, X, y, l2=l2) for m in (model, peer))

    def speeds(seconds: float, targets: Targets) -> Iterator[str]:
        yield at_least("  compiled", seconds / compiled, targets.compiled)
        yield at_least("  first call", seconds / first, targets.first_call)

    yield (
        f"ours, {X.shape[0]:,} × {X.shape[1]:,}: {compiled:.3g} s compiled, {first:.3g} s on a "
        f"first call, {model.history_[-1]['passes']} passes, objective {goal:.10f}, accuracy "
        f"{model.score(X_test, y_test):.2%}"
    )
    yield (
        f"{peer.solver} at tol {peer.tol:g} ({setting}): {theirs:.3g} s, {reached / goal - 1:.0e} "
        f"above the optimum, accuracy {peer.score(X_test, y_test):.2%}"
    )
    yield from speeds(theirs, at_defaults)
    if solver is None:
        patience = PATIENCE * max(theirs, compiled * (to_equal.compiled or 1))
        arrival = peer_to(goal, data, l2, patience)
        yield f"to an equal objective: {arrival}"
        yield from speeds(arrival.seconds, to_equal)
