"""How an option is declared once, for Python's signatures and for the command line alike."""

import dataclasses
import inspect
import textwrap
from typing import Any, Literal, Self

from softmax_jax.errors import UnknownOptionError, suggestion

# How the command line reads a value: as a type, as one of a tuple of words, or in a named way.
# `cli/flags.py` defines the named ways.
Shell = (
    type
    | tuple[str, ...]
    | Literal["floats", "integers", "words", "names", "weights", "params", "code", "size", "sizes"]
)
LISTS = ("floats", "integers", "words", "names", "weights", "params", "sizes")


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

    __dataclass_fields__: Any

    def __new__(cls, *_: Any, **keywords: Any) -> Self:
        for name in keywords:
            if name not in cls.__dataclass_fields__:
                hint = suggestion(name, cls.__dataclass_fields__)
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
            if name in fields and "declaration" in fields[name].metadata
        }

    @classmethod
    def help(cls) -> str:
        """The options as the `Args` section of a docstring."""
        entries = (
            textwrap.fill(f"{name}: {declared.help}", 92, subsequent_indent="    ")
            for name, (_, declared) in cls.declarations().items()
        )
        return "Args:\n" + textwrap.indent("\n".join(entries), "    ")
