"""Small problems and independent answers. Most share one shape, so that programs are reused."""

import time

import numpy as np
from scipy.special import logsumexp
from sklearn.linear_model import ElasticNet, LogisticRegression

from softmax_jax.design.design import Design
from softmax_jax.design.held_out import load_data
from softmax_jax.options import FitOptions

ROWS, FEATURES = 60, 4


def classes(seed=0, k=3, rows=ROWS, features=FEATURES):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    y = (X @ random.normal(size=(features, k)) * 0.7 + random.gumbel(size=(rows, k))).argmax(axis=1)
    y[:k] = np.arange(k)
    return X, y


def numbers(seed=0, rows=ROWS, features=FEATURES):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)) + random.normal(size=(rows, 1))
    return X, X @ random.normal(size=features) + 3 + random.normal(size=rows)


def objective(model, X, y, l1=0.0, l2=0.0, weights=None, squared=False):
    """F in NumPy, for an estimator of ours or of scikit-learn, or for a `Model`."""
    W = np.atleast_2d(model.coef_ if hasattr(model, "coef_") else model.coef)
    H = X @ W.T + (model.intercept_ if hasattr(model, "coef_") else model.intercept)
    if squared:
        losses = (H[:, 0] - y) ** 2 / 2
    else:
        H = np.hstack([0 * H, H]) if len(W) == 1 else H
        losses = logsumexp(H, axis=1) - H[np.arange(len(y)), y]
    return np.average(losses, weights=weights) + l1 * np.abs(W).sum() + l2 / 2 * (W**2).sum()


def peer(X, y, l1=0.0, l2=0.0, weights=None, squared=False, intercept=True):
    """scikit-learn's model of the same objective, solved tightly."""
    total, both = len(y) if weights is None else np.sum(weights), l1 + l2
    if squared:
        model = ElasticNet(both, l1_ratio=l1 / both, tol=1e-13, max_iter=100_000, precompute=True)
    else:
        solver, tol = ("saga", 1e-11) if l1 else ("newton-cholesky", 1e-13)
        model = LogisticRegression(
            C=1 / (both * total),
            l1_ratio=l1 / both,
            solver=solver,
            tol=tol,
            max_iter=100_000,
            random_state=0,
        )
    return model.set_params(fit_intercept=intercept).fit(X, y, sample_weight=weights)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def design_of(*data, **options):
    options = FitOptions(*data, **options)
    return Design(load_data(options), options)


def customers(seed=0, rows=600, rate=-2.5):
    """A table with each kind of column, and an outcome that `rate` makes rare."""
    import pandas as pd

    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "spend": random.lognormal(3, 0.6, rows).round(2),
            "calls": random.poisson(1, rows),
            "autopay": random.choice(["no", "yes"], rows),
            "plan": random.choice(["basic", "plus", "pro"], rows),
        }
    )
    h = (
        rate
        + 0.9 * table.calls
        + 0.02 * table.spend
        - (table.autopay == "yes")
        - (table.plan == "pro")
    )
    return table.assign(left=np.where(h + random.logistic(size=rows) > 0, "yes", "no"))


def messages(seed=0, rows=90):
    """Short texts on three topics, some of whose words are rare."""
    import pandas as pd

    random = np.random.default_rng(seed)
    topics = {
        "card": "card pin lost stolen",
        "fee": "fee charge rate extra",
        "loan": "loan debt owe term",
    }
    common = [*["my", "the", "is", "please", "why", "help"], *(f"word{i}" for i in range(150))]
    y = np.resize(list(topics), rows)
    words = [[*random.choice(topics[t].split(), 2), *random.choice(common, 4)] for t in y]
    return pd.DataFrame({"message": [" ".join(random.permutation(w)) for w in words], "topic": y})


def corrected_sandwich(A, y, family="Gaussian", weights=None, groups=None):
    """Bell and McCaffrey's standard errors for a statsmodels GLM, from the whole hat matrix."""
    import statsmodels.api as sm

    weights = np.ones(len(y)) if weights is None else weights
    fit = sm.GLM(y, A, getattr(sm.families, family)(), var_weights=weights).fit(tol=1e-13)
    Z = A * np.sqrt(weights * fit.family.variance(fit.mu))[:, None]
    groups = np.arange(len(y)) if groups is None else groups
    same, left = groups[:, None] == groups, np.eye(len(y)) - Z @ np.linalg.pinv(Z)
    sizes, turn = np.linalg.eigh(left * same)
    residuals = (turn / np.sqrt(sizes)) @ turn.T @ fit.resid_pearson
    pulls = np.linalg.pinv(Z) * residuals
    return np.sqrt(np.diag(pulls @ same @ pulls.T))
