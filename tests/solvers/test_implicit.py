"""Gradients through `solve`, against finite differences of whole fits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj
from tests.parts import NUCLEAR, counts_for
from tests.samples import classes

pytestmark = pytest.mark.usefixtures("x64")
X, Y = classes()
HELD_X, HELD_Y = classes(seed=1)
RANDOM = np.random.default_rng(0)


def softmax_under(**penalty):
    return sj.Problem(X, Y, 3, penalty=sj.Penalty(**penalty))


RIDGED = softmax_under(l2=0.05)


def closing_over(scale):
    return sj.Loss(lambda h, y: sj.cross_entropy(scale * h, y), shift_invariant=True)


# For each case: the problem as a function of one array, that array, and the solver.
CASES = {
    "l2": (lambda v: softmax_under(l2=v), 0.05, None),
    "l1": (lambda v: softmax_under(l1=v, l2=1e-3), 0.03, None),
    "l1 by owlqn": (lambda v: softmax_under(l1=v), 0.03, sj.OrthantWise()),
    "l2 per feature": (lambda v: softmax_under(l2=v), np.array([0.01, 0.1, 1, 3]), sj.LBFGS()),
    "weights": (lambda v: RIDGED.replace(weights=v), RANDOM.uniform(0.5, 2, 60), None),
    "X": (lambda v: RIDGED.replace(X=v), X, sj.LBFGS()),
    "X without a penalty": (lambda v: sj.Problem(v, Y, 3), X, None),
    "gamma": (lambda v: RIDGED.replace(loss=sj.FOCAL.replace(params={"gamma": v})), 1.5, None),
    "smoothing": (lambda v: RIDGED.replace(loss=sj.SOFTMAX.replace(label_smoothing=v)), 0.1, None),
    "a closure": (lambda v: RIDGED.replace(loss=closing_over(v)), 1.3, None),
    "group": (lambda v: softmax_under(regulariser=sj.GROUP, strength=v), 0.12, None),
    "a bound": (lambda v: softmax_under(l2=0.01, bounds=(-v, np.inf)), 0.2, None),
    "centre": (lambda v: RIDGED.replace(origin=v), RANDOM.normal(size=(3, 5)), None),
    "lasso": (
        lambda v: sj.Problem(X, v, 1, sj.SQUARED, sj.Penalty(l1=0.1)),
        X[:, 0] + RANDOM.normal(size=60),
        None,
    ),
    "offset": (lambda v: sj.Problem(X, counts_for(X), 1, sj.POISSON, offset=v), X[:, 1] ** 2, None),
    "ordinal": (lambda v: sj.Problem(X, Y, 2, sj.ORDINAL, sj.Penalty(l2=v)), 0.05, None),
}
QUICK = ("l2", "l1")


def outer(solution):
    """A function of all that can be differentiated."""
    H = HELD_X @ solution.weights + solution.intercept
    return jnp.mean(jnp.sin(H)) + solution.intercept[0] + solution.objective


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=() if c in QUICK else pytest.mark.slow) for c in CASES]
)
def test_a_gradient_through_a_fit_matches_finite_differences(case):
    make, at, solver = CASES[case]
    both = jax.jit(jax.value_and_grad(lambda v: outer(sj.solve(make(v), solver, tol=1e-13))))
    direction, step = np.random.default_rng(1).normal(size=np.shape(at)), 1e-4
    direction *= np.abs(at).mean() / np.abs(direction).mean()
    ahead, behind, here = (both(np.asarray(at + s * direction)) for s in (step, -step, 0))
    slope = float(ahead[0] - behind[0]) / (2 * step)
    assert abs(slope) > 1e-4
    assert float(np.sum(here[1] * direction)) == pytest.approx(slope, rel=2e-3)


def ridge(l2, weights=None, **options):
    problem = sj.Problem(X, Y * 1.0, 1, sj.SQUARED, sj.Penalty(l2=l2), weights, intercept=False)
    return sj.solve(problem, **options).weights[:, 0]


def ridge_by_algebra(l2, weights=None):
    shares = jnp.ones(60) / 60 if weights is None else weights / weights.sum()
    return jnp.linalg.solve(X.T * shares @ X + l2 * jnp.eye(4), X.T * shares @ Y)


@pytest.mark.slow
@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev, jax.hessian])
def test_every_mode_of_differentiation_works_under_vmap(derivative):
    strengths = np.array([0.01, 1.0])
    found, exact = (jax.vmap(derivative(f))(strengths) for f in (ridge, ridge_by_algebra))
    np.testing.assert_allclose(found, exact, rtol=1e-5)


@pytest.mark.slow
def test_a_row_without_weight_still_has_its_derivative():
    weights = np.r_[0, np.ones(59)]
    found, exact = (jax.jit(jax.jacrev(f, 1))(0.1, weights) for f in (ridge, ridge_by_algebra))
    assert abs(exact[:, 0]).max() > 1e-3
    np.testing.assert_allclose(found, exact, atol=1e-8)


@pytest.mark.slow
def test_a_fit_that_fell_short_has_no_gradient_and_spoils_no_other():
    def value(l2):
        return outer(sj.solve(softmax_under(l2=l2), sj.GradientDescent(), max_iterations=40))

    slopes = jax.jit(jax.vmap(jax.grad(value)))(np.array([1e-6, 0.3]))
    assert np.isnan(slopes).tolist() == [True, False]


def test_a_fit_without_a_known_optimum_refuses_to_be_differentiated():
    def value(l2):
        return sj.solve(softmax_under(l2=l2, regulariser=NUCLEAR)).objective

    with pytest.raises(sj.InputError, match="regulariser"):
        jax.grad(value)(0.1)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_steps():
    def memory(steps):
        gradient = jax.grad(lambda l2: ridge(l2, solver=sj.FISTA(), max_iterations=steps).sum())
        return jax.jit(gradient).lower(0.1).compile().memory_analysis().temp_size_in_bytes

    assert memory(1_000_000) == memory(10_000)  # The history holds so many steps.


@pytest.mark.slow
def test_a_fit_that_only_rounding_has_stalled_keeps_its_gradient():
    def lasso(l1):
        problem = sj.Problem(X, X[:, 0] + Y, 1, sj.SQUARED, sj.Penalty(l1=l1), intercept=False)
        solution = sj.solve(problem, tol=1e-15)
        return solution.weights[:, 0], solution

    slopes, solution = jax.jacfwd(lasso, has_aux=True)(1e-4)
    assert solution.status == sj.Status.STALLED
    exact = -np.linalg.solve(X.T @ X / 60, np.sign(solution.weights[:, 0]))
    np.testing.assert_allclose(slopes, exact)


@pytest.mark.slow
def test_nothing_of_an_unfinished_fit_has_a_silent_derivative_of_zero():
    def fields(lr, start):
        found = sj.solve(RIDGED, sj.GradientDescent(lr=lr), max_iterations=3, start=start)
        return found.weights, found.intercept, found.objective, found.gap, found.history[:, 1]

    slopes = jax.jit(jax.jacfwd(fields, (0, 1)))(0.1, np.ones((4, 3)))
    assert all(np.isnan(slope).all() for slope in jax.tree.leaves(slopes))


@pytest.mark.slow
def test_only_an_optimum_is_independent_of_the_rate_and_no_gap_is():
    def value(lr, field):
        found = sj.solve(softmax_under(l2=1.0), sj.GradientDescent(lr=lr), max_iterations=50)
        return getattr(found, field)

    rates = np.array([1e-3, 0.5])
    for derivative in (jax.grad, jax.hessian):
        slopes = jax.vmap(derivative(lambda lr: value(lr, "objective")))(rates)
        np.testing.assert_array_equal(slopes, [np.nan, 0])
    assert np.isnan(jax.grad(value)(0.5, "gap"))


@pytest.mark.slow
def test_a_rough_warm_start_does_not_spoil_the_gradient_of_the_fit_that_follows():
    def value(l2):
        problem = sj.Problem(X, Y * 1.0, 1, sj.SQUARED, sj.Penalty(l2=l2), intercept=False)
        return ridge(l2, start=sj.solve(problem, max_iterations=1)).sum()

    exact = jax.grad(lambda l2: ridge_by_algebra(l2).sum())(0.1)
    assert jax.grad(value)(0.1) == pytest.approx(float(exact), rel=1e-5)


@pytest.mark.slow
def test_one_optimum_of_many_has_no_derivative_in_its_start():
    def first_weight(start):
        wide = sj.Problem(X[:3], X[:3, 0] ** 2, 1, sj.SQUARED, intercept=False)
        solution = sj.solve(wide, start=start)
        return solution.weights[0, 0], solution.status

    slopes, status = jax.jit(jax.grad(first_weight, has_aux=True))(np.ones((4, 1)))
    assert status == sj.Status.CONVERGED
    assert np.isnan(slopes).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver", [lambda v: sj.SGD(lr=v), lambda v: sj.SGD(schedule=lambda step, steps: v)]
)
def test_sgd_has_the_derivative_of_its_steps(solver):
    @jax.jit
    def value(v):
        return sj.solve(RIDGED, solver(v)).objective

    difference = float(value(0.1 + 1e-5) - value(0.1 - 1e-5)) / 2e-5
    assert jax.grad(value)(0.1) == pytest.approx(difference, rel=1e-6)
