"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_hold_their_own_assertions(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    exec(compile(code, str(page), "exec"), {})


@pytest.mark.slow
def test_the_readmes_commands_run(cli):
    commands = [line for block in blocks(PAGES[0], "console") for line in block.splitlines()]
    assert len(commands) >= 3
    for command in commands:
        assert cli(*shlex.split(command, comments=True)[2:]).stdout


def test_every_command_in_the_manual_parses():
    from softmax_jax.cli import main

    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    for line in re.findall(r"^(?:\$ |srun )?softmax-jax (.*)", text, re.M):
        name, *arguments = shlex.split(line.split(" > ")[0], comments=True)
        assert main.commands[name].make_context(name, arguments).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
