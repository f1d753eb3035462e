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
