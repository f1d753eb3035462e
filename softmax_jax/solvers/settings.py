"""A solver from its name and some settings. A setting that nothing would read is refused."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from softmax_jax.errors import InputError, one_of, spelled, suggestion
from softmax_jax.solvers.auto import SOLVERS
from softmax_jax.solvers.base import Solver
from softmax_jax.solvers.stochastic.optax_adapter import has_own_rate
from softmax_jax.solvers.stochastic.sgd import SGD

OF_EPOCHS = {"epochs", "steps", "optimizer", "momentum", "weight_decay", "schedule", "augment"}
READERS = {
    "momentum": "the optimizers momentum, nesterov, adam and adamw",
    "weight_decay": "the optimizer adamw",
}


def make_solver(solver: Any, settings: dict[str, Any]) -> Solver | None:
    """A solver from its name or class and some settings, or a solver object as it is.

    "auto" with a setting of SGD's is SGD, and "gd" with one is SGD on the full batch.
    """
    if isinstance(solver, Solver):
        if settings:
            raise InputError(f"Give {spelled(min(settings))} to the solver object, not beside it.")
        return solver
    kind, name = solver, getattr(solver, "name", solver)
    if not (isinstance(solver, type) and issubclass(solver, Solver)):
        one_of("solver", solver, ["auto", *SOLVERS])
        if name == "auto" and not settings:
            return None
        if name == "gd" and settings.keys() & OF_EPOCHS and "batch_size" not in settings:
            name, settings = "sgd", settings | {"batch_size": "full"}
        kind = SGD if name == "auto" else SOLVERS[name]
    if foreign := sorted(settings.keys() - kind.__dataclass_fields__.keys()):
        owner = "gd, prox or fista" if foreign[0] == "backtracking" else "sgd"
        raise InputError(
            f"{spelled(foreign[0])} does not apply to the solver {name}. It goes with {owner}."
        )
    if kind is SGD:
        settings = {"optimizer": optimizer_for(settings)} | settings
    if isinstance(size := settings.get("batch_size"), str) and size == "full":
        settings = settings | {"batch_size": None}
    return kind(**settings)


def optimizer_for(given: Collection[str]) -> str:
    """The optimizer that some options select, if none is named."""
    return "adamw" if "weight_decay" in given else "momentum" if "momentum" in given else "sgd"


def refuse_idle_rates(solvers: Sequence[Solver], given: Collection[str]) -> None:
    """Refuse a rate, momentum or decay that was given, but that none of these solvers reads."""
    optimizers = [solver.optimizer for solver in solvers if isinstance(solver, SGD)]
    if "lr" in given and any(map(has_own_rate, optimizers)):
        raise InputError(
            f"A finished optax optimizer has its own learning rate, which {spelled('lr')} cannot "
            "reach. Pass the function that makes it, such as optax.adam, or leave the rate out."
        )
    require_read(sorted(READERS.keys() & set(given)), solvers)


def require_read(names: Iterable[str], readers: Iterable[Any]) -> None:
    """Refuse a hyperparameter that is not among the `param_names` of any of the readers."""
    known = set[str]().union(*(one.param_names for one in readers if one is not None))
    for name in (name for name in names if name not in known):
        if name in READERS:
            raise InputError(
                f"{spelled(name)} goes with {READERS[name]}, or a function that names it."
            )
        raise InputError(
            f"{spelled('params')} names {name!r}, but no loss, regulariser, metric, optimizer, "
            f"schedule or solver here takes that.{suggestion(name, known)}"
        )
