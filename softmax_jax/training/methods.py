"""From a user's options to a solver. An option that would change nothing is refused."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from softmax_jax.errors import POSITIVE, InputError, one_of, within
from softmax_jax.solvers import SGD, SOLVERS, Solver
from softmax_jax.solvers.sgd import has_own_rate
from softmax_jax.training.epochs import check_settings

DEFAULT_TOL = 1e-6
WITH_MOMENTUM = ("momentum", "nesterov", "adam")
OF_EPOCHS = {"epochs", "optimizer", "momentum", "schedule"}


def make_solver(
    solver: str | Solver,
    *,
    tol: float = DEFAULT_TOL,
    max_iterations: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> Solver | None:
    """The solver of this name with those settings that are not None. "auto" stays None.

    "auto" with a setting of SGD's is SGD, and "gd" with one is SGD on the full batch.
    """
    within("seed", seed, 0, 2**31, whole=True)
    given = {name: value for name, value in settings.items() if value is not None}
    if isinstance(solver, Solver) and given:
        raise InputError(f"Give {next(iter(given))} to the solver object, not beside it.")
    made = solver if isinstance(solver, Solver) else _named(solver, given)
    if not isinstance(made, SGD):
        if seed:
            raise InputError(
                "seed decides the minibatches of sgd, and this solver draws nothing at random. "
                "For other held-out rows, use --split-seed."
            )
        if (lr := getattr(made, "lr", None)) is not None:
            within("lr", lr, POSITIVE)
        return made
    if seed and made.seed not in (0, seed):
        raise InputError(f"The solver object has the seed {made.seed}. Give one seed, not two.")
    if tol != DEFAULT_TOL or max_iterations is not None:
        raise InputError("SGD stops after its --epochs, so tol and max_iterations do not apply.")
    made = made.replace(seed=seed) if seed else made
    check_settings(made)
    changed = {name for name in ("lr", "momentum") if getattr(made, name) != getattr(SGD(), name)}
    refuse_idle_settings([made], changed | given.keys())
    return made


def path_solver(solver: str | Solver) -> Solver | None:
    """As `make_solver`, but only those that solve to a tolerance."""
    if isinstance(made := make_solver(solver), SGD):
        raise InputError(
            "Paths and cross-validation solve to the optimum, which sgd does not. Use auto, "
            "or sweep."
        )
    return made


def refuse_idle_settings(solvers: Sequence[SGD], given: set[str]) -> None:
    """Refuse a setting that was given, but that none of these trainings would read."""
    if "lr" in given and any(has_own_rate(solver.optimizer) for solver in solvers):
        raise InputError(
            "A finished optax optimizer has its own learning rate, which lr cannot reach. Pass "
            "the function that makes it, such as optax.adam, or leave lr out."
        )
    names = [solver.optimizer for solver in solvers if isinstance(solver.optimizer, str)]
    if "momentum" in given and not set(names) & set(WITH_MOMENTUM):
        raise InputError(f"momentum goes with the optimizers {', '.join(WITH_MOMENTUM)} only.")
    if all(solver.sampling == "order" for solver in solvers) and any(s.seed for s in solvers):
        raise InputError(
            "A seed decides the order of the rows, but --sampling order fixes that. Leave out "
            "seed and seeds."
        )


def _named(name: str, given: dict[str, Any]) -> Solver | None:
    one_of("solver", name, ["auto", *SOLVERS])
    if name == "auto" and not given:
        return None
    if name == "gd" and given.keys() & OF_EPOCHS and "batch_size" not in given:
        name, given = "sgd", given | {"batch_size": "full"}
    kind = SGD if name == "auto" else SOLVERS[name]
    if foreign := sorted(given.keys() - {field.name for field in dataclasses.fields(kind)}):
        owner = "gd, prox or fista" if foreign[0] == "backtracking" else "sgd"
        raise InputError(f"{foreign[0]} does not apply to the solver {name}. It goes with {owner}.")
    if kind is SGD and "momentum" in given:
        given = {"optimizer": "momentum"} | given
    if isinstance(given.get("batch_size"), str) and given["batch_size"] == "full":
        given = given | {"batch_size": None}
    return kind(**given)
