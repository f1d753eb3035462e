"""The one exception that means "your input, not our bug"."""

import math
import numbers
from collections.abc import Iterable

POSITIVE = math.ulp(0)


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the way out."""


def one_of(setting: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a name that is not among the choices."""
    if value not in (choices := list(choices)):
        raise InputError(f"There is no {setting} {value!r}. Choose from {', '.join(choices)}.")


def within(
    setting: str, value: object, least: float, below: float = math.inf, whole: bool = False
) -> None:
    """Refuse anything but a number from `least` up to, and not including, `below`."""
    kind = numbers.Integral if whole else numbers.Real
    if not isinstance(value, kind) or not least <= float(value) < below:
        bounds = "above 0" if least == POSITIVE else f"at least {least:g}"
        bounds += f" and below {below:.10g}" * (below < math.inf)
        raise InputError(
            f"{setting} must be a {'whole' if whole else 'finite'} number {bounds}, not {value!r}."
        )
