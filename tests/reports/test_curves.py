import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure

import softmax_jax as sj
from tests.reports.made_up import STEPS, USUAL, grid, loss, sweep
from tests.samples import classes

RATES = sweep(grid(lr=[0.01, 0.1, 1]), seeds=3)
TWO_AXES = sweep(grid(lr=[0.01, 0.1, 1], optimizer=["sgd", "adam"]))


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_line_is_the_mean_over_seeds_and_its_band_spans_them(ax):
    assert sj.plot_curves(RATES, x="examples", ax=ax) is ax
    assert legend(ax) == ["lr 0.01", "lr 0.1", "lr 1"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("examples", "validation loss")
    for lr, line, band in zip([0.01, 0.1, 1], ax.lines, ax.collections, strict=True):
        losses = np.array([[loss(USUAL | {"lr": lr}, n, t) for t in STEPS] for n in range(3)])
        np.testing.assert_allclose(line.get_xydata(), np.c_[10 * np.array(STEPS), losses.mean(0)])
        assert set(band.get_paths()[0].vertices[:, 1]) == {*losses[0], *losses[2]}
    lightness = [sum(to_rgb(line.get_color())) for line in ax.lines]
    assert lightness == sorted(lightness)


def test_by_takes_the_best_setting_for_each_value(ax):
    sj.plot_curves(TWO_AXES, by="optimizer", ax=ax)
    assert legend(ax) == ["optimizer adam (lr 1)", "optimizer sgd (lr 1)"]
    expected = [loss(USUAL | {"lr": 1}, 0, step) for step in STEPS]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), expected)


def test_by_seed_parts_the_band(ax):
    sj.plot_curves(RATES, by="seed", ax=ax)
    expected = [loss(USUAL | {"lr": 1}, seed, 80) for seed in range(3)]
    assert [line.get_ydata()[-1] for line in ax.lines] == expected


def test_a_setting_that_is_absent_from_some_trials_tells_them_apart(ax):
    sj.plot_curves(sweep(grid(augment=[None, "$noise{$"]), rows="train"), ax=ax)
    assert (legend(ax), ax.get_ylabel()) == (["no augment", r"augment \$noise{\$"], "train loss")
    ax.figure.draw_without_rendering()


def test_runs_are_named_by_what_differs_or_by_the_user():
    runs = sweep([{"optimizer": "adam"}]), sweep([{}])
    for labels, names in ((None, ["optimizer adam", "optimizer sgd"]), (["a", "b"], ["a", "b"])):
        assert legend(sj.plot_curves(*runs, labels=labels, ax=Figure().subplots())) == names


def test_what_diverged_does_not_stretch_the_axes(ax):
    limits = sj.plot_curves(RATES, ax=Figure().subplots()).get_ylim()
    sj.plot_curves(sweep(grid(lr=[0.01, 0.1, 1, 1000]), seeds=3), ax=ax)
    sj.plot_curves(sweep([{"lr": 100}]), ax=ax)
    ax.figure.draw_without_rendering()
    assert ax.get_ylim() == limits
    assert "lr 1000 (diverged)" in legend(ax)


@pytest.mark.parametrize(("trial", "is_shown"), [(0, False), (1, True)])
def test_only_the_best_setting_s_spike_stretches_the_axes(ax, trial, is_shown):
    result = sweep(grid(lr=[0.1, 1]))
    result.curves[trial * len(STEPS) + 1]["validation_loss"] = 500
    assert (sj.plot_curves(result, ax=ax).get_ylim()[1] > 10) == is_shown


@pytest.mark.parametrize(
    "settings",
    [
        grid(lr=np.geomspace(1e-3, 1, 64).tolist()),
        grid(lr=[0.01, 0.1, 1, 10], optimizer=["sgd", "adam", "lion"]),
        grid(lr=[0.01, 0.1, 1, 10, 20], l2=[0.1, 0.2, 0.3, 0.4, 0.5]),
    ],
)
def test_many_lines_are_all_drawn_under_a_short_legend(ax, settings):
    sj.plot_curves(sweep(settings), ax=ax)
    ends = sorted(line.get_ydata()[-1] for line in ax.lines if len(line.get_ydata()))
    assert ends == sorted(loss(USUAL | setting, 0, 80) for setting in settings)
    assert len(legend(ax)) <= 8


def test_calls_on_one_pair_of_axes_share_no_colour(ax):
    ax.plot([0, 1], color="C1")
    for run in [RATES, sweep(grid(optimizer=["sgd", "adam"]))] * 7:
        sj.plot_curves(run, ax=ax)
    assert len({to_hex(line.get_color()) for line in ax.lines}) == len(ax.lines) == 36


def test_the_user_s_style_and_figures_are_kept():
    mine = pyplot.figure()
    with mpl.rc_context({"lines.linewidth": 5, "axes.prop_cycle": "cycler(color=['red', 'cyan'])"}):
        before = mpl.rcParams.copy()
        ax = sj.plot_curves(TWO_AXES, by="optimizer")
        assert mpl.rcParams == before
    assert [(line.get_color(), line.get_lw()) for line in ax.lines] == [("red", 5), ("cyan", 5)]
    assert mine.axes == []
    assert pyplot.fignum_exists(ax.figure.number)
    pyplot.close(mine)
    pyplot.close(ax.figure)


def test_a_leading_axis_of_arrays_is_the_seeds(ax):
    values = np.random.default_rng(0).uniform(size=(4, 4))
    stacked = {"step": np.tile([0, 1, 2, 5], (4, 1)), "test_loss": values}
    blown_up = {"step": np.array([0, 5]), "test_loss": np.array([1, 1e30])}
    sj.plot_curves(stacked, blown_up, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[[0, 1, 2, 5], values.mean(axis=0)])
    assert (legend(ax), ax.get_ylim()[1] < 1.1) == (["run 1", "run 2 (diverged)"], True)


ARRAYS = {"step": np.arange(3), "a": np.ones(3), "b": np.ones((3, 3))}


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([], {}, "at least one"),
        ([RATES], {"y": "train_los"}, "Did you mean 'train_loss'"),
        ([RATES], {"x": "epochs"}, "Did you mean 'epoch'"),
        ([RATES], {"by": ["lr", "batchsize"]}, "Did you mean 'batch_size'"),
        ([RATES], {"y": "bias"}, "is an array"),
        ([RATES], {"labels": ["a", "b"]}, "a name for each result"),
        ([RATES], {"ax": [1]}, "one Matplotlib Axes"),
        ([[RATES]], {}, "an argument of its own"),
        ([sj.Result()], {}, "has no curves"),
        ([ARRAYS], {}, "Choose a curve"),
        ([ARRAYS], {"y": "b"}, "is an array"),
        ([ARRAYS], {"y": "a", "x": "epoch"}, "Choose from step"),
        ([ARRAYS], {"y": "a", "by": "lr"}, "no settings"),
        ([{"step": np.ones((2, 2, 3))}], {}, "one leading axis"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_made(runs, options, message):
    before = pyplot.get_fignums()
    with pytest.raises(sj.InputError, match=message):
        sj.plot_curves(*runs, **options)
    assert pyplot.get_fignums() == before


@pytest.mark.slow
def test_what_a_sweep_records_reaches_its_report_and_the_user_s_axes(ax, tmp_path):
    record = {"norm": lambda theta: (theta[0] ** 2).sum(), "bias": lambda theta: theta[1]}
    options = {"batch_size": 20, "epochs": 3, "record": record, "record_at": [0, 1, 5]}
    result = sj.sweep(*classes(), lr=[0.01, 0.3], seeds=2, **options, out=tmp_path / "run")
    rows = pd.DataFrame(result.curves)
    winner = rows[[result.trials[n]["lr"] == result.lr for n in rows["trial"]]].groupby("step")
    figures = sj.figures(tmp_path / "run")
    assert [file.name for file in tmp_path.glob("run/figures/rec*")] == ["recorded_norm.png"]
    for chart, y in (("learning_curves", "validation_loss"), ("recorded_norm", "norm")):
        drawn = figures[chart].axes[0].lines[0].get_xydata()
        np.testing.assert_allclose(drawn, winner[y].mean().reset_index())
    sj.plot_curves(tmp_path / "run", y="norm", by="batch_size", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), winner["norm"].mean())


@pytest.mark.slow
def test_a_fit_is_drawn_at_the_steps_that_the_user_chose(ax):
    options = {"solver": "sgd", "batch_size": 20, "epochs": 3, "record_at": [0, 1, 5]}
    fits = [sj.fit(*classes(), lr=lr, **options) for lr in (0.01, 0.3)]
    expected = [(row["step"], row["train_loss"]) for row in fits[0].curves]
    drawn = sj.figures(fits[0])["convergence"].axes[0].lines[0].get_xydata()
    np.testing.assert_allclose(drawn, expected)
    sj.plot_curves(*fits, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
    assert legend(ax) == ["lr 0.01", "lr 0.3"]
