"""A status says what happened: a flat start has not converged, nor has a falling loss diverged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj
from tests.samples import classes

pytestmark = pytest.mark.optimised

X, Y = classes()
LINE = X @ [1, 0.5, 0, -0.5]
FAR_START = 300 * np.random.default_rng(0).normal(size=(4, 3))


def of_residual(function):
    return sj.Loss(lambda h, y: jnp.sum(function(h - y)), target="real")


TUKEY = of_residual(lambda r: 1 - (1 - jnp.minimum((r / 5) ** 2, 1)) ** 3)
DEAD_ZONE = of_residual(lambda r: jnp.maximum(abs(r) - 1, 0) ** 2)
QUARTIC = of_residual(lambda r: r**4)
PHASE = sj.Loss(lambda h, y: jnp.sum((h**2 - y) ** 2), target="real")
CAUCHY = of_residual(lambda r: jnp.log1p(r**2))


@pytest.mark.slow
def test_the_top_of_a_bounded_loss_is_no_optimum_but_its_floor_is():
    on_top = sj.fit(X, LINE + 500, loss=TUKEY)
    assert on_top.status == "stalled"
    assert "give a start" in on_top.notes[0]
    with_outliers = sj.fit(X, LINE + 500 * (np.arange(60) < 6), loss=TUKEY)
    assert (with_outliers.status, with_outliers.objective) == ("converged", pytest.approx(0.1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "targets", "options", "status"),
    [
        (TUKEY, LINE + 500, {"l2": 0.1, "intercept": False, "solver": "fista"}, "stalled"),
        (TUKEY, np.c_[LINE, LINE + 500], {}, "stalled"),
        (PHASE, LINE**2, {"l2": 0.01, "solver": "lbfgs"}, "stalled"),
        (DEAD_ZONE, LINE / 100, {}, "converged"),
        (QUARTIC, 0 * LINE, {"l2": 0.1}, "converged"),
    ],
)
def test_a_start_without_a_slope_has_converged_only_at_a_minimum(loss, targets, options, status):
    result = sj.fit(X, targets, loss=loss, **options)
    assert result.status == status


@pytest.mark.slow
def test_solve_tells_a_maximum_from_a_minimum_where_the_rows_cancel():
    """Each row comes with the targets ±c. Their Cauchy loss at 0 is a minimum only if c < 1."""

    def status(c):
        rows = np.repeat([[1.0], [2], [-4]], 2, axis=0)
        return sj.solve(sj.Problem(rows, c * np.tile([1, -1], 3), 1, CAUCHY)).status

    found = jax.vmap(status)(np.array([0.5, 3]))
    assert found.tolist() == [sj.Status.CONVERGED, sj.Status.STALLED]


@pytest.mark.slow
def test_from_a_poor_start_only_a_growing_loss_has_diverged():
    settings = {"start": FAR_START, "l2": 0, "epochs": 2, "batch_size": 20}
    swept = sj.sweep(X, Y, lr=[1e-9, 0.1, 1e5], **settings)
    assert [trial["status"] for trial in swept.trials] == ["finished", "finished", "diverged"]
    assert swept.trials[1]["objective"] > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver",
    [sj.GradientDescent(lr=0.1), pytest.param(sj.LBFGS(), marks=pytest.mark.slow)],
)
def test_an_unfinished_solve_from_a_poor_start_has_not_diverged(solver):
    solution = sj.solve(sj.Problem(X, Y, 3), solver, max_iterations=1, start=FAR_START)
    assert solution.objective > 100
    assert solution.status == sj.Status.MAX_ITERATIONS


@pytest.mark.slow
def test_a_warm_start_on_other_data_has_not_diverged():
    estimator = sj.LinearRegressor(l2=0.1, warm_start=True).fit(X, 1e3 * LINE)
    with pytest.warns(UserWarning, match="ran out of iterations"):
        estimator.set_params(max_iter=1).fit(X, LINE)
    assert estimator.objective_ > 1e3
