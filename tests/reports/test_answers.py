"""The terminal, the page and a notebook lead with the answer, and leave out what says nothing."""

import dataclasses
import re

import numpy as np
import pytest
from matplotlib.colors import to_rgba
from sklearn.metrics import confusion_matrix

import softmax_jax as sj
from softmax_jax.cli.output import show_result
from tests.cli.test_output import printed_table
from tests.samples import classes

X, Y = classes()
BLUE, ORANGE = (to_rgba(colour) for colour in sj.COLOURS[:2])


@pytest.fixture(scope="module")
def fitted():
    return sj.fit(X, Y)


@pytest.fixture(scope="module")
def one_split():
    data = classes(k=2, features=2)
    return sj.cross_validate(*data, l2=[1, 0.1], validation_fraction=0.3, metric="error")


@pytest.fixture
def outputs(tmp_path, capsys):
    """A result as the terminal, the page and a notebook show it, without the page's pictures."""

    def shown(result):
        show_result(result, as_json=False)
        page = sj.report(result, out=tmp_path / "page.html", formats=()).read_text()
        return capsys.readouterr().out, re.sub(r'src="[^"]*"', "", page), result._repr_html_()

    return shown


def test_a_fit_opens_with_its_score_and_ends_with_its_solver(fitted, outputs):
    _, page, notebook = outputs(fitted)
    assert re.findall("<dt>(.*?)</dt>", page) == ["Train error", "Settings", "Status"]
    assert re.search(">([^<]+)<", notebook)[1] == "Train error"
    assert re.findall(r'<figure class="(\w+)', page) == ["confusion", "coefficients", "convergence"]


@pytest.mark.slow
def test_coefficients_with_standard_errors_come_before_the_charts(outputs):
    page = outputs(sj.fit(X, Y, l2=0))[1]
    assert page.index("<summary>Coefficients") < page.index("<figure")


def test_a_gap_is_shown_unless_it_only_proves_that_the_loss_is_positive(fitted, outputs):
    assert f"at most {fitted.gap:.1e} above the optimum" in fitted._repr_html_()
    for text in outputs(fitted.adding(gap=fitted.objective * (1 + 1e-15))):
        assert f"objective {fitted.objective:.10g}" in text
        assert "duality gap" not in text
    assert "duality gap" in fitted.adding(objective=-2.0, gap=2.0)._repr_html_()


def test_calibration_is_drawn_for_held_out_rows_only(fitted):
    assert "calibration" not in sj.figures(fitted)
    assert "calibration" in sj.figures(sj.fit(X, Y, test=classes(seed=1)))


@pytest.mark.slow
def test_a_single_split_is_not_called_folds_and_its_standard_error_is_a_percentage(
    one_split, outputs
):
    terminal, page, notebook = outputs(one_split)
    titles = [figure.axes[0].get_title("left") for figure in sj.figures(one_split).values()]
    assert not re.search(
        "fold|cross-validation", " ".join([terminal, page, notebook, *titles]), re.I
    )
    assert re.findall("<dt>(.*?)</dt>", page)[:2] == ["Chosen settings", "Validation error"]
    assert f"Validation AUC:   {one_split.out_of_fold_auc:.4g}" in terminal
    errors = [f"{row['standard_error']:.2%}" for row in one_split.ranking]
    assert [row["standard error"] for row in printed_table(terminal, "Settings")] == errors
    assert f">{errors[0]}</td>" in page


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "form"), [("error", ".2%"), ("loss", ".2g")])
def test_the_spread_over_seeds_has_the_unit_of_its_score(metric, form, capsys):
    result = sj.sweep(X, Y, lr=[0.1, 0.3], batch_size=20, epochs=4, seeds=2, metric=metric)
    show_result(result, as_json=False)
    printed = [row["SD over seeds"] for row in printed_table(capsys.readouterr().out, "Settings")]
    assert printed == [format(row["spread"], form) for row in result.ranking]


@pytest.mark.slow
def test_blue_counts_for_a_class_in_every_chart(one_split, fitted):
    axes = {name: figure.axes[0] for name, figure in sj.figures(one_split).items()}
    for bar in axes["coefficients"].patches:
        assert bar.get_facecolor() == (BLUE if bar.get_width() > 0 else ORANGE)
    dots = [tuple(own.get_facecolor()[0]) for own in axes["decision_boundary"].collections]
    assert dots == [ORANGE, BLUE]
    features = dataclasses.replace(fitted.model.features, image_shape=(2, 2))
    of_images = fitted.adding(model=fitted.model.replace(features=features))
    picture = sj.figures(of_images)["weight_pictures"].axes[0].images[0]
    np.testing.assert_allclose(picture.to_rgba(np.array([-1e9, 1e9])), [ORANGE, BLUE])


@pytest.mark.slow
def test_many_classes_get_their_most_confused_pairs_in_place_of_a_matrix(cli):
    A, y = classes(k=25, rows=300)
    y = np.array([f"${number}<b>\x1b" for number in y])
    result = sj.fit(A, y)
    counts = confusion_matrix(y, result.model.predict(A), labels=result.model.classes)
    mistakes = counts - np.diag(counts.diagonal())
    commonest = np.sort(mistakes, axis=None)[::-1][:15].tolist()
    i, j = min(np.argwhere(mistakes == mistakes.max()), key=lambda pair: counts[pair[0]].sum())
    true, guess = (result.model.classes[n].replace("\x1b", "\\x1b") for n in (i, j))

    ax = sj.figures(result)["confusion"].axes[0]
    ax.figure.draw_without_rendering()
    assert not ax.images
    assert [bar.get_width() for bar in ax.patches] == commonest
    assert ax.get_yticklabels()[0].get_text() == f"\\{true} → \\{guess}"

    result.model.save("model.npz")
    np.savez("data.npz", X=A, y=y)
    printed = printed_table(cli("evaluate", "model.npz", "data.npz").stdout, "The most confused")
    assert [int(row["rows"]) for row in printed] == commonest
    share = f"{counts[i, j] / counts[i].sum():.2%}"
    assert list(printed[0].values()) == [true, guess, str(commonest[0]), share]
