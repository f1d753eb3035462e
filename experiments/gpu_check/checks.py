"""Each kind of job: with its defaults on the default device, against float64 on the processor."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

import softmax_jax as sj
from softmax_jax.runtime.cache import cache_folder
from softmax_jax.runtime.compilation import forget_programs
from softmax_jax.solvers.stochastic.blocked import BlockedSGD

# Rows, features and classes. The larger is enough for a fit to take its steps in float32.
SMALL, LARGE = (2000, 12, 4), (40_000, 128, 8)
# The largest difference that passes, as a share of the largest expected value.
TOLERANCES = {
    "objective": 2e-6,  # A default fit is within 1e-6 of the optimum.
    "weights": 1e-2,  # Weights that reach such an objective are within about its root.
    "standard_errors": 1e-3,
    "held_out_scores": 5e-3,
    "trial_losses": 1e-5,  # Both sides take the same steps, so only rounding differs.
    "epochs_run": 0,
    "gradient": 1e-5,  # Products in TF32 would miss this.
    "float32_objective": 2e-4,  # In float32, `solve` stops at a gap of 1e-4.
    "implicit_gradient": 5e-2,
}
L2 = 1e-3

Measured = dict[str, Any]


class Sample(NamedTuple):
    """Features in float32, the outputs of a true model, and classes drawn from that model.

    Attributes:
        dtype: What sweeps and pure functions compute in. They take it from their features.
        tol: That of fits. Under a tight one they take all their steps in float64.
    """

    X: np.ndarray
    outputs: np.ndarray
    y: np.ndarray
    dtype: str = "float32"
    tol: float = 1e-6

    @classmethod
    def drawn(cls, rows: int, features: int, classes: int) -> "Sample":
        """The same numbers on every call. Half of the features have no effect."""
        random = np.random.default_rng(0)
        X = random.standard_normal((rows, features), np.float32)
        W = random.normal(size=(features, classes)) * (np.arange(features) % 2)[:, None]
        outputs = X @ W * np.sqrt(2 / features)
        return cls(X, outputs, (outputs + random.gumbel(size=outputs.shape)).argmax(axis=1))

    @property
    def noisy(self) -> np.ndarray:
        """The outputs with logistic noise."""
        return self.outputs + np.random.default_rng(1).logistic(size=self.outputs.shape)


def compared(check: Callable[[Sample], Measured], large: bool) -> Iterator[dict[str, Any]]:
    """How far a check's results on the default device lie from those on the processor."""
    sample = Sample.drawn(*(LARGE if large else SMALL))
    with jax.default_device(jax.devices()[0]):  # Otherwise a small job would go to the processor.
        found = check(sample)
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        expected = check(sample._replace(dtype="float64", tol=1e-10))
    differences = {name: difference(found[name], right) for name, right in expected.items()}
    yield {
        "passed": all(size <= TOLERANCES[name] for name, size in differences.items()),
        "differences": {name: f"{size:.1e}" for name, size in differences.items()},
        "tolerances": {name: TOLERANCES[name] for name in differences},
    }


def difference(found: Any, expected: Any) -> float:
    """The largest difference, as a share of the largest expected value. NaN never passes."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    if found.shape != expected.shape:
        return np.inf
    return float(abs(found - expected).max() / abs(expected).max())


def ended_here(result: sj.Result, status: str = "converged") -> sj.Result:
    """The result, if it has this status and was trained on the device that was asked for."""
    device = jax.config.values["jax_default_device"]
    assert result.run["device"].startswith(device.device_kind), f"It ran on {result.run['device']}."
    assert result.status == status, f"It ended as {result.status} on {device.device_kind}."
    return result


def optimum(sample: Sample, **options: Any) -> Measured:
    """The objective and the weights of a fit."""
    result = ended_here(sj.fit(sample.X, sample.y, tol=sample.tol, **options))
    return {"objective": result.objective, "weights": result.model.coef}


def trials(sample: Sample, **options: Any) -> Measured:
    """How each trial of a sweep ends."""
    grid = {"lr": [0.01, 0.1], "batch_size": 100, "epochs": 2, "metric": "loss"} | options
    result = ended_here(sj.sweep(sample.X.astype(sample.dtype), sample.y, **grid), "finished")
    return {
        "trial_losses": [trial["validation_loss"] for trial in result.trials],
        "epochs_run": [trial["epochs_run"] for trial in result.trials],
    }


TARGETS: dict[str, Callable[[Sample], np.ndarray]] = {
    "softmax": lambda sample: sample.y,
    "focal": lambda sample: sample.y,
    "logistic": lambda sample: 1 * (sample.noisy[:, 0] > 0),
    "multilabel": lambda sample: 1 * (sample.noisy > 0),
    "ordinal": lambda sample: np.digitize(sample.noisy[:, 0], [-1, 0, 1]),
    "squared": lambda sample: sample.noisy[:, 0],
    "poisson": lambda sample: np.random.default_rng(1).poisson(np.exp(sample.outputs[:, 0] / 2)),
}


def with_loss(loss: str, sample: Sample) -> Measured:
    """One of the losses that come with the package, under an L2 penalty."""
    return optimum(sample._replace(y=TARGETS[loss](sample)), loss=loss, l2=L2)


def l1(sample: Sample) -> Measured:
    """An L1 penalty, for which a card has another solver than the processor."""
    return optimum(sample, l1=3e-3, l2=L2)


def group_lasso(sample: Sample) -> Measured:
    """A penalty on the length of each feature's weights."""
    return optimum(sample, regulariser="group", strength=5e-3)


def standard_errors(sample: Sample) -> Measured:
    """An unpenalised fit, which needs the whole Hessian."""
    result = ended_here(sj.fit(sample.X[:, :60], sample.y, l2=0, tol=sample.tol))
    errors = [row["standard_error"] for row in result.coefficients()]
    return {"objective": result.objective, "standard_errors": [e for e in errors if e is not None]}


def sparse(sample: Sample) -> Measured:
    """A fit and a sweep on a matrix that is 2% full. Both must repeat bit for bit."""
    random, rows = np.random.default_rng(2), len(sample.y) // 2
    X = scipy.sparse.random_array((rows, 2000), density=0.02, format="csr", dtype="f4", rng=random)
    sample = sample._replace(X=X, y=(X @ random.normal(size=(2000, 4))).argmax(axis=1))
    first, second = (optimum(sample, l2=L2) | trials(sample) for _ in range(2))
    np.testing.assert_equal(first, second, "The same job gave other numbers a second time.")
    return first


def streamed(sample: Sample) -> Measured:
    """A fit and a sweep on data that takes over half of the memory budget."""
    budget = max(sample.X.nbytes, 100_000)
    fitted = optimum(sample, l2=L2, max_memory=budget)
    return fitted | trials(sample, max_memory=budget)


def own_loss(sample: Sample) -> Measured:
    """A user's loss that has a matrix product in it."""
    classes = sample.outputs.shape[1]
    mixing = np.float32(np.eye(classes) + np.random.default_rng(3).random((classes, classes)) / 7)

    def mixed(h: jax.Array, y: jax.Array) -> jax.Array:
        return sj.cross_entropy(mixing @ h, y)

    problem = sj.Problem(sample.X.astype(sample.dtype), sample.y, classes, sj.Loss(mixed))
    theta = np.sin(np.arange(np.prod(problem.shape)), dtype=np.float32).reshape(problem.shape) / 9
    _, gradient = jax.jit(sj.Problem.loss_and_gradient)(problem, theta)
    return optimum(sample, loss=mixed, l2=L2) | {"gradient": gradient}


def pruned_sweep(sample: Sample) -> Measured:
    """Twelve rates under two seeds, of which the same ones must be stopped."""
    rates = sj.log_range(1e-6, 3e-3, 12)  # All are too small, so that no two of them nearly tie.
    return trials(sample, lr=rates, epochs=10, seeds=2, prune=True)


def blocked_steps(sample: Sample) -> Measured:
    """Momentum in blocks, whatever the cost model would choose, against direct steps."""
    X, y = sample.X.astype(sample.dtype), sample.y
    solver = sj.SGD(batch_size=4, steps=500, optimizer="momentum")
    if sample.dtype == "float32":
        solver = BlockedSGD(**vars(solver), levels=(64,))

    def final_loss(lr: jax.Array) -> jax.Array:
        problem = sj.Problem(X, y, int(y.max()) + 1, penalty=sj.Penalty(l2=L2))
        return sj.solve(problem, solver.replace(lr=lr)).objective

    return {"trial_losses": jax.vmap(final_loss)(jnp.array([1e-4, 1e-3], sample.dtype))}


def cross_validation(sample: Sample) -> Measured:
    """Three penalties on three folds, scored by AUC."""
    grid = {"l2": [10, 1, L2], "folds": 3, "metric": "auc", "screen": False, "tol": sample.tol}
    result = ended_here(sj.cross_validate(sample.X, sample.y, **grid))
    return {"held_out_scores": [trial["validation_auc"] for trial in result.trials]}


def few_shot(sample: Sample) -> Measured:
    """Episodes with fewer rows than features, and with more."""
    result = sj.few_shot(sample.X, sample.y, shots=[2, 40], episodes=3, l2=0.1, tol=sample.tol)
    assert {episode["status"] for episode in result.episodes} == {"converged"}
    return {"held_out_scores": [episode["test_loss"] for episode in result.episodes]}


def solve_and_gradient(sample: Sample) -> Measured:
    """`solve` under `jit`, and the gradient of a held-out loss in each feature's penalty."""
    half, classes = len(sample.y) // 2, sample.outputs.shape[1]

    def held_out_loss(l2: jax.Array, X: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        fit = sj.solve(sj.Problem(X[:half], y[:half], classes, penalty=sj.Penalty(l2=l2)))
        outputs = sj.logits(fit.weights, X[half:]) + fit.intercept
        return jax.vmap(sj.cross_entropy)(outputs, y[half:]).mean(), fit.objective

    X, l2 = sample.X.astype(sample.dtype), jnp.full(sample.X.shape[1], 0.1, sample.dtype)
    slope, objective = jax.jit(jax.grad(held_out_loss, has_aux=True))(l2, X, sample.y)
    return {"float32_objective": objective, "implicit_gradient": slope}


def tiny_jobs(sample: Sample) -> Measured:
    """Left to themselves, a tiny fit and a tiny sweep go to the processor and say so."""
    X, y = sample.X[:500, :8], sample.y[:500]
    with jax.default_device(None):
        fit = sj.fit(X, y, l2=L2, tol=sample.tol)
        sweep = sj.sweep(X.astype(sample.dtype), y, lr=[0.01, 0.1], batch_size=50)
    for result in (fit, sweep):
        assert result.run["device"].startswith("cpu"), f"It ran on {result.run['device']}."
    losses = [trial["validation_loss"] for trial in sweep.trials]
    return {"objective": fit.objective, "trial_losses": losses}


def saved_programs(sample: Sample) -> Measured:
    """A fit whose programs are loaded from the disk, as in a later process."""
    with mock.patch.dict(os.environ, SOFTMAX_JAX_PROGRAM_CACHE=""):
        for _ in range(2):
            forget_programs()
            fit = ended_here(sj.fit(sample.X, sample.y, l2=L2, tol=sample.tol))
    assert any((cache_folder() / "programs").iterdir()), "No program was saved."
    return {"objective": fit.objective}


OTHER_CHECKS = (  # The slowest come first, so that they do not start last.
    *(sparse, streamed, cross_validation, few_shot, own_loss, pruned_sweep, solve_and_gradient),
    *(l1, blocked_steps, group_lasso, standard_errors, tiny_jobs, saved_programs),
)
CHECKS: dict[str, Callable[[Sample], Measured]] = {
    **{check.__name__: check for check in OTHER_CHECKS},
    **{loss: functools.partial(with_loss, loss) for loss in TARGETS},
}
