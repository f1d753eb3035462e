"""Each experiment's claim, at the smallest size that shows it."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import softmax_jax as sj
from experiments import (
    bayes,
    common,
    convergence_rate,
    critical_batch,
    equal_steps,
    flipped_labels,
    gradients,
    lasso,
    learned_schedule,
    minibatch_noise,
    mnist,
    multilabel,
    optimizers,
    penalty_per_feature,
    pipeline,
    polynomial,
    rare_classes,
    regression_or_classification,
    separable,
    sigmoid_softmax,
    sweep,
    text,
)
from experiments.benchmarks import harness, races

pytestmark = pytest.mark.slow


def test_experiments_use_public_names_only():
    source = "".join(path.read_text() for path in Path(common.__file__).parent.glob("*.py"))
    assert set(re.findall(r"\bsj\.(\w+)", source)) <= set(sj.__all__)
    assert "softmax_jax." not in source


def test_mnist_error_is_under_eight_percent(shared):
    assert mnist.run(str(shared / "mnist"))[0]["test_error"] < 0.08


def test_the_best_learning_rate_grows_with_the_batch():
    small, large = sweep.run(sizes=(4, 32))[0]["best_lr"]
    assert 2 * small < large <= 16 * small


def test_the_closed_form_equals_autodiff():
    assert gradients.run(factors=(1,))[0]["largest_relative_difference"] < 1e-5


def test_gradient_descent_stays_within_its_bound():
    found = convergence_rate.run(steps=300)[0]
    assert all(
        0 < steps <= bound for steps, bound in zip(found["steps"], found["bound"], strict=True)
    )


def test_minibatch_variance_falls_as_one_over_b(tmp_path):
    common.save("noise", minibatch_noise.run(sizes=(1, 32)), tmp_path)
    assert json.loads((tmp_path / "noise.json").read_text())["exponent"] == pytest.approx(
        -1, abs=0.05
    )
    assert (tmp_path / "noise.png").read_bytes().startswith(b"\x89PNG")


def test_per_pass_lbfgs_beats_sgd_which_beats_gradient_descent():
    excess = optimizers.run(budgets=[25], methods=["L-BFGS", "SGD", "GD, step 1/L"])[0][
        "final_excess"
    ]
    assert 1e3 * excess["L-BFGS"] < excess["SGD"] < excess["GD, step 1/L"] / 10


def test_subgradient_steps_must_decay_and_make_no_zeros():
    constant, decaying, proximal, coordinate, path = lasso.run()[0].values()
    assert constant["last_excess"] > 10 * decaying["last_excess"]
    assert decaying["rises"] > 0 == proximal["rises"] == coordinate["rises"]
    assert proximal["zeros"] == coordinate["zeros"] > 15 > decaying["zeros"] == 0
    assert path[0] == 0 < path[10] < path[-1]


def test_sigmoid_and_softmax():
    found = sigmoid_softmax.run()[0]
    for shape in found["sigmoids"]:
        assert [shape["midpoint"], shape["steepest"]] == pytest.approx(
            [-shape["w0"] / shape["w1"], shape["w1"] / 4], abs=1e-3
        )
    assert found["largest_difference"] < 1e-7
    assert found["boundary_bend"] < 1e-4


def test_a_high_degree_overfits():
    found = polynomial.run(degrees=(1, 2, 20))[0]
    assert (np.diff(found["train_error"]) < 0).all()
    assert np.argmin(found["validation_error"]) == 1


def test_only_a_penalty_stops_the_weights_on_separable_data():
    found = separable.run()[0]
    assert (np.diff(found["0"]["norm_at_powers_of_ten"][1:]) > 1).all()
    assert np.diff(found["0.01"]["norm_at_powers_of_ten"])[-1] < 1e-5
    assert (found["0"]["status"], found["0.01"]["status"]) == ("separable", "converged")


def test_both_rules_approach_the_bayes_error():
    least, counting, likelihood = bayes.run(sizes=(300, 100_000), repeats=2)[0].values()
    assert counting[0] > likelihood[0] > least
    assert [counting[1], likelihood[1]] == pytest.approx([least] * 2, abs=0.002)


def test_the_wrong_loss_costs_accuracy_both_ways():
    found = regression_or_classification.run(bins=(4,))[0]
    assert found["squared_error_rate"] > 2 * found["logistic_error_rate"]
    assert found["binned_mse"][0] > 2 * found["regression_mse"]


def test_one_softmax_cannot_name_labels_that_co_occur():
    sigmoids, softmax = multilabel.run()[0].values()
    assert min(sigmoids) > 0.7
    assert softmax[2] <= 1 / 3


def test_softmax_predicts_text_better_than_counting_long_contexts():
    found = text.run(length=3000, widths=(5,))[0]
    assert found["softmax"][0] < found["counting"][0] < found["alphabet"]
    assert len(found["sample"]) == 155


def test_refitting_and_folds_each_help():
    fixed, refitted, folds = pipeline.run(repeats=12)[0].values()
    assert fixed["test_loss"] > refitted["test_loss"] > folds["test_loss"]
    assert folds["choice_spread"] < fixed["choice_spread"]


def test_at_equal_steps_a_larger_batch_takes_a_larger_rate_and_gets_further():
    found = equal_steps.run(sizes=(2, 64), steps=100)[0]
    assert 3 * found["best_lr"][0] < found["best_lr"][1] < 32 * found["best_lr"][0]
    assert found["validation_loss"][1] < 0.5 * found["validation_loss"][0]


def test_steps_to_a_target_scale_perfectly_and_then_level_off():
    found = critical_batch.run(sizes=(2, 8, 128, 512))[0]
    small, larger, large, largest = found["steps"]
    assert small / larger == pytest.approx(4, rel=0.25)
    assert large / largest == pytest.approx(1, abs=0.4)
    assert all(critical_batch.RATES[0] < lr < critical_batch.RATES[-1] for lr in found["best_lr"])


def test_a_learned_schedule_decays_and_beats_the_best_constant_rate_on_new_rows():
    found = learned_schedule.run(updates=20)[0]
    assert learned_schedule.RATES[1] < found["constant_lr"] < learned_schedule.RATES[-2]
    assert found["test_loss"]["learned"] < 0.96 * found["test_loss"]["best constant"]
    assert found["seeds_won"] > 0.8 * learned_schedule.SEEDS
    assert 1.5 * found["learned_lr"][-1] < found["constant_lr"] < found["learned_lr"].max()


def test_gradient_descent_stalls_on_rare_classes_and_adam_does_not():
    found = rare_classes.run(groups=7)[0]
    descent, momentum, adam = found.values()
    guessing = np.log(127)
    assert descent["common"] < 0.6 * guessing
    assert descent["rare"] > 0.85 * guessing
    assert 10 * adam["rare"] < momentum["rare"] < descent["rare"]
    assert all(rare_classes.RATES[0] < one["lr"] < rare_classes.RATES[-1] for one in found.values())


def test_a_penalty_per_feature_beats_a_single_one():
    found = penalty_per_feature.run(steps=20)[0]
    assert found["test_loss"]["per_feature"] < 0.85 * found["test_loss"]["single"]
    assert found["median_l2"]["noise"] > 30 * found["median_l2"]["useful"]


def test_the_gradient_in_the_sample_weights_finds_flipped_labels():
    found = flipped_labels.run()[0]
    assert found["found"] > 0.8 * found["flipped"]
    assert found["test_loss"]["without_suspects"] < 0.7 * found["test_loss"]["with_them"]


def test_benchmarks_unpin_the_blas_for_themselves_and_their_subprocesses(spawn):
    code = """
from experiments.benchmarks.__main__ import main
try:
    main(["unknown"])
except SystemExit:
    from experiments.benchmarks import harness, suite
    suite.ALL.clear()
    suite.run([])
    print(harness.python("-c", "import os; print(*os.environ)").output)
"""
    pinned = {"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_L2_SIZE": "256"}
    out, errors = spawn("-c", code, **pinned).communicate(timeout=100)
    assert "PATH" in out, errors
    assert [word for word in (*pinned, "Nehalem") if word in out] == []
    assert "kernel" in out or sys.platform == "darwin"  # Accelerate has no thread pool to ask.


def test_a_benchmark_reports_both_races_with_their_accuracies():
    data = harness.Split.last_rows(*harness.embeddings(700, 8, 3, signal=2), 200)
    lines = list(races.both_races(data, 1e-3, turns=1))
    _, _, *at_defaults, equal, _, _ = lines
    assert [line.split(":")[0].strip() for line in at_defaults] == ["compiled", "first call"]
    assert re.match(r"to an equal objective: .*(lbfgs|newton-cg), float", equal)
    ours, *peers = map(float, re.findall(r"accuracy ([\d.]+)%", "\n".join(lines)))
    assert ours > 70
    assert peers == pytest.approx([ours] * 2, abs=1)
