"""How an option is declared once, for Python's signatures and for the command line alike."""

import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, ClassVar, Literal, ParamSpec, Self, TypeVar, get_args

from softmax_jax.errors import UnknownOptionError, suggestion

# How the command line reads a value: as a type, as one of a tuple of words, or in a named way.
# `cli/flags.py` defines the named ways.
List = Literal[
    "floats",
    "integers",
    "sizes",
    "rates",
    "codes",
    "starts",
    "steps",
    "trials",
    "names",
    "weights",
    "params",
    "bounds",
    "levels",
]
Shell = type | tuple[str, ...] | List | Literal["code", "size", "word"]
P = ParamSpec("P")
Options = TypeVar("Options")
R = TypeVar("R")
LISTS = get_args(List)


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What is known about an option besides its name, type and default.

    Attributes:
        help: One or two sentences that suit both `help(sj.fit)` and `softmax-jax fit --help`.
        shell: How the command line reads the value. None for an option of Python alone.
        metavar: What stands for the value in the command's help.
        flag: The flag, if it is not the option's name with hyphens.
    """

    help: str
    shell: Shell | None = None
    metavar: str | None = None
    flag: str | None = None


def option(
    default: Any,
    help: str,
    shell: Shell | None = None,
    metavar: str | None = None,
    flag: str | None = None,
) -> Any:
    """A dataclass field that carries a `Declaration`."""
    declaration = Declaration(help, shell, metavar, flag)
    return dataclasses.field(default=default, metadata={"declaration": declaration})


class Declared:
    """The base of dataclasses whose fields are options. A misspelt keyword gets a suggestion."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    unused: ClassVar[tuple[str, ...]] = ()  # Inherited options that this class does not offer.

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        for name in keywords:
            if name not in cls.__dataclass_fields__:
                hint = suggestion(name, cls.declarations())
                raise UnknownOptionError(f"There is no option {name!r}.{hint}")
        return super().__new__(cls)

    @classmethod
    def declarations(cls) -> dict[str, tuple[Any, Declaration]]:
        """Each option's default and declaration. Those of the class itself come first."""
        fields = cls.__dataclass_fields__
        names = (name for base in cls.__mro__ for name in inspect.get_annotations(base))
        return {
            name: (fields[name].default, fields[name].metadata["declaration"])
            for name in names
            if name in fields and "declaration" in fields[name].metadata and name not in cls.unused
        }

    def is_set(self, name: str) -> bool:
        """Whether an option has another value than its default."""
        value, default = getattr(self, name), self.__dataclass_fields__[name].default
        return type(value) is not type(default) or value != default


def takes(kind: Callable[P, Options]) -> Callable[[Callable[[Options], R]], Callable[P, R]]:
    """Turns a function of one `Declared` object into a function of that object's fields.

    Editors and type checkers see the fields through `P`, and `help` through the signature and the
    docstring.
    """

    def decorate(function: Callable[[Options], R]) -> Callable[P, R]:
        def public(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(kind(*args, **kwargs))

        options: Any = kind
        fields = inspect.signature(options.__init__).parameters
        declarations = options.declarations()
        parameters = sorted((fields[name] for name in declarations), key=lambda one: one.kind)
        lines = [inspect.cleandoc(function.__doc__ or ""), "", "Args:"]
        for name in (parameter.name for parameter in parameters):
            entry = f"{name}: {declarations[name][1].help}"
            lines += textwrap.wrap(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
        functools.update_wrapper(public, function)
        public.__doc__ = "\n".join(lines)
        vars(public)["__signature__"] = inspect.signature(function).replace(parameters=parameters)
        return public

    return decorate
