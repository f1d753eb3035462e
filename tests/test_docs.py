"""The manual's examples run, and its links lead somewhere."""

import operator
import re
import shlex
from pathlib import Path

import click
import pytest

import softmax_jax as sj

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def run_console(block, cli):
    """Run each command. The lines under it must be in its output, where … stands for anything."""
    for typed in re.split(r"^\$ softmax-jax ", block.replace("\\\n", ""), flags=re.M)[1:]:
        command, *shown = typed.splitlines()
        output = " ".join(cli(*shlex.split(command, comments=True)).output.split())
        assert output
        for line in shown:
            assert re.search(re.escape(" ".join(line.split())).replace("…", ".*"), output), line


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_examples_run_in_order_and_hold_their_own_assertions(page, cli):
    assert "assert " in "".join(blocks(page, "python"))
    names = {}
    for language, block in blocks(page, "(python|console)"):
        if language == "python":
            exec(compile(block, str(page), "exec"), names)
        else:
            run_console(block, cli)


def test_every_command_in_the_manual_parses():
    from softmax_jax.cli import main

    text = "".join(page.read_text() for page in PAGES).replace("\\\n", "")
    # Click keeps a command's help option from its first context, so this one must be the usual.
    group = click.Context(main, **main.context_settings)
    for line in re.findall(r"^(?:\$ |srun )?softmax-jax (.*)", text, re.M):
        name, *arguments = shlex.split(line.split(" > ")[0], comments=True)
        assert main.commands[name].make_context(name, arguments, group).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_to_headings(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not heading or heading in anchors(target), f"{path}#{heading}"


def test_the_reference_lists_exactly_the_public_names():
    first_cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/reference.md").read_text(), re.M)
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(sj.__all__)


def test_every_name_that_the_manual_uses_exists():
    text = "".join(page.read_text() for page in PAGES)
    for name in set(re.findall(r"\bsj\.([\w.]*\w)", text)) - {"NAME"}:
        assert operator.attrgetter(name)(sj) is not None


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert named
    assert [name for name in named if not (ROOT / "softmax_jax" / name).exists()] == []
