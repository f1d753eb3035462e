import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import log_softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import softmax_jax as sj
from tests.samples import classes, numbers

X, Y = classes()
# The other checks fit, and so compile for data of their own shapes.
QUICK = (
    "repr",
    "cloneable",
    "tags",
    "params",
    "in_init",
    "unfitted",
    "constructible",
    "mixin",
    "complex",
    "empty",
    "fit1d",
    "y_none",
    "no_nan",
)
ESTIMATORS = [
    sj.SoftmaxClassifier(),
    sj.LinearRegressor(),
    sj.SoftmaxClassifierCV(l2=[1.0, 0.01], cv=2),
    sj.LinearRegressorCV(l2=[1.0, 0.01], cv=2),
]


def marks(name):
    quick = any(word in name for word in QUICK) and "overwrite" not in name
    return () if quick else pytest.mark.slow


CHECKS = [
    pytest.param(estimator, check, id=f"{type(estimator).__name__}-{name}", marks=marks(name))
    for prototype in ESTIMATORS
    for estimator, check in estimator_checks_generator(prototype)
    if (name := getattr(check, "func", check).__name__)
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_default_is_scikit_learns_c_of_one_and_frames_and_pickles_work():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = pickle.loads(pickle.dumps(sj.SoftmaxClassifier(tol=1e-12).fit(frame, Y)))
    np.testing.assert_allclose(
        model.predict_proba(frame),
        LogisticRegression(tol=1e-10).fit(X, Y).predict_proba(X),
        atol=1e-6,
    )
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("dcba")])


def test_a_grid_search_does_not_recompile_for_each_candidate(compilations):
    def search(strengths):
        pipeline = make_pipeline(StandardScaler(), sj.SoftmaxClassifier())
        return GridSearchCV(pipeline, {"softmaxclassifier__l2": strengths}, cv=2, refit=False).fit(
            *classes(rows=120)
        )

    search([1])
    compilations.clear()
    assert search([1e3, 0.01, 0.1]).best_params_["softmaxclassifier__l2"] < 1
    assert not compilations


@pytest.mark.slow
def test_cross_validated_estimators_take_splitters():
    A, y = numbers()
    groups, strengths = np.arange(60) // 5, [1.0, 0.1, 0.01]
    ours = sj.LinearRegressorCV(l1=strengths, cv=GroupKFold(3), tol=1e-12).fit(A, y, groups=groups)
    from sklearn.linear_model import LassoCV

    theirs = LassoCV(
        alphas=strengths, cv=list(GroupKFold(3).split(A, y, groups)), tol=1e-12, max_iter=10**5
    ).fit(A, y)
    np.testing.assert_allclose(
        ours.cv_results_["mean_score"], theirs.mse_path_.mean(axis=1), rtol=1e-7
    )
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)
    assert (ours.l1_, ours.l2_) == (theirs.alpha_, 0)


def test_cv_none_means_five_stratified_folds():
    order = np.argsort(Y)
    default, five = (
        sj.SoftmaxClassifierCV(l2=[0.1], cv=cv).fit(X[order], Y[order]) for cv in (None, 5)
    )
    assert default.cv_results_["mean_score"] == five.cv_results_["mean_score"]


def test_a_weight_for_an_absent_class_is_taken_as_scikit_learn_takes_it():
    weights = {0: 1, 1: 2, 2: 3, 7: 4}
    ours = sj.SoftmaxClassifier(class_weight=weights, tol=1e-12).fit(X, Y)
    theirs = LogisticRegression(class_weight=weights, tol=1e-10).fit(X, Y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    with pytest.raises(ValueError, match="name 7"):
        sj.SoftmaxClassifier(class_weight={0: 2, 7: 4}).fit(X, Y)


@pytest.mark.parametrize("y", [Y, Y > 0])
def test_log_probabilities_stay_finite_far_from_the_data(y):
    model = sj.SoftmaxClassifier().fit(X, y)
    H = model.decision_function(1e5 * X)
    right = log_softmax(H if H.ndim == 2 else np.c_[0 * H, H], axis=1)
    np.testing.assert_allclose(model.predict_log_proba(1e5 * X), right, atol=1e-12)


def test_bfloat16_input_is_read_as_float32():
    low = jnp.asarray(X, jnp.bfloat16)
    wide = np.asarray(low, np.float32)
    np.testing.assert_array_equal(
        sj.SoftmaxClassifier().fit(low, Y).predict_proba(np.asarray(low)),
        sj.SoftmaxClassifier().fit(wide, Y).predict_proba(wide),
    )


def test_an_estimator_trains_its_own_kind_of_model_whatever_the_loss():
    A, y = numbers()
    own = sj.LinearRegressor(loss=lambda h, y: jnp.sum((h - y) ** 2) / 2).fit(A, y.round())
    np.testing.assert_allclose(own.coef_, LinearRegression().fit(A, y.round()).coef_)
    with pytest.raises(ValueError, match="Use SoftmaxClassifier"):
        sj.LinearRegressor(loss="softmax").fit(X, Y)
    with pytest.raises(ValueError, match="Use LinearRegressor"):
        sj.SoftmaxClassifier(loss="squared").fit(X, Y)


def test_masks_and_indexes_are_not_read_through():
    A, y = numbers()
    with pytest.raises(ValueError, match="mask"):
        sj.LinearRegressor().fit(A, np.ma.masked_greater(y, 5))
    with pytest.raises(ValueError, match="index"):
        sj.LinearRegressor().fit(pd.DataFrame(A), pd.Series(y).sort_values())


@pytest.mark.slow
@pytest.mark.parametrize("names", [["small", "medium", "large"], ["low", "high"]])
def test_scorers_read_ordered_words_as_they_read_their_codes(names):
    codes = np.minimum(Y, len(names) - 1)
    words = pd.Series(pd.Categorical.from_codes(codes, names, ordered=True))
    by_words, by_codes = (sj.SoftmaxClassifier(loss="ordinal").fit(X, y) for y in (words, codes))
    assert by_words.classes_.tolist() == sorted(names)
    assert list(by_words.model_.classes) == names
    for name in ("neg_log_loss", "accuracy", "roc_auc_ovr" if len(names) > 2 else "roc_auc"):
        score = get_scorer(name)
        assert score(by_words, X, words) == pytest.approx(score(by_codes, X, codes))
    np.testing.assert_allclose(np.exp(by_words.predict_log_proba(X)), by_words.predict_proba(X))
    margins = by_words.decision_function(X)
    likeliest = margins.argmax(axis=1) if margins.ndim == 2 else 1 * (margins > 0)
    np.testing.assert_array_equal(by_words.classes_[likeliest], by_words.predict(X))


def test_metadata_reaches_the_splitter_that_requests_it():
    sites = np.arange(60) // 6

    def score(estimator, **metadata):
        return make_pipeline(estimator).fit(X, Y, **metadata)[-1].cv_results_["mean_score"]

    def searching(cv):
        return sj.SoftmaxClassifierCV(l2=[0.1], cv=cv)

    right = score(searching(list(GroupKFold(2).split(X, Y, sites))))
    with sklearn.config_context(enable_metadata_routing=True):
        assert score(searching(GroupKFold(2)), groups=sites) == right
        assert score(searching(GroupKFold(2).set_split_request(groups="site")), site=sites) == right
        assert score(searching(2).set_fit_request(groups=True), groups=sites) != score(searching(2))
        with pytest.raises(TypeError, match="not routed"):
            score(searching(KFold(2)), groups=sites)
        with pytest.raises(ValueError, match="not explicitly set"):
            score(searching(GroupKFold(2)), groups=sites, sample_weight=np.ones(60))
    with pytest.raises(TypeError, match="enable_metadata_routing"):
        searching(2).fit(X, Y, site=sites)


def test_a_random_state_is_drawn_from_and_a_seed_is_not():
    def score(random_state):
        search = sj.SoftmaxClassifierCV(l2=[0.1], cv=2, random_state=random_state)
        return search.fit(X, Y).cv_results_["mean_score"]

    state = np.random.RandomState(0)
    assert score(state) == score(np.random.RandomState(0)) != score(state)
    assert score(2**32 - 1) == score(2**32 - 1)


def test_the_model_of_an_estimator_knows_its_frames_columns():
    frame = pd.DataFrame(X, columns=list("abcd"))
    classifier = sj.SoftmaxClassifier().fit(frame, Y)
    found = classifier.model_.predict_proba(frame[list("dcba")])
    np.testing.assert_allclose(found, classifier.predict_proba(frame))


def test_label_distributions_are_scored_by_their_likeliest_class():
    classifier = sj.SoftmaxClassifier(loss="softmax").fit(X, soft := 0.7 * np.eye(3)[Y] + 0.1)
    assert classifier.score(X, soft) == np.mean(classifier.predict(X) == Y)
