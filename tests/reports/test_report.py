import itertools
import json
import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from sklearn.metrics import auc, confusion_matrix

import softmax_jax as sj
from softmax_jax.reports.style import COLOURS, Chart, styled
from tests.parts import SVRG, counts_for
from tests.samples import classes, customers, numbers

HOSTILE = ["=1+1", "<img src=x onerror=alert(1)>", "$\\nonsense{$\x1b[2J"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("runs"), classes(features=2)
    table = pd.DataFrame(X, columns=["char_freq_$ [$", "</script><b>"])
    y = np.array(HOSTILE)[y]
    sj.sweep(table, y, lr=[0.01, 0.3, 1e5], batch_size=20, seeds=2, out=folder / "sweep")
    sj.cross_validate(table, y, l2=[1, 0.1, 0.01], folds=2, out=folder / "cv")
    return folder


@pytest.fixture(scope="module")
def swept(runs):
    return sj.load_run(runs / "sweep"), axes_of(runs / "sweep")


@pytest.fixture(scope="module")
def validated(runs):
    return sj.load_run(runs / "cv"), axes_of(runs / "cv")


def axes_of(run):
    return {name: figure.axes[0] for name, figure in sj.figures(run).items()}


@pytest.mark.slow
def test_each_kind_of_run_gets_its_figures(swept, validated):
    shared = {"decision_boundary", "confusion", "calibration", "coefficients"}
    assert set(swept[1]) == shared | {"heat_map", "axis_panels", "learning_curves"}
    assert set(validated[1]) == shared | {"validation_curve", "coefficient_path", "convergence"}


def test_the_heat_map_shows_each_score_and_outlines_the_winner(swept):
    result, axes = swept
    scores = {row["lr"]: row[result.metric] for row in result.ranking}
    drawn = axes["heat_map"].images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(drawn, [[scores[0.01], scores[0.3], np.nan]])
    assert axes["heat_map"].patches[0].get_x() + 0.5 == [0.01, 0.3].index(result.lr)


def test_the_winner_s_learning_curves_are_means_over_its_seeds(swept):
    result, axes = swept
    history = pd.DataFrame(result.history)
    winner = history[history["lr"] == result.lr].groupby("epoch")
    first, *_, dotted = axes["learning_curves"].lines
    np.testing.assert_allclose(first.get_ydata(), winner["validation_loss"].mean())
    np.testing.assert_allclose(dotted.get_ydata(), winner["train_loss"].mean())


def test_the_validation_curve_shows_each_score_and_marks_the_choice(validated):
    result, axes = validated
    curve = axes["validation_curve"].containers[0].lines[0]
    expected = sorted([row["l2"], row[result.metric]] for row in result.ranking)
    np.testing.assert_allclose(curve.get_xydata(), expected)
    [chosen] = (line for line in axes["validation_curve"].lines if "chosen" in line.get_label())
    np.testing.assert_allclose(chosen.get_xydata(), [[result.l2, result.cv_score]])


def test_the_charts_of_a_model_show_what_it_predicts(validated):
    result, axes = validated
    model, (X, y) = result.model, classes(features=2)

    def predicted(points):
        return model.predict(pd.DataFrame(points, columns=model.features.names))

    truth = np.array(HOSTILE)[y]
    out_of_fold = [row["prediction"] for row in result.out_of_fold()]
    counts = confusion_matrix(truth, out_of_fold, labels=model.classes)
    assert [int(text.get_text()) for text in axes["confusion"].texts] == counts.ravel().tolist()
    effects = sorted(bar.get_width() for bar in axes["coefficients"].patches)
    np.testing.assert_allclose(effects, np.sort(model.coef * X.std(axis=0), axis=None))
    image = axes["decision_boundary"].images[0]
    left, right, bottom, top = image.get_extent()
    corners = predicted([[left, bottom], [right, bottom], [left, top], [right, top]])
    colours = [to_rgba(COLOURS[model.classes.index(name)]) for name in corners]
    np.testing.assert_allclose(image.get_array()[[0, 0, -1, -1], [0, -1, 0, -1]], colours)


def test_users_text_stays_text_in_figures_and_spreadsheets(runs, cli):
    cli("report", runs / "cv")
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    labels = [
        node.text.strip()
        for node in ElementTree.parse(runs / "cv/figures/decision_boundary.svg", parser).iter(
            ElementTree.Comment
        )
    ]
    assert "char_freq_$ [$" in labels
    assert "\n'=1+1,intercept," in (runs / "cv/coefficients.csv").read_text()
    pd.DataFrame({"</script><b>": [0, 1, 2], "char_freq_$ [$": 0, "y": HOSTILE}).to_csv(
        "rows.csv", index=False
    )
    shown = cli("evaluate", runs / "cv", "rows.csv", "--target", "y").stdout
    assert "\\x1b[2J" in shown


def test_a_report_never_replaces_another_file(runs, cli, tmp_path):
    (tmp_path / "thesis.html").write_text("mine")
    assert "not a report" in cli("report", runs / "cv", "--out", "thesis.html", status=2).stderr
    assert (tmp_path / "thesis.html").read_text() == "mine"


def test_threads_that_draw_leave_the_user_s_settings_alone():
    def draw(_):
        with styled():
            chart, ax = Chart.blank("漢", "")
        return ax.xaxis.label.get_fontsize(), ax.get_facecolor(), chart.render("png")

    with mpl.rc_context({"font.size": 20, "axes.facecolor": "red"}), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        before = mpl.rcParams.copy(), list(warnings.filters)
        with ThreadPoolExecutor(4) as pool:
            drawn = set(pool.map(draw, range(8)))
        assert [found[:2] for found in drawn] == [(9, (1, 1, 1, 1))]
        assert dict(dict.items(mpl.rcParams)) == dict(dict.items(before[0]))
        assert (type(mpl.rcParams), warnings.filters) == (mpl.RcParams, before[1])


def test_another_thread_keeps_its_own_style_while_a_report_is_drawn():
    def plot():
        mpl.rcParams["lines.linewidth"] = 7
        return mpl.figure.Figure().text(0, 0, "").get_fontsize()

    with mpl.rc_context({"font.size": 20}), ThreadPoolExecutor(1) as pool:
        with styled():
            assert pool.submit(plot).result() == 20
        assert mpl.rcParams["lines.linewidth"] == 7


@pytest.mark.slow
def test_the_page_works_in_a_browser(runs, tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on the PATH")
    from selenium import webdriver

    page = sj.report(runs / "sweep", runs / "cv", out=tmp_path / "page.html", formats=())
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync"
    )
    for flag in [*flags.split(), *["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(
        options, webdriver.ChromeService(shutil.which("chromedriver"))
    ) as browser:
        browser.get(page.as_uri())
        table = browser.find_element("xpath", "//details[summary='Settings, best first']//table")

        def rates():
            return [
                float(cell.text) for cell in table.find_elements("css selector", "td:nth-child(3)")
            ]

        for expected in ([0.01, 0.3, 1e5], [1e5, 0.3, 0.01]):
            table.find_element("xpath", ".//button[.='lr']").click()
            assert rates() == expected
        cell = browser.find_elements("css selector", ".heat_map i")[-1]
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", cell)
        webdriver.ActionChains(browser).move_to_element(cell).perform()
        assert "diverged" in browser.find_element("id", "tip").text
        assert HOSTILE[1] in browser.execute_script("return document.body.textContent")
        assert not browser.find_elements("css selector", "b, img[src=x]")
        assert browser.get_log("browser") == []
        events = [
            json.loads(entry["message"])["message"] for entry in browser.get_log("performance")
        ]
    requests = [
        e["params"]
        for e in events
        if e["method"] == "Network.requestWillBeSent"
        and e["params"]["documentURL"] == page.as_uri()
    ]
    assert [
        r["request"]["url"] for r in requests if not r["request"]["url"].startswith("data:")
    ] == [page.as_uri()]


@pytest.mark.slow
def test_a_sweep_over_many_axes_gets_a_panel_for_each_and_labels_that_do_not_collide():
    X, y = classes(rows=100)
    axes = {"lr": sj.log_range(1e-3, 1, 64), "l2": [1e-3, 100], "label_smoothing": [0, 0.001]}
    result = sj.sweep(X, y, **axes, momentum=[0.5, 0.8], batch_size=30, epochs=2, metric="loss")
    figures = sj.figures(result)
    panels = [ax.get_xlabel() for ax in figures["axis_panels"].axes]
    assert (set(panels[:2]), panels[2:]) == ({"lr", "l2"}, ["momentum", "label smoothing"])
    maps = [figures[f"{which}heat_map"].axes[0] for which in ("", "second_", "third_")]
    pairs = {(ax.get_xlabel(), ax.get_ylabel()) for ax in maps}
    assert pairs == {("lr", "l2"), ("lr", "momentum"), ("l2", "momentum")}
    for ax in (*maps, *figures["axis_panels"].axes):
        ax.figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
        assert len(boxes) > 1
        assert all(left.x1 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.mark.slow
def test_the_curves_of_a_rare_event_pass_through_its_threshold():
    test = customers(seed=1, rows=3000, rate=-5)
    result = sj.fit(customers(rate=-5), target="left", test=test, threshold=0.1, l2=0)
    figures = sj.figures(result)
    for name in ("roc_curve", "precision_recall_curve"):
        curve, dot = (line.get_xydata() for line in figures[name].axes[0].lines[:2])
        assert np.hypot(*(curve - dot).T).min() < 0.02
    roc = figures["roc_curve"].axes[0].lines[0].get_xydata()
    assert auc(*roc.T) == pytest.approx(result.test_auc, abs=0.003)
    assert figures["confusion"].axes[1].get_ylabel() == "share of the true class"
    [intervals] = figures["coefficients"].axes[0].collections
    first = result.details["largest"][0]
    [row] = (row for row in result.inference if row["term"] == first["term"])
    ends = intervals.get_segments()[0][:, 0] / first["effect"] * first["coefficient"]
    assert ends == pytest.approx([row["ci_low"], row["ci_high"]])


@pytest.mark.slow
def test_the_residuals_are_observed_less_predicted():
    X, y = numbers()
    result = sj.fit(X, y, loss="squared")
    points = sj.figures(result)["residuals"].axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points[:, 1]), np.sort(y - result.model.predict(X)))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("run", "settings"),
    [
        (sj.fit, {"solver": "sgd", "lr": 1e4}),
        (sj.fit, {"solver": "gd", "lr": 1e4}),
        (sj.sweep, {"lr": [1e4, 1e5], "batch_size": 20}),
    ],
)
def test_a_run_that_diverged_can_be_compared_with_others(run, settings, tmp_path):
    sound = sj.fit(*classes(), test_fraction=0.2)
    diverged = run(*classes(), test_fraction=0.2, **settings)
    assert diverged.status == "diverged"
    for runs in ((sound, diverged), (diverged, sound)):
        page = sj.report(*runs, out=tmp_path / "both.html").read_text()
        assert "A run that diverged has no scores" in page
        assert "Without such a score" in page


def test_a_stochastic_solver_of_one_s_own_has_no_line_in_the_chart_of_convergence(tmp_path):
    runs = sj.fit(*classes()), sj.fit(*classes(), solver=SVRG, epochs=2)
    assert "own lower bound" in sj.report(*runs, out=tmp_path / "both.html").read_text()


def test_a_run_whose_test_score_overflowed_can_be_compared(tmp_path):
    X, _ = numbers()
    counts, far = counts_for(X), np.vstack([[9999, 0, 0, 0], X[1:]])
    runs = [sj.fit(X, counts, loss="poisson", test=(rows, counts)) for rows in (far, X)]
    assert runs[0].test_deviance is None
    assert "Without such a score" in sj.report(*runs, out=tmp_path / "both.html").read_text()
