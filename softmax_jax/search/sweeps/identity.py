"""What a sweep is known by: in run.json, and to a later sweep that grows it."""

import collections
import dataclasses
from typing import Any

import numpy as np

from softmax_jax.design.design import Strengths
from softmax_jax.engine.curves import curve_settings
from softmax_jax.errors import InputError, spelled
from softmax_jax.runs.folder import GROWING_LISTS
from softmax_jax.runs.identity import array_digest, as_json, code_hash
from softmax_jax.runs.result import Result
from softmax_jax.search.sweeps.plan import Plan
from softmax_jax.solvers import StochasticSolver


@dataclasses.dataclass(frozen=True)
class Identity:
    """A sweep's settings, and hashes of whatever their labels do not tell."""

    plan: Plan

    def settings(self) -> dict[str, Any]:
        """What run.json records."""
        plan, values = self.plan, self._values
        options, axes, design = plan.options, plan.axes, plan.design
        solvers, rates = axes.variant_solvers(), list(self._rates().values())
        lists = {name: values(name) for name in GROWING_LISTS if name in axes.columns}
        has_code = any(solver.has_users_code for solver in solvers)
        has_code |= any(code_hash(*own.parts) for own in plan.designs.values())
        code = None
        if has_code or lists:
            code = array_digest(np.array(sorted(self._code(plan.solvers).items())))
        usual = {name: getattr(solvers[0], name, None) for name in ("momentum", "schedule")}
        return {
            **options.settings("steps"),
            **design.settings(),
            **curve_settings(design),
            "optimizer": values("optimizer"),
            "batch_size": values("batch_size"),
            "lr": rates[0] if all(own == rates[0] for own in rates) else self._rates(),
            **{name: values(name) for name in design.named(Strengths())},
            "epochs": options.epochs or axes.first_solver.epochs,
            "sampling": solvers[0].sampling,
            "momentum": _one_or_all(axes.params.get("momentum"), usual["momentum"]),
            "schedule": _one_or_all(values("schedule"), usual["schedule"]),
            **{n: _one_or_all(axes.params.get(n)) for n in ("weight_decay", "label_smoothing")},
            "seed": axes.seeds,
            "solver": None if options.solver is None else axes.first_solver,
            "augment": solvers[0].augment,
            "metric": options.metric or "error",
            "epoch": "best" if options.epoch == "best" else None,
            **{name: getattr(options, name) or None for name in ("prune", "keep_models")},
            **lists,
            "trials": array_digest(np.array(repr(plan.settings))) if axes.listed else None,
            "code": code,
        }

    def details(self) -> dict[str, Any]:
        """What the result keeps for a later sweep."""
        plan = self.plan
        axes: dict[str, Any] = {name: list(plan.axes.values[name]) for name in GROWING_LISTS}
        axes |= {"loss": list(map(self._loss_name, plan.designs)), "params": plan.axes.params}
        for name in ("batch_size", "schedule", *plan.design.named(Strengths())):
            axes[name] = self._values(name)
        axes |= {"lr": self._rates(), "seed": plan.seeds}
        return {"axes": axes, "code": self._code(plan.solvers), "listed": plan.axes.listed}

    def require_same_code(self, earlier: Result) -> None:
        """Refuse to grow a sweep whose labels stood for something else."""
        now = self._code(self._solvers_as_in(earlier.details["axes"]))
        then = earlier.details["code"]
        if changed := [kind for kind, code in then.items() if now.get(kind, code) != code]:
            cause = "your own code has changed since, or another function has the same name"
            if changed == ["features"]:
                cause = "a first penalty changes how categories and polynomials become features"
            raise InputError(
                f"The earlier trials cannot be compared with these: {cause}. Choose another "
                f"{spelled('out')}."
            )

    def _solvers_as_in(self, axes: dict[str, Any]) -> list[StochasticSolver]:
        """The solvers on an earlier sweep's problem, as a new term would change their traces."""
        design, smoothing = self.plan.design, axes["params"].get("label_smoothing")
        params = {k: v for k, v in design.options.hyperparameters.items() if k != "label_smoothing"}
        if smoothing and len(axes["loss"]) == 1:
            params["label_smoothing"] = smoothing[0]
        terms = Strengths(*(max(axes.get(name, [0])) for name in Strengths._fields))
        return self.plan.solvers_under(design.with_params(params), terms)

    def _code(self, solvers: list[StochasticSolver]) -> dict[str, str]:
        code, features = {}, self.plan.design.features
        for setting, solver in zip(self.plan.settings, solvers, strict=True):
            if solver.fingerprint is not None:
                labels = [value for value in setting.values() if isinstance(value, str | bool)]
                kind = f"{solver.batch_size} {solver.epochs} {solver.steps} {labels}"
                code[kind] = solver.fingerprint
        for label, design in self.plan.designs.items():
            code[f"loss {self._loss_name(label)}"] = str(code_hash(*design.parts))
        for label, start in self.plan.starts.items():
            code[f"start {label}"] = array_digest(start.numbers()) if start else "zeros"
        for label, given in self.plan.axes.values["solver"].items():
            code[f"solver {label}"] = repr(as_json(given))
        return code | {"features": f"{features.count} {features.centring}"}

    def _loss_name(self, label: str) -> str:
        """A loss's label. One that the targets chose has its own name."""
        return self.plan.design.loss.name if self.plan.axes.values["loss"][label] is None else label

    def _values(self, name: str) -> list[Any]:
        """The values that the settings have on an axis."""
        values = dict.fromkeys(setting.get(name) for setting in self.plan.settings)
        return [value for value in values if value is not None]

    def _rates(self) -> dict[str, list[float | None]]:
        """The learning rates of each optimizer."""
        rates = collections.defaultdict[str, dict[Any, None]](dict)
        for setting in self.plan.settings:
            rates[setting["optimizer"]][setting["lr"]] = None
        return {optimizer: list(own) for optimizer, own in rates.items()}


def _one_or_all(values: list[Any] | None, usual: Any = None) -> Any:
    return usual if not values else values[0] if len(values) == 1 else values
