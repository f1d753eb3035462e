import numpy as np
import pytest

import softmax_jax as sj
from softmax_jax.runtime import compilation
from softmax_jax.solvers.loop import Batch
from tests.samples import classes

X, Y = classes(rows=200)
GRID = {
    "lr": [0.03, 0.3, 1e4],
    "batch_size": 20,
    "l2": [0, 0.01],
    "seeds": 2,
    "epochs": 4,
    "test_fraction": 0.2,
}


@pytest.fixture(scope="module")
def swept():
    return sj.sweep(X, Y, **GRID)


@pytest.mark.slow
def test_each_trial_matches_the_same_run_alone(swept):
    for trial in swept.trials:
        alone = sj.fit(
            X,
            Y,
            epochs=4,
            test_fraction=0.2,
            validation_fraction=0.1,
            **{key: trial[key] for key in ("lr", "batch_size", "l2", "seed")},
        )
        assert trial["status"] == alone.status == ("diverged" if trial["lr"] == 1e4 else "finished")
        if alone.model is not None:
            for key in ("objective", "train_loss", "validation_loss", "validation_error"):
                assert trial[key] == pytest.approx(alone.summary[key], rel=1e-10)


def test_the_winner_has_the_best_mean_validation_score_and_alone_is_tested(swept):
    def mean(setting, key):
        return np.mean([t[key] for t in swept.trials if (t["lr"], t["l2"]) == setting])

    settings = [(lr, l2) for lr in (0.03, 0.3) for l2 in (0, 0.01)]
    best = min(settings, key=lambda s: (mean(s, "validation_error"), mean(s, "validation_loss")))
    assert (swept.best["lr"], swept.best["l2"], swept.seed) == (*best, 0)
    assert not any("test" in key for row in swept.trials + swept.history for key in row)
    assert swept.test_error < swept.baseline_error


def test_a_winner_on_the_edge_is_named():
    result = sj.sweep(X, Y, **GRID | {"lr": [1e-4, 1e-3, 1e-2], "metric": "loss"})
    assert result.on_edge == ["lr"]
    assert "largest" in result.notes[0]


def test_a_grid_too_large_for_memory_runs_in_chunks(swept, monkeypatch):
    sizes, batch_of = [], Batch.of
    monkeypatch.setattr("softmax_jax.search.sweeps.batches.batch_budget", lambda _: 10**6 * 0.4)
    monkeypatch.setattr(sj.Problem, "block_rows", lambda *_: 2000)
    monkeypatch.setattr(Batch, "of", lambda jobs: sizes.append(len(jobs)) or batch_of(jobs))
    chunked = sj.sweep(X, Y, **GRID)
    assert max(sizes) == 2
    np.testing.assert_allclose(chunked.model.coef, swept.model.coef, atol=1e-12)
    assert [row["status"] for row in chunked.ranking] == [row["status"] for row in swept.ranking]


def test_when_every_trial_diverges_the_best_finite_model_is_kept(cli, tmp_path):
    np.savez("data.npz", X=X, y=Y)
    options = (
        "--lr 1e4:1e6:3 --batch-size 20 --l2 0,0.01 --epochs 4 --test-fraction 0.2 --out run --json"
    )
    assert cli("sweep", "data.npz", *options.split(), status=1)["status"] == "diverged"
    assert 1e3 < abs(sj.load_model("run").coef).max() < np.inf
    assert (tmp_path / "run/report.html").exists()


def test_only_weights_that_are_not_finite_leave_no_model():
    same = {"loss": "squared", "batch_size": 20, "epochs": 4}
    swept = sj.sweep(X, X[:, 0], lr=[1e3, 1e300], keep_models=True, **same)
    assert swept.diverged == 2
    np.testing.assert_array_equal(swept.trial_model(0).coef, swept.model.coef)
    with pytest.raises(sj.InputError, match="not finite"):
        swept.trial_model(1)
    finite, lost = (sj.fit(X, X[:, 0], lr=lr, **same) for lr in (1e3, 1e300))
    assert (finite.status, lost.status, lost.model) == ("diverged", "diverged", None)
    assert finite.model.is_valid


def test_each_further_batch_size_compiles_one_program(monkeypatch):
    X, y = classes()
    programs, found = set(), compilation._programs
    monkeypatch.setattr(compilation, "_programs", lambda *key: programs.add(key) or found(*key))
    sj.sweep(X, y, lr=[0.01, 0.1], batch_size=10, epochs=1)
    for_one = len(programs)
    sj.sweep(X, y, lr=[0.01, 0.1], batch_size=[5, 10, 20], epochs=1)
    assert len(programs) == for_one + 2
