"""Each option is declared once, and each front end shows and spells it in its own way."""

import inspect
import pydoc

import pytest

import softmax_jax as sj
from softmax_jax.cli import main
from tests.samples import classes

X, Y = classes()
COMMANDS = {"fit": sj.fit, "sweep": sj.sweep, "cv": sj.cross_validate, "gradcheck": sj.gradcheck}
OF_THE_SHELL = {
    "as_json",
    "no_shuffle",
    "device",
    "coordinator",
    "processes",
    "process_id",
    "slurm",
}
OF_PYTHON = {"y", "weights", "groups", "progress"}


@pytest.mark.parametrize("command", COMMANDS)
def test_python_and_the_shell_offer_the_same_options_in_the_same_words(command):
    function, flags = COMMANDS[command], {p.name: p for p in main.commands[command].params}
    keywords = inspect.signature(function).parameters
    assert keywords.keys() - OF_PYTHON == flags.keys() - OF_THE_SHELL
    assert list(keywords)[:2] == ["data", "y"]
    text = " ".join(pydoc.render_doc(function, renderer=pydoc.plaintext).split())
    for name in keywords.keys() - OF_PYTHON - {"data"}:
        words = flags[name].help.removeprefix("Do not ").split(".")[0]
        assert f"{name}: {words}".lower() in text.lower()


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: sj.fit(X, Y, standardise=True), "standardize"),
        (lambda: sj.sweep(X, Y, epohcs=3), "epochs"),
        (lambda: sj.cross_validate(X, Y, regularizer="group"), "regulariser"),
        (lambda: sj.load(X, Y, traget="y"), "target"),
        (lambda: sj.fit(X, Y, solver="LBFGS"), "lbfgs"),
    ],
    ids=range(5),
)
def test_a_misspelling_gets_a_suggestion(call, meant):
    with pytest.raises(sj.InputError, match=f"Did you mean '{meant}'"):
        call()


def test_one_error_in_the_spelling_of_each_front_end(cli):
    with pytest.raises(sj.InputError, match="Use loss='softmax'"):
        sj.fit("digits", loss="logistic")
    assert "Use --loss softmax" in cli("fit", "digits", "--loss", "logistic", status=2).stderr
    with pytest.raises(sj.InputError, match=r"^max_iter= must be"):
        sj.SoftmaxClassifier(max_iter=0).fit(X, Y)
    assert "--no-refit needs" in cli("cv", "digits", "--no-refit", status=2).stderr
    with pytest.raises(sj.InputError, match=r"^refit=False needs"):
        sj.cross_validate(X, Y, refit=False)
