"""Few-shot probes, against a loop over scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import softmax_jax as sj
from softmax_jax.options import FewShotOptions
from softmax_jax.search.episodes import Episodes
from tests.samples import classes, peer

X, Y = classes(k=4, rows=400)
TRAIN, TEST = (X[:300], Y[:300]), sj.load(X[300:], Y[300:])


def drawn(shots, episode, data=TRAIN, **options):
    return Episodes(sj.load(*data), FewShotOptions(*data, **options))._drawn(shots, episode)


def test_scores_and_intervals_are_those_of_the_peer_on_the_same_draws():
    result = sj.few_shot(*TRAIN, test=TEST, shots=[2, 5], l2=[0.1, 0.01], episodes=6, tol=1e-12)
    assert result.converged
    assert len(result.episodes) == 24
    assert len(result.means) == 4
    for row in result.means:
        draws = [drawn(row["shots"], episode) for episode in range(6)]
        errors = [1 - peer(d.X, d.y, l2=row["l2"]).score(TEST.X, TEST.y) for d in draws]
        interval = scipy.stats.ttest_1samp(errors, 0).confidence_interval()
        assert row["test_error"] == pytest.approx(np.mean(errors))
        assert (row["test_error_low"], row["test_error_high"]) == pytest.approx(interval)


def test_an_episode_has_its_shots_of_its_classes_and_is_scored_on_the_other_rows():
    few, more = drawn(2, 3, ways=3), drawn(5, 3, ways=3)
    assert np.unique(more.y, return_counts=True)[1].tolist() == [5, 5, 5]
    assert set(few.positions) < set(more.positions)
    of_classes = set(np.flatnonzero(np.isin(TRAIN[1], more.y)))
    assert set(more.test.positions) == of_classes - set(more.positions)
    assert set(drawn(5, 3, ways=3, seed=1).positions) != set(more.positions)


def test_rows_that_share_a_group_with_a_drawn_one_are_not_scored():
    data = sj.load(*TRAIN, groups=np.arange(300) // 3)
    episode = Episodes(data, FewShotOptions(data))._drawn(2, 0)
    assert len(episode.test)
    assert not set(episode.groups) & set(episode.test.groups)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": 200}, "too few for 200 shots"),
        ({"shots": 0}, "shots"),
        ({"ways": 5}, "more than the 4 classes"),
        ({"ways": 2, "class_weight": {3: 5}}, "change from episode to episode"),
        ({"ways": 2, "offset": np.zeros((300, 4))}, "change from episode to episode"),
        ({"test": (X[:2], [0, 9])}, "the test data has the label"),
        ({"episodes": 1}, "episodes"),
        ({"l2": 0}, "l2"),
        ({"loss": "squared"}, "one class per row"),
        ({"out": "somewhere"}, "no use here"),
        ({"solver": "sgd"}, "optimum"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sj.InputError, match=message):
        sj.few_shot(*TRAIN, **options)


def test_the_command_gives_the_same_means_from_a_table(cli):
    table = pd.DataFrame(X).add_prefix("x").assign(y=np.array(list("abcd"))[Y])
    table.to_csv("t.csv", index=False)
    arguments = "few-shot", "t.csv", "--target", "y", "--shots", "3", "--ways", "2", "--episodes", 4
    expected = sj.few_shot(X, Y, shots=3, ways=2, episodes=4, standardize=True).means[0]
    assert cli(*arguments, "--json")["means"] == [pytest.approx(expected)]
    assert (
        f"{expected['test_error']:.2%} ({expected['test_error_low']:.2%} to"
        in cli(*arguments).stdout
    )


def test_two_ways_take_the_logistic_loss():
    asked, usual = (sj.few_shot(*TRAIN, ways=2, episodes=2, loss=one) for one in ("logistic", None))
    assert asked.means == usual.means


@pytest.mark.slow
def test_notes_name_copied_rows_new_classes_and_scores_without_a_mean():
    rows, labels = classes()
    seen = np.where(labels == 2, 0, labels)
    seen[:2] = 7
    found = sj.few_shot(rows, labels, test=(rows, seen), shots=3, ways=2, episodes=6, metric="auc")
    for remark in ("are duplicates", "2 test rows of a new class", "test_auc has no mean"):
        assert remark in " ".join(found.notes)
