"""What cross-validation tries, and how it chooses."""

import dataclasses
from typing import Any

from softmax_jax.errors import InputError, one_of
from softmax_jax.search.grids import axis
from softmax_jax.training.path import Strengths

PENALTIES = ("l2", "l1", "elasticnet")
DEFAULT_RATIO = 0.5


@dataclasses.dataclass(frozen=True)
class Space:
    """What to try. Lists of `l1` and `l2` are crossed; with neither, the grid is automatic.

    Attributes:
        l1: Strengths of the L1 penalty.
        l2: Strengths of the L2 penalty.
        penalty: The kind of automatic grid: "l2" (the default), "l1" or "elasticnet".
        l1_ratio: The shares l1/(l1 + l2) to try, by default 0.5. Alone, it chooses "elasticnet".
        count: How many strengths the automatic grid starts with.
        degree: Polynomial degrees.
        metric: "loss", "error" or "mse". By default the loss, and for regression the MSE.
        rule: "best", or "1se" for the simplest model within a standard error of the best.
    """

    l1: Any = None
    l2: Any = None
    penalty: str | None = None
    l1_ratio: Any = None
    count: int | None = None
    degree: Any = 1
    metric: str | None = None
    rule: str = "best"

    def __post_init__(self) -> None:
        one_of("penalty", self.kind, PENALTIES)
        one_of("rule", self.rule, ("best", "1se"))
        one_of("metric", "loss" if self.metric is None else self.metric, ("loss", "error", "mse"))
        if max(self.ratios) > 1:
            raise InputError(f"l1_ratio is a share, from 0 to 1, not {max(self.ratios):g}.")
        if self.l1_ratio is not None and self.kind != "elasticnet":
            raise InputError(f"--l1-ratio goes with the penalty elasticnet, not {self.kind}.")
        if self.given_paths() is None:
            return
        listed = "l2" if self.l1 is None else "l1" if self.l2 is None else "elasticnet"
        shaping = {
            "--l1-ratio": self.l1_ratio is not None,
            "--count": self.count is not None,
            "--penalty": self.penalty not in (None, listed),
        }
        if idle := [name for name, given in shaping.items() if given]:
            raise InputError(
                f"{idle[0]} shapes the automatic grid, which --l1 or --l2 replaces. Give one or "
                "the other."
            )

    @property
    def kind(self) -> str:
        """Which of `PENALTIES` an automatic grid has."""
        if self.penalty is not None:
            return self.penalty
        return "l2" if self.l1_ratio is None else "elasticnet"

    @property
    def ratios(self) -> list[float]:
        """The share of L1 along each path of an elastic net."""
        return axis("l1_ratio", DEFAULT_RATIO if self.l1_ratio is None else self.l1_ratio, 0)

    @property
    def tries_no_penalty(self) -> bool:
        """Whether a candidate is unpenalised."""
        return any((0, 0) in path for path in self.given_paths() or ())

    def settings(self) -> dict[str, Any]:
        """What run.json records, with the defaults filled in."""
        ratio = DEFAULT_RATIO if self.l1_ratio is None else self.l1_ratio
        return vars(self) | {"penalty": self.kind, "l1_ratio": ratio}

    def given_paths(self) -> list[list[Strengths]] | None:
        """The user's own penalties, as paths."""
        if self.l1 is None and self.l2 is None:
            return None
        l1, l2 = (
            axis(name, 0 if v is None else v, 0) for name, v in (("l1", self.l1), ("l2", self.l2))
        )
        return (
            [[(a, b) for b in l2] for a in l1]
            if len(l1) == 1
            else [[(a, b) for a in l1] for b in l2]
        )
