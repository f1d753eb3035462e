"""However a command ends, it ends with a message and a status, and leaves nothing stuck."""

import csv

import numpy as np
import pytest

from tests.samples import classes


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(h, y:\n", "mine.py raised SyntaxError"),
        ("\nimport absent_module", "mine.py raised ModuleNotFoundError in line 2"),
        ("f = 3", "must be a function"),
        ("raise SystemExit(0)", "mine.py raised SystemExit"),
        ("def f(h, y):\n    return hh", "'hh' is not defined"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "gradcheck"])
def test_a_failing_file_of_the_user_s_is_bad_input(command, source, message, cli, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    np.savez("data.npz", **dict(zip("Xy", classes(), strict=True)))
    assert message in cli(command, "data.npz", "--loss", "mine.py:f", status=2).stderr


@pytest.mark.slow
def test_the_demo_writes_a_whole_run_folder(cli, tmp_path):
    result = cli("sweep", "--out", "run", "--json")
    assert result["test_error"] < 0.08
    written = {str(path.relative_to(tmp_path / "run")) for path in (tmp_path / "run").rglob("*")}
    assert written >= {
        "run.json",
        "model.npz",
        "report.html",
        "history.csv",
        "figures/heat_map.png",
        "figures/learning_curves.png",
    }
    with open("run/trials.csv") as file:
        trials = list(csv.DictReader(file))
    assert len(trials) == 21
    chosen = str(result["lr"]), str(result["batch_size"])
    [winner] = (trial for trial in trials if (trial["lr"], trial["batch_size"]) == chosen)
    assert (winner["status"], winner["seed"], float(winner["l2"])) == (
        "finished",
        "0",
        result["l2"],
    )
    for key in ("train_loss", "validation_error"):
        assert float(winner[key]) == pytest.approx(result[key])
    assert cli("sweep", "--out", "run", "--json") == result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --lr 0.1,-1", "--lr must be"),
        ("sweep --lr nan", "--lr must be"),
        ("sweep --lr 0:1:5", "log range"),
        ("sweep --batch-size 0", "--batch-size must be"),
        ("sweep --optimizer adamm", "Did you mean 'adam'"),
        ("sweep --validation-fraction 1.5", "between 0 and 1"),
        ("sweep --lr 1e-3:1:2000 --l2 1e-9:1:2000", "the limit is"),
        ("fit digits --epochs 0", "--epochs must be"),
        ("fit digits --tol 0", "tol must be"),
        ("fit digits --l2 -1", "l2 must be"),
        ("fit digits --solver newton --l1 0.1", "--solver auto"),
        ("fit digits --solver cd", "prox-newton"),
        ("fit digits --solver lbfgs --epochs 3", "goes with sgd"),
        ("fit digits --loss logistic", "--loss softmax"),
        ("fit digits --degree 9", "polynomial terms"),
        ("fit digits --max-memory lots", "a size such as"),
        ("fit digits --processes 2", "--coordinator"),
        ("fit nowhere.csv", "no file or folder"),
        ("cv digits --solver sgd", "sweep"),
        ("cv digits --folds 1", "number of folds"),
        ("predict nowhere digits", "No such file"),
        ("report .", "not a run folder"),
    ],
)
def test_bad_options_get_a_message_and_leave_nothing(arguments, message, cli, tmp_path):
    assert message in cli(*arguments.split(), status=2).stderr
    assert not list(tmp_path.iterdir())
