import itertools

import numpy as np
import pytest

from softmax_jax.reports import gallery
from softmax_jax.reports.swept import value_labels
from tests.reports.made_up import grid, sweep


def test_a_heat_map_labels_every_column_and_row_and_hovers_over_each_cell():
    rates, penalties = np.geomspace(1e-4, 1, 64).tolist(), np.geomspace(1e-4, 1, 30).tolist()
    chart = gallery.charts(sweep(grid(lr=rates, l2=penalties), steps=(1,)))["heat_map"]
    figure, ax = chart.figure, chart.figure.axes[0]
    figure.draw_without_rendering()
    for labels, values in ((ax.get_xticklabels(), rates), (ax.get_yticklabels(), penalties)):
        assert [float(label.get_text()) for label in labels] == pytest.approx(values, rel=1e-3)
        boxes = [label.get_window_extent() for label in labels]
        assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))
    assert min(ax.get_tightbbox().min) >= 0
    [spot] = (spot for spot in chart.spots if "lr 1," in spot[4] and "l2 1," in spot[4])
    box = ax.get_position()
    width, height = box.width / 64, box.height / 30
    assert spot[:4] == pytest.approx((box.x1 - width, 1 - box.y1, width, height))


@pytest.mark.parametrize(
    "values", [[0.1, 0.1000001], [f"{'a' * n}{c}{'z' * n}" for n in (14, 90) for c in "bc"]]
)
def test_different_values_never_share_a_label(values):
    labels = value_labels("lr", values)
    assert len(set(labels)) == len(values)
    assert max(map(len, labels)) <= 48


def test_a_sample_gets_true_scales_and_no_heat_map():
    random = np.random.default_rng(0)
    rates, momenta = 10 ** random.uniform(-3, 1, 20), random.uniform(0.5, 0.9, 20)
    trials = [{"lr": lr, "momentum": m} for lr, m in np.c_[rates, momenta].tolist()]
    charts = gallery.charts(sweep(trials, listed=True))
    assert set(charts) == {"axis_panels", "recorded_norm"}
    panels = {ax.get_xlabel(): ax for ax in charts["axis_panels"].figure.axes}
    for key, values, scale in (("lr", rates, "log"), ("momentum", momenta, "linear")):
        assert panels[key].get_xscale() == scale
        assert sorted(panels[key].collections[0].get_offsets()[:, 0]) == sorted(values)


def test_a_list_that_nearly_fills_a_grid_gets_its_heat_map():
    trials = grid(lr=[0.01, 0.1, 1], batch_size=[10, 20, 40])[1:]
    assert "empty cell" in gallery.charts(sweep(trials, listed=True))["heat_map"].caption


def test_a_sweep_without_validation_rows_speaks_of_none():
    charts = gallery.charts(sweep(grid(lr=[0.01, 0.1]), rows="train"))
    assert charts["heat_map"].figure.axes[0].get_title("left").startswith("Train loss")
    assert "standard error" not in charts["axis_panels"].caption
