import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import softmax_jax as sj
from softmax_jax.core.losses.builtin import LOSSES
from softmax_jax.fitting.gradcheck.formulas import FORMULAS
from tests.samples import classes, numbers

X, Y = classes()


@pytest.mark.slow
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
    def loss(h, y):
        return sj.cross_entropy(h, y) + jnp.sum(jax.lax.stop_gradient(jnp.tanh(h)))

    rows = [
        row
        for row in sj.gradcheck(X, Y, loss=loss, grad=sj.cross_entropy_grad).rows
        if row["weights"] == "random"
    ]
    assert all(row["vs_autodiff"] < 1e-5 < 0.01 < row["vs_differences"] for row in rows)


@pytest.mark.slow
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
        (lambda h, y: right(h, y).at[y].add(-1), "own class", "own class"),
        (lambda h, y: right(h, y) * (jnp.arange(3) == y), "other classes", "right only"),
        (lambda h, y: right(h, y) / 0, "not finite", "not finite"),
        (lambda h, y: sj.softmax(h), "missing one-hot", "z alone"),
        (lambda h, y: special.softmax(h) - y, "missing one-hot", "the class number y"),
        (lambda h, y: h - np.eye(3)[y], "logits", "outputs h themselves"),
        (lambda h, y: np.exp(h) / np.exp(h).sum() - np.eye(3)[y], "large outputs", "largest"),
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


def lecture(theta, X, y):
    return X.T @ residuals(theta, X, y) / len(X)


def residuals(theta, X, y, axis=1):
    return special.softmax(X @ theta, axis) - np.eye(theta.shape[1])[y]


def in_place(theta, X, y):
    Z = X @ theta
    Z = np.exp(Z - Z.max(axis=1, keepdims=True))
    Z /= Z.sum(axis=1, keepdims=True)
    Z[np.arange(len(y)), y] -= 1
    X /= len(y)
    theta[:], y[:] = 0, 0
    return X.T @ Z


def in_jax(theta, X, y):
    return X.T @ jax.nn.softmax(X @ theta).at[jnp.arange(len(y)), y].add(-1) / len(y)


def one_example(h, y):
    h -= h.max()
    z = np.exp(h) / np.exp(h).sum()
    return [z[j] - 1 if j == y else z[j] for j in range(len(h))]


def ordinal_in_numpy(h, y):
    above = special.expit(np.r_[np.inf, h, -np.inf])
    r = 1 / np.expm1(h[y - 1] - h[y]) if 0 < y < len(h) else 0
    slope = np.zeros(len(h) + 2)
    slope[y : y + 2] = above[y] - 1 - r, above[y + 1] + r
    return slope[1:-1]


def with_margin(h, y, margin=1.0):
    return sj.cross_entropy(h - margin * sj.one_hot(y, 3, h.dtype), y)


def margin_in_numpy(theta, X, y, margin):
    return X.T @ (special.softmax(X @ theta - margin * np.eye(3)[y], 1) - np.eye(3)[y]) / len(y)


def logistic(theta, X, y):
    return X.T @ (1 / (1 + np.exp(-X @ theta)) - y) / len(y)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"batch_grad": lecture},
        {"batch_grad": in_place},
        {"batch_grad": in_jax},
        {"batch_grad": sj.gradient},
        {"batch_grad": lambda *given: lecture(*given).astype(np.float32)},
        {"batch_grad": lecture, "weights": 1 + Y},
        {"grad": one_example},
        slow({"grad": one_example, "weights": 1 + Y, "intercept": False}),
        slow({"grad": lambda h, y: special.softmax(h) - y, "label_smoothing": 0.2}),
        slow({"grad": ordinal_in_numpy, "loss": "ordinal"}),
        slow({"grad": lambda h, y: special.expit(h[0]) - y[0], "y": Y > 0}),
        slow({"batch_grad": lecture, "y": np.where(Y, "yes", "no")}),
        slow({"batch_grad": sj.gradient, "y": np.eye(3)[Y]}),
        slow({"batch_grad": logistic, "y": Y > 0, "loss": "logistic"}),
        slow({"batch_grad": logistic, "y": X[:, :2] > 0}),
        slow({"batch_grad": lambda t, X, y: X.T @ (X @ t - y) / len(y), "loss": "squared"}),
        slow({"batch_grad": lambda t, X, y: X.T @ (X @ t - y[:, None]) / 60, "loss": "squared"}),
        slow({"batch_grad": margin_in_numpy, "loss": with_margin, "params": {"margin": 2}}),
    ],
    ids=" ".join,
)
def test_a_students_correct_gradient_passes(options):
    check = sj.gradcheck(X, **{"y": Y} | options)
    assert (check.passed, check.mistake) == (True, None)
    assert len(check.rows) == (12 if "grad" in options else 6)


@pytest.mark.slow
def test_a_batch_that_is_confidently_right_is_no_false_failure():
    for seed in (15, 35):  # Their one example gets the largest output for its own class.
        assert sj.gradcheck("digits", batch_grad=lecture, batch_size=1, seed=seed).passed


def from_probabilities(wrong):
    return lambda theta, X, y: X.T @ wrong(special.softmax(X @ theta, 1), y) / len(y)


def textbook(theta, X, y):
    Z = np.exp(X @ theta)
    return X.T @ (Z / Z.sum(axis=1, keepdims=True) - np.eye(3)[y]) / len(y)


@pytest.mark.parametrize(
    ("gradient", "kind", "words"),
    [
        (lambda t, X, y: X.T @ residuals(t, X, y), "no 1/m", "by m = 60"),
        (lambda t, X, y: -X.T @ residuals(t, X, y), "no 1/m", "sign is wrong too"),
        (lambda t, X, y: X.T @ residuals(t, X, y) / 3, "wrong divisor", "by k = 3"),
        (lambda t, X, y: X.T @ residuals(t, X, y) / 4, "wrong divisor", "by n = 4"),
        (lambda t, X, y: lecture(t, X, y).T, "transpose", "X.T @ G"),
        (lambda t, X, y: residuals(t, X, y).T @ X, "transpose", "not their mean"),
        (from_probabilities(lambda Z, y: Z), "missing one-hot", "z alone"),
        (from_probabilities(lambda Z, y: Z * 60), "missing one-hot", "not their mean"),
        (from_probabilities(lambda Z, y: Z - y[:, None]), "missing one-hot", "class number"),
        (from_probabilities(lambda Z, y: Z - 1), "missing one-hot", "whole columns"),
        (lambda t, X, y: X.T @ residuals(t, X, y, 0) / 60, "wrong axis", "over the examples"),
        (lambda t, X, y: X.T @ residuals(t, X, y, None) / 60, "wrong axis", "whole batch"),
        (lambda t, X, y: X.T @ (X @ t - np.eye(3)[y]) / 60, "logits", "predictions"),
        (lambda t, X, y: X.T @ (np.exp(X @ t) - np.eye(3)[y]) / 60, "not normalised", "their sum"),
        (lambda t, X, y: logistic(t, X, np.eye(3)[y]), "sigmoid", "loss='logistic'"),
        (lambda t, X, y: -lecture(t, X, y), "sign", "sign is wrong"),
        (lambda t, X, y: 1.001 * lecture(t, X, y), "factor", "1.001"),
        (lambda t, X, y: lecture(t, X, y) * [1, 2, 1], "one output", "output 1"),
        (lambda t, X, y: lecture(t, X, y) + t, "other", "Θ["),
        (textbook, "large outputs", "largest output"),
    ],
)
def test_it_names_the_slip_in_a_batchs_gradient(gradient, kind, words):
    check = sj.gradcheck(X, Y, batch_grad=gradient)
    assert (check.passed, check.mistake.kind) == (False, kind)
    assert words in repr(check)


@pytest.mark.parametrize(
    "gradient",
    [
        lambda t, X, y: lecture(t, X, y).T,
        lambda t, X, y: lecture(t.T, X, y).T,
        lambda t, X, y: special.softmax(X @ t, 1).T @ X,
    ],
)
def test_a_transpose_is_named_although_theta_is_square(gradient):
    assert sj.gradcheck(X[:, :3], Y, batch_grad=gradient).mistake.kind == "transpose"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_grad": lambda t, X, y: X @ t.T}, r"theta \(4, 3\).* ValueError in line \d+"),
        ({"batch_grad": lambda t, X, y: X @ t}, r"returned the shape \(60, 3\).* \(4, 3\)"),
        ({"batch_grad": lambda t, X, y: None}, "returned None"),
        ({"batch_grad": lambda t, X, y: (1.0, t)}, "returned a tuple"),
        ({"batch_grad": from_probabilities(lambda Z, y: Z - y)}, "a one-hot may be missing"),
        ({"batch_grad": logistic, "y": Y > 0}, "give loss='logistic'"),
        ({"batch_grad": one_example}, "takes 2 positional arguments"),
        ({"batch_grad": 3}, r"takes a function \(theta, X, y\)"),
        ({"batch_grad": lecture, "grad": one_example}, "not both"),
        ({"batch_grad": lecture, "loss": "ordinal"}, "thresholds"),
        ({"grad": lambda h, y: h[:2]}, r"returned the shape \(2,\)"),
        ({"grad": lambda h, y: np.eye(len(h))[y], "y": Y > 0}, "give loss='softmax'"),
    ],
)
def test_a_function_that_cannot_be_checked_is_refused(options, message):
    with pytest.raises(sj.InputError, match=message):
        sj.gradcheck(X, **{"y": Y} | options)


def test_every_loss_has_a_formula_and_a_users_has_its_name():
    assert FORMULAS.keys() == LOSSES.keys()
    check = sj.gradcheck(X, Y, loss=lambda h, y: sj.cross_entropy(h, y), grad=one_example)
    assert check.formula == check.function == "one_example(h, y)"


def test_the_entries_are_those_of_the_formula():
    check = sj.gradcheck(X, Y)
    assert "z − e_y per example and Xᵀ(Z − I_y)/m per batch" in repr(check)
    z = special.softmax([entry["h"] for entry in check.entries])
    expected = z - np.eye(3)[Y[check.entries[0]["example"] - 1]]
    for key in ("closed_form", "autodiff"):
        assert [entry[key] for entry in check.entries] == pytest.approx(expected)


def test_the_command_opens_with_the_formula_beside_jax_grad(cli):
    opening = cli("gradcheck").stdout.partition("The errors")[0].splitlines()
    assert max(map(len, opening)) <= 100
    assert any("z − e_y" in line and "jax.grad" in line for line in opening)
    table = np.array([line.split() for line in opening[-11:-1]], float)
    _, h, _, e_y, closed_form, autodiff = table.T
    np.testing.assert_allclose([closed_form, autodiff], [special.softmax(h) - e_y] * 2, atol=1e-4)


def test_the_command_names_the_slip_in_a_file(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nfrom scipy.special import softmax\n"
        "def f(theta, X, y): return X.T @ (softmax(X @ theta, 1) - np.eye(10)[y])\n"
    )
    assert "Mistake (no 1/m)" in cli("gradcheck", "--batch-grad", "mine.py:f", status=1).stdout
    found = cli("gradcheck", "--batch-grad", "mine.py:f", "--json", status=1)
    assert (found["batch_formula"], found["function"]) == ("Xᵀ(Z − I_y)/m", "f(theta, X, y)")
    assert found["mistake"]["found"] == pytest.approx(100 * found["mistake"]["expected"])


@pytest.mark.slow
@pytest.mark.parametrize("level", [200, 1e6])
def test_a_regression_gradient_is_checked_near_distant_targets_too(level):
    def huber(h, y):
        size = abs(h - y)
        return jnp.sum(jnp.where(size < 1, size**2 / 2, size - 0.5))

    same = {"y": level + 10 * X[:, 0], "loss": sj.Loss(huber, target="real")}
    assert sj.gradcheck(X, **same, grad=lambda h, y: jnp.clip(h - y, -1, 1)).passed
    assert sj.gradcheck(X, **same, grad=lambda h, y: jnp.sign(h - y)).mistake


@pytest.mark.slow
def test_a_failure_too_slight_for_a_named_mistake_gets_a_note():
    check = sj.gradcheck(X, Y, grad=lambda h, y: sj.softmax(h).clip(1e-7) - sj.one_hot(y, 3))
    assert (check.passed, check.mistake) == (False, None)
    assert "Look for a clip" in check.notes[0]
