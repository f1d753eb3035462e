"""Totals, further headers and footnotes are left out, and real rows that resemble them are not."""

import itertools

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features

NUMBERS = ["visits", "staff", "sales"]


def shops(rows=24, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "shop": [f"S{i}" for i in range(rows)],
            "region": np.repeat(["north", "east", "south", "west"], rows // 4),
            "visits": random.integers(10, 500, rows),
            "staff": random.integers(2, 20, rows),
            "sales": random.uniform(100, 900, rows).round(2),
        }
    )


SHOPS = shops()


def summary(table, label, how="sum"):
    return table[NUMBERS].agg(how).round(2).to_frame().T.assign(shop=label)


def stacked(*parts):
    return pd.concat(parts, ignore_index=True)[list(SHOPS)]


def with_subtotals(table, label, above=False, how="sum"):
    groups = [own for _, own in table.groupby("region", sort=False)]
    pairs = [(own, summary(own, label, how)) for own in groups]
    return stacked(*(part for pair in pairs for part in (pair[::-1] if above else pair)))


def saved(table, path):
    if path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def clean_shops():
    return sj.load(SHOPS, target="sales")


def assert_reads_as(source, clean, **options):
    options = {"target": "sales"} | options
    data = sj.load(source, **options)
    expected = clean if isinstance(clean, sj.Dataset) else sj.load(clean, **options)
    pd.testing.assert_frame_equal(
        data.X.reset_index(drop=True), expected.X.reset_index(drop=True), check_frame_type=False
    )
    assert data.y.tolist() == expected.y.tolist()
    return data


DESCRIBED = ("count", "mean", "std", "min", "median", "max")
HALVES = [with_subtotals(half, "") for half in (SHOPS[:12], SHOPS[12:])]
SUMMARISED = {
    **{
        f"a total named {label!r}": stacked(SHOPS, summary(SHOPS, label))
        for label in ("Total", "Kopā", "合計", "")
    },
    "a total on top": stacked(summary(SHOPS, "World"), SHOPS),
    "a total of one column": stacked(SHOPS, summary(SHOPS, "").assign(visits=None, staff=None)),
    "a rounded total": stacked(SHOPS, summary(SHOPS, "").round(0)),
    "an outdated total": stacked(SHOPS, summary(shops(32), "Grand Total")),
    "sums beside a mean": stacked(SHOPS, summary(SHOPS, "").assign(staff=SHOPS.staff.mean())),
    "a mean": stacked(SHOPS, summary(SHOPS, "Ø", "mean")),
    "a median": stacked(SHOPS, summary(SHOPS, "Median", "median")),
    "a mean and a total": stacked(SHOPS, summary(SHOPS, "Mean", "mean"), summary(SHOPS, "Sum")),
    "many statistics": stacked(SHOPS, *(summary(SHOPS, "", how) for how in DESCRIBED)),
    "subtotals": stacked(with_subtotals(SHOPS, "Subtotal"), summary(SHOPS, "Total")),
    "subtotals without a label": stacked(with_subtotals(SHOPS, ""), summary(SHOPS, "")),
    "subtotals above": stacked(with_subtotals(SHOPS, "", above=True), summary(SHOPS, "")),
    "means of groups": with_subtotals(SHOPS, "Average", how="mean"),
    "nested subtotals": stacked(
        HALVES[0], summary(SHOPS[:12], ""), HALVES[1], summary(SHOPS[12:], ""), summary(SHOPS, "")
    ),
}


@pytest.mark.parametrize("name", SUMMARISED)
def test_totals_are_left_out(name, clean_shops, tmp_path):
    table = SUMMARISED[name]
    for source in (table, saved(table, tmp_path / "t.csv"), saved(table, tmp_path / "t.xlsx")):
        data = assert_reads_as(source, clean_shops)
        assert "a total or a summary" in data.notes[0]


def test_the_note_names_the_line_and_its_way_out_works(tmp_path):
    path = saved(SUMMARISED["a total named 'Total'"], tmp_path / "t.csv")
    assert sj.load(path, target="sales").notes[0].startswith(f"Row 26 of {path} holds a total")
    assert len(sj.load(path, target="sales", stray_rows="keep")) == 25


def test_a_total_with_grouped_digits_and_its_label_among_the_years(tmp_path):
    lines = [f"{2000 + i};{i * i + 300},50 €;{i % 2}" for i in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["year;cost;y", *lines, "Summe;8.480,00 €;10"]))
    data = sj.load(tmp_path / "t.csv", target="y")
    assert (set(data.y), data.X.year.tolist()) == ({0, 1}, list(range(2000, 2020)))


@pytest.mark.parametrize("last", [["", 100, 1020], ["Average", 20, 204]])
def test_five_rows_are_enough(last):
    rows = [["A", 10, 100], ["B", 20, 220], ["C", 30, 290], ["D", 25, 260], ["E", 15, 150], last]
    assert len(sj.load(pd.DataFrame(rows, columns=["shop", "ads", "sales"]), target="sales")) == 5


def test_values_beside_the_table_lose_the_same_row():
    table = SHOPS[NUMBERS].copy()
    table.loc["Total"] = table.sum()
    data = sj.load(table[["visits", "staff"]], table.sales, weights=np.arange(1, 26))
    assert (data.y.tolist(), data.weights.tolist()) == (SHOPS.sales.tolist(), [*range(1, 25)])


def test_subtotals_of_thousands_of_rows_are_found():
    table = shops(20_000)
    assert len(sj.load(with_subtotals(table, ""), target="sales")) == len(table)


def test_held_out_rows_lose_their_total_and_rows_to_predict_line_up():
    like, table = Features.learn(sj.load(SHOPS, target="sales")), SUMMARISED["a total on top"]
    assert len(sj.load(table, like=like, target="sales")) == 24
    with pytest.raises(sj.InputError, match=r"Row 0 .* total .* stray_rows='drop'"):
        sj.load(table, like=like)
    assert len(sj.load(table, like=like, stray_rows="drop")) == 24
    assert len(sj.load(table, like=like, stray_rows="keep")) == 25


DOSES = 2.0 ** np.arange(14)
CORNERS = np.array(np.meshgrid(*[[140, 180]] * 5)).reshape(5, -1).T
REAL = {
    "a shop named Total": SHOPS.assign(shop=[*SHOPS.shop[:-1], "Total"]),
    "a level named Average": SHOPS.assign(region=["Good", "Poor", "Average"] * 8),
    "a sum by chance": pd.DataFrame({"a": [1, 2, 4, 7], "b": [3, 1, 5, 9], "sales": [0, 1, 0, 1]}),
    "a straight line": pd.DataFrame(
        np.outer(range(9), [1, 7, 0.3, 120]), columns=[*"abc", "sales"]
    ),
    "doses that double": pd.DataFrame({"dose": DOSES, "mass": 3 * DOSES, "sales": np.arange(14)}),
    "a centre point": pd.DataFrame([*CORNERS, [160] * 5]).assign(sales=np.arange(33) % 2),
    "each row twice": SHOPS.loc[SHOPS.index.repeat(2)],
    "ticked boxes": pd.DataFrame({"R": ["R", "", "R"] * 4, "Go": ["Go", "Go", ""] * 4, "sales": 1}),
    "questions as classes": pd.DataFrame(
        {"m": [*"abcdefg"], "sales": ["Who, me?", *["Is it?"] * 6]}
    ),
    "texts that say all": pd.DataFrame(
        {"m": ["a", "b", "all of it", *"cdef", "in total"], "sales": [0, 1, 1, 0, 1, 1, 0, 1]}
    ),
    "a rare first class": pd.DataFrame({"n": [None, *range(9)], "sales": ["z z z", *"ababababa"]}),
}


@pytest.mark.parametrize("name", REAL)
def test_real_rows_stay(name):
    assert len(sj.load(REAL[name], target="sales")) == len(REAL[name])


def test_a_question_or_a_duration_in_the_first_row_is_data():
    assert len(sj.load(["Is it lost?", "fee", "fee", "fee"])) == 4
    waits = pd.to_timedelta(range(1, 6), "D")
    assert len(sj.load(pd.DataFrame({"a": waits, "b": waits * waits.days}))) == 5


@pytest.mark.slow
def test_random_tables_lose_no_row():
    random = np.random.default_rng(0)
    draws = [random.normal, random.standard_cauchy, random.lognormal, random.poisson]
    for trial in range(120):
        size = random.integers(4, 60), random.integers(1, 5)
        table = pd.DataFrame(draws[trial % 4](size=size).round(trial % 3))
        assert len(sj.load(table.sort_values(0) if trial % 5 else table)) == len(table)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("columns", [list(SHOPS), ["region", "shop"]])
def test_joined_files_lose_their_headers(mark, columns, tmp_path):
    part = mark + SHOPS[columns].to_csv(index=False, quoting=2)
    (tmp_path / "t.csv").write_text(3 * part)
    clean, options = pd.concat(3 * [SHOPS[columns]]), {"target": "region", "features": columns[-1]}
    data = assert_reads_as(tmp_path / "t.csv", clean, **options)
    assert "(26, 51) holds the header again" in data.notes[0]
    assert_reads_as(pd.read_csv(tmp_path / "t.csv"), clean, **options)


def test_joined_files_with_their_columns_in_another_order_are_refused(tmp_path):
    other = SHOPS[["shop", "region", "staff", "visits", "sales"]]
    (tmp_path / "t.csv").write_text(SHOPS.to_csv(index=False) + other.to_csv(index=False))
    with pytest.raises(sj.InputError, match=r"Row 26 .* has 'staff' where the first has 'visits'"):
        sj.load(tmp_path / "t.csv", target="sales")


QUALTRICS = [
    ["Your shop", "Where is it?", "Visits a day", "How many work there?", "Sales"],
    [f'{{"ImportId":"QID{i}"}}' for i in range(5)],
]


@pytest.mark.parametrize("rows", [[["", "", "1/day", "", "EUR"]], [["-"] * 5], QUALTRICS])
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_units_and_questions_below_the_header_are_left_out(rows, suffix, clean_shops, tmp_path):
    table = stacked(pd.DataFrame(rows, columns=list(SHOPS)), SHOPS)
    data = assert_reads_as(saved(table, tmp_path / f"t.{suffix}"), clean_shops)
    assert "a second header" in data.notes[0]


def test_a_first_row_of_minus_signs_is_data_in_a_table_of_signs():
    signs = pd.DataFrame(itertools.product("-+", repeat=3), columns=["heat", "stirred", "works"])
    data = sj.load(signs, target="works")
    assert (len(data), data.notes) == (8, ())


def test_questions_above_a_survey_without_numbers_are_no_answers():
    answers = pd.DataFrame({"Q1": ["yes", "no"] * 6, "Q2": ["tea", "tea", "milk"] * 4})
    questions = pd.DataFrame({"Q1": ["Do you smoke?"], "Q2": ["Choose a drink"]})
    assert_reads_as(pd.concat([questions, answers]), answers, target="Q1")


@pytest.mark.parametrize(
    ("first", "last"), [("Customer's words,Responsible team\n", ""), ("", "Total,40\n")]
)
def test_a_table_of_texts_gains_no_class(first, last, tmp_path):
    body = "my card was lost,cards\nthe app will not start,app\n" * 20
    (tmp_path / "t.csv").write_text(f"message,team\n{first}{body}{last}")
    assert set(sj.load(tmp_path / "t.csv", target="team", text="message").y) == {"cards", "app"}


def test_a_slip_in_the_first_row_is_refused_and_not_left_out():
    with pytest.raises(sj.InputError, match="row 0: '<5' is not a number"):
        sj.load(SHOPS.assign(staff=["<5", *SHOPS.staff[1:]]), target="sales")


def test_a_footnote_is_no_class(tmp_path):
    table = SHOPS[["region", "visits"]]
    (tmp_path / "t.csv").write_text(table.to_csv(index=False) + ",\nSource: our tills,\n")
    data = assert_reads_as(tmp_path / "t.csv", table, target="region")
    assert "Row 27" in data.notes[0]
