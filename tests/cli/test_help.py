"""--help is grouped, complete and quick."""

import re

import pytest

from softmax_jax.cli import main


def groups_in(text):
    """The first flag of each option, by the title of its group."""
    parts = re.findall(r"^(\w[^\n]*):\n((?:  .*\n)+)", text, re.M)
    return {title: re.findall(r"^  (-[-\w]+)", body, re.M) for title, body in parts}


@pytest.mark.parametrize("command", main.commands)
def test_each_option_is_in_one_titled_group_and_the_common_ones_come_first(command, cli):
    groups = groups_in(cli(command, "--help").stdout)
    options = {p.name: p for p in main.commands[command].params if p.param_type_name == "option"}
    assert groups.pop("Other options") == ["-h"]
    listed = [flag for flags in groups.values() for flag in flags]
    assert sorted(listed) == sorted(option.opts[0] for option in options.values())
    assert next(iter(groups)) == "Common options"
    assert options.keys() >= set(main.commands[command].common)
    assert max(map(len, groups.values())) <= 12


def test_the_help_begins_with_what_most_people_need(cli):
    assert groups_in(cli("fit", "--help").stdout)["Common options"][:3] == [
        "--target",
        "--loss",
        "--l2",
    ]
    commands = cli("--help").stdout.partition("Commands:")[2]
    assert re.findall(r"^  (\S+)  ", commands, re.M)[:3] == ["fit", "sweep", "cv"]


def test_help_imports_neither_jax_nor_matplotlib(spawn):
    imported = spawn("-X", "importtime", "-m", "softmax_jax", "fit", "--help").communicate()[1]
    assert "click" in imported
    assert re.findall(r"\| +(jax|matplotlib|pandas)$", imported, re.M) == []
