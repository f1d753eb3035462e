import jax.numpy as jnp
import numpy as np
import pytest

import softmax_jax as sj
from tests.samples import classes, numbers

X, Y = classes()


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("softmax", np.eye(3)[Y] * 0.7 + 0.1),
        ("logistic", Y > 0),
        ("multilabel", X[:, :2] > 0),
        ("squared", numbers()[1]),
    ],
)
def test_every_closed_form_passes(loss, y):
    check = sj.gradcheck(X, y, loss=loss)
    assert check.passed
    assert len({(row["dtype"], row["weights"], row["level"]) for row in check.rows}) == 12


def test_a_gradient_that_is_off_by_a_thousandth_is_caught():
    check = sj.gradcheck(
        X, Y, loss=sj.cross_entropy, grad=lambda h, y: 1.001 * sj.cross_entropy_grad(h, y)
    )
    assert not any(row["passed"] for row in check.rows)
    assert all(row["vs_autodiff"] == pytest.approx(1e-3, rel=0.01) for row in check.rows)


def test_differences_catch_what_fools_autodiff():
    import jax

    def loss(h, y):
        return sj.cross_entropy(h, y) + jnp.sum(jax.lax.stop_gradient(jnp.tanh(h)))

    rows = [
        row
        for row in sj.gradcheck(X, Y, loss=loss, grad=sj.cross_entropy_grad).rows
        if row["weights"] == "random"
    ]
    assert all(row["vs_autodiff"] < 1e-5 < 0.01 < row["vs_differences"] for row in rows)


def test_the_command_takes_a_users_code_and_fails_on_overflow(cli, tmp_path):
    assert cli("gradcheck", "--json")["passed"]
    (tmp_path / "mine.py").write_text(
        "import jax.numpy as jnp\nfrom softmax_jax import cross_entropy as loss\n"
        "def naive(h, y): return jnp.exp(h) / jnp.exp(h).sum() - (jnp.arange(len(h)) == y)\n"
    )
    rows = cli(
        "gradcheck", "--loss", "mine.py:loss", "--grad", "mine.py:naive", "--json", status=1
    )["rows"]
    assert {row["weights"] for row in rows if not row["passed"]} == {"extreme"}


def right(h, y):
    return sj.cross_entropy_grad(h, y)


def naive(h, y):
    return jnp.exp(h) / jnp.exp(h).sum() - sj.one_hot(y, len(h), h.dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grad", "kind", "words"),
    [
        (lambda h, y: -right(h, y), "sign", "sign is wrong"),
        (lambda h, y: right(h, y) / 3, "factor", "0.333333, or one over the number of outputs"),
        (lambda h, y: right(h, y).at[1].mul(0.5), "one output", "that of the class 'b'"),
        (lambda h, y: right(h, y) * jnp.where(y == 2, 2, 1), "one class", "of the class 'c'"),
        (lambda h, y: sj.softmax(h), "own class", "own class"),
        (naive, "large outputs", "subtract the largest output"),
    ],
)
def test_it_names_the_kind_of_mistake(grad, kind, words):
    X, y = classes()
    mistake = sj.gradcheck(X, np.array(list("abc"))[y], grad=grad).mistake
    assert (mistake.kind, mistake.target) == (kind, "abc"[y[mistake.example - 1]])
    assert words in str(mistake)


def test_it_finds_the_worst_example_and_shows_both_values():
    X, y = classes()[0], np.where(np.arange(60) == 41, 9.0, 1.0)
    check = sj.gradcheck(X, y, loss="poisson", grad=lambda h, y: jnp.exp(h) - y**2)
    mistake = check.mistake
    assert (check.passed, mistake.example, mistake.output, mistake.target) == (False, 42, 0, 9)
    expected = np.exp(mistake.at) - np.array([81, 9])
    assert [mistake.found, mistake.expected] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"loss": "poisson"},
        {"loss": lambda h, y: jnp.sum(jnp.exp(h) - y * h), "grad": lambda h, y: jnp.exp(h) - y},
        {"loss": "ordinal"},
        {"loss": "focal"},
        {"loss": "focal", "params": {"gamma": 0.5}, "label_smoothing": 0.1},
        {"label_smoothing": 0.1},
        {"loss": "logistic", "y": np.linspace(0, 1, 60)},
    ],
    ids=" ".join,
)
def test_correct_gradients_pass(options):
    X, y = classes()
    check = sj.gradcheck(X, **{"y": y} | options)
    assert (check.passed, check.closed_form, check.mistake) == (True, True, None)
