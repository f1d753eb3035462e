"""The library's options as flags. One that is left out is not passed, so defaults live there."""

import functools
import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import click

from softmax_jax.declaration import Declaration, Declared
from softmax_jax.errors import InputError, opened
from softmax_jax.options import (
    CrossValidationOptions,
    FewShotOptions,
    FitOptions,
    GradcheckOptions,
    SweepOptions,
)

Decorator = Callable[[Any], Any]
CELL_FORMATS = ("missing", "decimal", "date_order", "stray_rows")
# The reading options that describe a file, and those that say where its labels and weights are.
OF_FILES = ("format", "separator", "encoding", "header_row", "sheet", *CELL_FORMATS)
OF_LABELS = ("target", "labels", "weight", "offset", "gaps", "split", "case")


class Values(click.ParamType):
    """Values separated by commas; for numbers also FIRST:LAST:COUNT, in equal ratios."""

    name = "list"

    def __init__(self, kind: Callable[[str], Any], words: tuple[str, ...] = ()) -> None:
        self.kind, self.words = kind, words

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return [found for part in value.split(",") for found in self._parsed(part.strip())]
        except InputError as error:
            self.fail(str(error), param, ctx)
        except ValueError:
            example = "50,100 or 16:1024:7" if self.kind is int else "0.01,0.1 or 1e-3:1:7"
            self.fail(f"{value!r} is not a list or a log range, such as {example}.", param, ctx)

    def _parsed(self, text: str) -> list[Any]:
        if self.kind is str or text.lower() in self.words:
            return [text if ".py:" in text else text.lower()]
        if ":" not in text:
            return [self.kind(text)]
        from softmax_jax.search.grid import log_range

        first, last, count = text.split(":")
        values = log_range(float(first), float(last), int(count))
        return [round(value) for value in values] if self.kind is int else values


def _weights(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    """NAME=NUMBER options as a dictionary; the word "balanced" as it is."""
    if given == ("balanced",):
        return given[0]
    parts = [
        part for text in given for part in (text.split(",") if text.count("=") > 1 else [text])
    ]
    pairs = [part.rpartition("=") for part in parts]
    try:
        return {name.strip(): float(number) for name, _, number in pairs} or None
    except ValueError:
        raise click.BadParameter("write NAME=NUMBER.", ctx, param) from None


def _number_or_word(text: str) -> Any:
    if text.isidentifier() and text.lower() not in ("inf", "nan"):
        return {"true": True, "false": False}.get(text.lower(), text)
    return int(text) if text.isdecimal() else float(text)


def _by_name_or_for_all(convert: Callable[[str, click.Parameter, click.Context], Any]) -> Any:
    """A callback for a flag that takes one VALUE, or NAME=VALUE once for each of some names."""

    def callback(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
        pairs = [text.rpartition("=") for text in given]
        values = {name.strip(): convert(value, param, ctx) for name, _, value in pairs}
        if len(values) < len(given) or ("" in values and len(given) > 1):
            raise click.BadParameter("give it once for all, or once for each NAME.", ctx, param)
        return values.get("", values or None)

    return callback


def _pair(text: str, param: click.Parameter, ctx: click.Context) -> list[float | None]:
    """LOW,HIGH, of which either may be empty."""
    if len(sides := [side.strip() for side in text.split(",")]) != 2:
        raise click.BadParameter(
            "write LOW,HIGH. Either may be empty, as in '0,' for no upper bound.", ctx, param
        )
    number = click.types.convert_type(float)
    return [number.convert(side, param, ctx) if side else None for side in sides]


def _params(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    """NAME=LIST options as a dictionary. A list of one is a number."""
    numbers, params = Values(_number_or_word), {}
    for name, equals, text in (one.partition("=") for one in given):
        if not equals or name.strip() in params:
            raise click.BadParameter("write NAME=NUMBER or NAME=LIST, once per name.", ctx, param)
        values = numbers.convert(text, param, ctx)
        params[name.strip()] = values if len(values) > 1 else values[0]
    return params or None


def _levels(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    """COL=LEVEL options as a dictionary."""
    pairs = [[side.strip() for side in text.split("=", 1)] for text in given]
    if not all(len(pair) == 2 and all(pair) for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("write COL=LEVEL, once per column.", ctx, param)
    return dict(pairs) or None


def _size(ctx: click.Context, param: click.Parameter, text: str | None) -> int | str | None:
    return (
        text if text in (None, "full") else click.types.convert_type(int).convert(text, param, ctx)
    )


def _steps(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    """One number is the distance between steps. A list of one step ends in a comma."""
    if text is None:
        return None
    steps = Values(int).convert(text.removesuffix(","), param, ctx)
    return steps if "," in text or ":" in text else steps[0]


def _starts(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Any:
    """A path may have commas in it, so only a list with a function in it is split."""
    return [
        one for text in given for one in (text.split(",") if ".py:" in text else [text])
    ] or None


def _trials(ctx: click.Context, param: click.Parameter, text: str | None) -> Any:
    """A JSON list, or a file that holds one. FILE.py:NAME is left for later."""
    if text is None or (".py:" in text and not text.startswith("[")):
        return text
    with opened("the JSON in --trials" if text.startswith("[") else text):
        return json.loads(text if text.startswith("[") else Path(text).read_bytes())


# The named ways of `declaration.Shell`, as arguments of `click.option`.
WAYS: dict[str, dict[str, Any]] = {
    "floats": {"type": Values(float)},
    "integers": {"type": Values(int)},
    "codes": {"type": Values(str)},
    "starts": {"multiple": True, "callback": _starts, "metavar": "PATH|FILE.py:NAME"},
    "steps": {"callback": _steps, "metavar": "N|LIST"},
    "trials": {"callback": _trials, "metavar": "JSON|FILE.json|FILE.py:NAME"},
    "rates": {
        "multiple": True,
        "callback": _by_name_or_for_all(Values(float).convert),
        "metavar": "[OPTIMIZER=]LIST",
    },
    "bounds": {
        "multiple": True,
        "callback": _by_name_or_for_all(_pair),
        "metavar": "[COL=]LOW,HIGH",
    },
    "sizes": {"type": Values(int, ("full",))},
    "size": {"callback": _size, "metavar": "N|full"},
    "names": {"multiple": True},
    "weights": {"multiple": True, "callback": _weights},
    "params": {"multiple": True, "callback": _params, "metavar": "NAME=LIST"},
    "levels": {"multiple": True, "callback": _levels, "metavar": "COL=LEVEL"},
    "word": {"type": _number_or_word},
    "code": {"metavar": "NAME|FILE.py:NAME"},
}
DECLARED = {
    name: declaration
    for kind in (FewShotOptions, FitOptions, SweepOptions, CrossValidationOptions, GradcheckOptions)
    for name, (_, declaration) in kind.declarations().items()
}


def flags_of(kind: type[Declared], only: Collection[str] | None = None) -> Decorator:
    """A flag for each of a class's options that the shell can give."""
    declared = kind.declarations().items()
    return together(
        *(
            _flag(name, default, declaration)
            for name, (default, declaration) in declared
            if declaration.shell is not None and (only is None or name in only)
        )
    )


def as_flag(name: str, value: object = None) -> str:
    """An option as the shell spells it: `--loss`, or with a value `--loss squared`."""
    own = DECLARED[name].flag if name in DECLARED else None
    flag = (own or "--" + name.replace("_", "-")).partition("/")[0]
    if value is False:
        return flag.replace("--", "--no-")
    return flag if value is None or value is True else f"{flag} {value}"


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave."""
    return {key: value for key, value in options.items() if value is not None and value != ()}


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda function: functools.reduce(
        lambda so_far, decorate: decorate(so_far), reversed(decorators), function
    )


def _flag(name: str, default: Any, declaration: Declaration) -> Decorator:
    shell = declaration.shell
    text = declaration.help
    flag = declaration.flag or as_flag(name)
    how: dict[str, Any] = {"metavar": declaration.metavar} if declaration.metavar else {}
    if shell is bool and default:
        flag = as_flag(name, False)
        text = f"Do not {text[0].lower()}{text[1:]}"
    if shell is bool and "/" not in flag:
        how = {"is_flag": True, "callback": lambda _, __, given: not default if given else None}
    elif isinstance(shell, str):
        how = WAYS[shell] | how
    elif shell is not bool:
        how["type"] = click.Choice(shell) if isinstance(shell, tuple) else shell
    if shell is not bool and default not in (None, ()):
        text += f"  [default: {default}]"
    return click.option(flag, name, default=None, help=text, **how)


as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and nothing else."
)
no_shuffle = click.option("--no-shuffle", is_flag=True, help="The same as --sampling order.")
machines = together(
    click.option(
        "--device",
        type=click.Choice(["cpu", "gpu"]),
        help="Where to train. By default on all GPUs, unless the problem is tiny.",
    ),
    click.option(
        "--coordinator", metavar="HOST:PORT", help="For several machines, the address of process 0."
    ),
    click.option("--processes", type=int, help="How many processes take part."),
    click.option("--process-id", type=int, help="The number of this process, from 0."),
    click.option("--slurm", is_flag=True, help="Take the three options above from Slurm."),
)
