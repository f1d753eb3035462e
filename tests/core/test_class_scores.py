import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics as peer

import softmax_jax as sj
from softmax_jax.core import class_scores, metrics
from softmax_jax.core.class_scores import Ranks
from softmax_jax.core.named_metrics import METRICS
from tests.samples import classes

RANKING = [
    (class_scores.auc, peer.roc_auc_score),
    (class_scores.average_precision, peer.average_precision_score),
]


def tied_rows(seed):
    random = np.random.default_rng(seed)
    truth = np.append([0.0, 1.0], random.random(28) < 0.3)
    return np.round(truth + random.normal(size=30), 0), truth, random.dirichlet(np.ones(30))


@pytest.mark.parametrize(("ours", "theirs"), RANKING)
@given(seed=st.integers(0, 999))
def test_values_and_influences_under_ties_and_weights(ours, theirs, seed):
    scores, truth, shares = tied_rows(seed)
    value, influence = ours(Ranks(scores), truth, shares)
    assert value == pytest.approx(theirs(truth, scores, sample_weight=shares))
    for row in (0, 1, 7):
        nudged = theirs(truth, scores, sample_weight=shares + 1e-7 * (np.arange(30) == row))
        assert influence[row] == pytest.approx((nudged - value) / 1e-7, abs=1e-4)


@given(seed=st.integers(0, 999))
def test_the_best_cut_is_the_best_of_all(seed):
    scores, truth, shares = tied_rows(seed)
    judges = {"f1": peer.f1_score, "error": peer.accuracy_score}
    for name, judge in (judges | {"balanced_error": peer.balanced_accuracy_score}).items():
        each = {c: judge(truth, scores >= c, sample_weight=shares) for c in [*set(scores), np.inf]}
        assert each[class_scores.best_cut(scores, truth, shares, name)] == pytest.approx(
            max(each.values())
        )


def expected(name, kind, H, y, weights):
    by = {"sample_weight": weights}
    if kind == "multilabel":
        P, guess, Y = expit(H), H > 0, y
    else:
        P = softmax(np.c_[0 * H, H] if kind == "logistic" else H, axis=1)
        guess, Y = P.argmax(axis=1), np.eye(P.shape[1])[y]
        P, Y = (P[:, 1], y) if P.shape[1] == 2 else (P, Y)
    return {
        "auc": lambda: peer.roc_auc_score(Y, P, **by),
        "average_precision": lambda: peer.average_precision_score(Y, P, **by),
        "f1": lambda: peer.f1_score(y, guess, average="macro" if P.ndim > 1 else "binary", **by),
        "balanced_error": lambda: 1 - peer.balanced_accuracy_score(y, guess, **by),
        "top5_error": lambda: 1 - peer.top_k_accuracy_score(y, P, k=5, **by),
    }[name]()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "k"), [("logistic", 2), ("softmax", 2), ("softmax", 7), ("multilabel", 2)]
)
def test_the_named_metrics_are_scikit_learns(kind, k, x64):
    X, y = classes(k=k)
    random, outputs = np.random.default_rng(1), 1 if kind == "logistic" else k
    theta, weights = random.normal(size=(outputs, 5)), random.integers(0, 4, 60) + 1.0 * (y > 3)
    y = 1.0 * (random.random((60, k)) < 0.4) if kind == "multilabel" else y
    names = ["auc", "average_precision", "f1"]
    names += ["balanced_error"] * (kind != "multilabel") + ["top5_error"] * (k > 5)
    problem = sj.Problem(X, y, outputs, getattr(sj, kind.upper()), weights=weights)
    found = jax.jit(metrics.scores)(problem, theta, [METRICS[name] for name in names])
    H = X @ theta[:, :-1].T + theta[:, -1]
    np.testing.assert_allclose(found, [expected(name, kind, H, y, weights) for name in names])


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["blocks", "streamed", "sparse"])
def test_auc_sees_every_row_once_however_the_matrix_is_held(layout):
    X, y = classes(k=2, rows=40_001, features=60)
    X, options = X.astype(np.float32), {"max_memory": "8MB"} if layout == "streamed" else {}
    X = scipy.sparse.csr_array(X * (abs(X) > 2)) if layout == "sparse" else X
    result = sj.fit(X, y, validation=(X, y), test=(X[:99], y[:99]), metric="auc", **options)
    assert result.train_auc == pytest.approx(peer.roc_auc_score(y, result.model.outputs(X)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "auc", "loss": "squared"}, "is for classes"),
        ({"metric": "top5_error"}, "always 0"),
        ({"threshold": 0.3}, "two classes"),
        ({"threshold": 1.0}, "below 1"),
        ({"threshold": "auc"}, "Choose from f1"),
        ({"calibrate": True, "loss": "ordinal"}, "no order"),
        ({"calibrate": True, "solver": "sgd"}, "validation"),
        ({"positive": 1}, "for two classes"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(sj.InputError, match=cause):
        sj.fit(*classes(), **options)
