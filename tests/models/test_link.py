"""A loss says how it predicts, and a saved model follows it without JAX and without code."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import ndtr
from sklearn.metrics import log_loss

import softmax_jax as sj
from softmax_jax.design.links import link_of
from softmax_jax.models.formula import evaluated
from softmax_jax.models.storage import plain
from tests.parts import POISSON, counts_for
from tests.samples import classes

X, Y = classes()
COUNTS = counts_for(X)
PROBIT = sj.Loss(
    lambda h, y: -jnp.sum(jax.scipy.stats.norm.logcdf((2 * y - 1) * h)),
    target="binary",
    probabilities=jax.scipy.stats.norm.cdf,
    likelihood=True,
)
FUNCTIONS = {
    "exp": jnp.exp,
    "softplus": jax.nn.softplus,
    "tempered": lambda h: jax.nn.softmax(h / 2),
    "log_softmax": jax.nn.log_softmax,
    "clip": lambda h: jnp.round(jnp.clip(h, -1, 2) ** 3),
    "where": lambda h: jnp.where((h > 0) & (h < 2), jnp.sqrt(abs(h)), -jnp.expm1(h)),
    "slices": lambda h: jnp.stack([h[0] - h[-1], h[::-1][1], h[1:].sum()]),
    "differences": lambda h: jnp.diff(
        jnp.concatenate([jnp.zeros(1), jax.nn.sigmoid(jnp.cumsum(h))])
    ),
    "matrix": lambda h: np.arange(9.0).reshape(3, 3) @ h + h @ h,
    "argmax": lambda h: sj.one_hot(jnp.argmax(h), 3) * h.mean(),
    "constant": lambda h: jnp.arange(3.0),
    "norm": lambda h: h / jnp.linalg.norm(h),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_formula_computes_what_its_function_does(name, x64):
    loss = sj.Loss(sj.SQUARED.value, target="real", predict=FUNCTIONS[name])
    formula = json.loads(json.dumps(plain(link_of(loss, 3).predict)))
    H = 4 * X[:, :3]
    np.testing.assert_allclose(evaluated(formula, H), jax.vmap(FUNCTIONS[name])(H), 1e-11, 1e-14)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"predict": jnp.sort, "target": "real"}, "it uses sort"),
        ({"predict": lambda h: h}, "must have the shape"),
        ({"predict": lambda h: h.max()}, "other than a class number"),
        ({"probabilities": jnp.exp}, "do not sum to 1"),
        (
            {"probabilities": lambda h: sj.softmax(2 * h), "likelihood": True},
            "declared a likelihood",
        ),
        ({"lower_bound": 1}, "lower_bound"),
        ({"quadratic": True, "target": "real"}, "declared quadratic"),
    ],
    ids=range(7),
)
def test_a_link_or_trait_that_cannot_hold_is_refused(change, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(X, np.eye(3)[Y], loss=sj.Loss(sj.cross_entropy, **change))


@pytest.mark.slow
def test_poisson_regression_matches_statsmodels_and_is_scored_as_it_predicts(tmp_path):
    expected = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson()).fit()
    result = sj.fit(X, COUNTS, loss=POISSON, tol=1e-12)
    result.model.save(tmp_path / "model.npz")
    model = sj.load_model(tmp_path)
    of_counts = sj.fit(X, COUNTS, loss=POISSON.replace(counts=True), tol=1e-12)
    assert (result.standard_errors, of_counts.standard_errors) == ("sandwich", "classical")
    table = pd.DataFrame(of_counts.coefficients())
    np.testing.assert_allclose(model.predict(X), expected.fittedvalues, rtol=1e-6)
    np.testing.assert_allclose(
        table[["standard_error", "p_value"]].T, [expected.bse, expected.pvalues], 1e-3
    )
    mse = np.mean(expected.resid_response**2)
    assert (result.train_mse, sj.evaluate(model, X, COUNTS)["mse"]) == pytest.approx((mse, mse))
    estimator = sj.LinearRegressor(loss=POISSON, tol=1e-12).fit(X, COUNTS)
    np.testing.assert_allclose(estimator.predict(X), expected.fittedvalues, rtol=1e-6)


def test_a_sweep_ranks_a_loss_on_the_scale_of_its_predictions():
    held = {"validation": (X, COUNTS), "batch_size": 10, "loss": POISSON}
    result = sj.sweep(X, COUNTS, lr=[1e-4, 0.02], **held)
    assert result.best["lr"] == 0.02
    assert result.validation_mse == pytest.approx(np.mean((result.model.predict(X) - COUNTS) ** 2))


@pytest.mark.slow
def test_probit_regression_matches_statsmodels():
    expected, y = sm.Probit(Y == 0, sm.add_constant(X)).fit(disp=0), np.where(Y == 0, "yes", "no")
    result = sj.fit(X, y, loss=PROBIT, l2=0, tol=1e-12)
    P = result.model.predict_proba(X)
    np.testing.assert_allclose(P[:, 1], expected.predict(), atol=1e-7)
    np.testing.assert_allclose(
        [r["standard_error"] for r in result.coefficients()], expected.bse, 1e-5
    )
    assert sj.evaluate(result.model, X, y)["log_loss"] == pytest.approx(log_loss(y, P))
    assert result.model.predict(X).tolist() == np.where(P[:, 1] > 0.5, "yes", "no").tolist()


@pytest.mark.slow
def test_a_loss_s_own_rule_decides_the_class():
    distances = sj.Loss(
        lambda h, y: sj.cross_entropy(-h, y), probabilities=lambda h: sj.softmax(-h)
    )
    own, usual = sj.fit(X, Y, loss=distances), sj.fit(X, Y)
    assert (
        own.train_error == usual.train_error == pytest.approx(sj.evaluate(own.model, X, Y)["error"])
    )
    np.testing.assert_allclose(own.model.predict_proba(X), usual.model.predict_proba(X), atol=1e-3)


@pytest.mark.slow
def test_loading_predicting_and_evaluating_import_no_jax(tmp_path, spawn):
    table = pd.DataFrame({"x": X[:, 0], "site": list("abc") * 20, "n": COUNTS})
    table.to_csv(tmp_path / "rows.csv", index=False)
    model = sj.fit(table, target="n", loss=POISSON).model
    model.save(tmp_path / "model.npz")
    code = """
import sys
sys.modules["jax"] = sys.modules["jaxlib"] = None
import softmax_jax as sj
from softmax_jax.cli import main
model = sj.load_model(sys.argv[1])
print(model.predict(sys.argv[2])[0], sj.evaluate(model, sys.argv[2])["mse"])
main(["predict", *sys.argv[1:]])
"""
    out, errors = spawn("-c", code, tmp_path / "model.npz", tmp_path / "rows.csv").communicate()
    assert out, errors
    first, mse, _, *lines = out.split()
    expected = model.predict(table)
    assert (float(first), float(mse)) == pytest.approx(
        (expected[0], np.mean((expected - COUNTS) ** 2))
    )
    np.testing.assert_allclose(np.array(lines, float), expected)


def test_a_saved_link_keeps_its_meaning_and_a_damaged_one_is_refused(tmp_path):
    model = sj.load_model(Path(__file__).parents[1] / "formats/2/probit.npz")
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], ndtr(model.outputs(X)[:, 0]))
    model.link.probabilities[-1]["operation"] = "system"
    model.save(tmp_path / "model.npz")
    with pytest.raises(sj.InputError, match="damaged"):
        sj.load_model(tmp_path)
