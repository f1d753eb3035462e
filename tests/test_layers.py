"""Imports point one way, and the layers that promise to do without something keep that promise."""

import ast
import graphlib
import re
from pathlib import Path

import softmax_jax

PACKAGE = Path(softmax_jax.__file__).parent
LAYERS = [
    *("version", "text", "errors", "declaration", "core", "solvers", "runtime", "progress", "data"),
    *("options", "models", "runs", "design", "engine", "scoring", "fitting", "search", "reports"),
    *("api", "estimators", "cli", "__main__"),
]
FILES = [file for file in PACKAGE.rglob("*.py") if file != PACKAGE / "__init__.py"]


def layer_of(file):
    return file.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_layer_imports_only_from_those_before_it():
    upward = [
        (file.name, name)
        for file in FILES
        for name in imports(file)
        if name.startswith("softmax_jax.")
        and LAYERS.index(name.split(".")[1]) > LAYERS.index(layer_of(file))
    ]
    assert upward == []


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def test_no_imports_form_a_circle_even_within_functions():
    modules = {module_of(file): file for file in FILES}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(file)}
        for module, file in modules.items()
    }
    assert set(modules) <= set(graphlib.TopologicalSorter(graph).static_order())


def test_nothing_above_the_engine_knows_of_padding():
    knowing = re.compile(r"runtime\.buffers|real_rows|problem\.filled")
    layers = {layer_of(file) for file in FILES if knowing.search(file.read_text())}
    assert layers <= {"core", "solvers", "runtime", "design", "engine"}


def test_the_architecture_page_lists_the_folders_in_that_order():
    page = (PACKAGE.parent / "docs/architecture.md").read_text()
    folders = [name for name in LAYERS if (PACKAGE / name).is_dir()]
    assert re.findall(r"^\| `(\w+)/`", page, re.M) == folders


def test_data_and_models_import_no_jax():
    own = [file for file in FILES if layer_of(file) in ("data", "models")]
    assert [file.name for file in own if "jax" in {n.split(".")[0] for n in imports(file)}] == []


def test_no_code_asks_which_loss_it_has():
    asking = re.compile(
        r"loss\.(name|value) (is|in|==|!=)"
        r"|\b(is|in|==) \(?(SOFTMAX|LOGISTIC|SQUARED|LOSSES)\b(?!\.values)"
    )
    assert [file.name for file in FILES if asking.search(file.read_text())] == []
