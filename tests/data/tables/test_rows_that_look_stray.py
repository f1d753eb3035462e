"""Totals are found wherever they stand, and real rows that resemble one are kept."""

import itertools

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj

RANDOM = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "region": np.repeat(["North", "South", "West"], 10),
        "units": RANDOM.integers(20, 90, 30),
        "price": RANDOM.uniform(5, 30, 30).round(2),
        "y": RANDOM.normal(50, 9, 30).round(1),
    }
)
BY_REGION = SALES.groupby("region").sum().rename(index="Total {}".format).reset_index()


def total(label):
    return pd.DataFrame([{"region": label, **SALES.iloc[:, 1:].sum()}])


def rows_of(*parts):
    return len(sj.load(pd.concat(parts, ignore_index=True), target="y"))


@pytest.mark.parametrize("label", ["Total", "World"])
def test_a_total_in_the_middle(label):
    assert rows_of(SALES[:17], total(label), SALES[17:]) == 30


def test_a_block_of_subtotals():
    assert rows_of(SALES, BY_REGION) == rows_of(SALES, BY_REGION, total("Total")) == 30


def test_a_firm_called_total_is_kept():
    firm = pd.DataFrame([["Total Energies", 184_000, 9100.5, 51.0]], columns=SALES.columns)
    assert rows_of(SALES, firm) == 31


def test_a_row_of_zeros_is_no_summary_whatever_its_name():
    assert rows_of(SALES, pd.DataFrame([["All Saints", 0, 0, 0]], columns=SALES.columns)) == 31


def test_the_centre_of_a_design_is_kept():
    corners = [*itertools.product([-1, 1], repeat=4), [0] * 4]
    design = pd.DataFrame(np.array(corners) * [10, 2.5, 15, 0.25] + [150, 7.5, 45, 1.25])
    assert rows_of(design.assign(y=design @ [0.1, 1, 0.2, 3])) == 17


@pytest.mark.slow
def test_a_level_called_average_is_kept():
    for random in map(np.random.default_rng, range(60)):
        numbers = {
            "score": random.normal(50, 2, 12).round(),
            "y": random.normal(20, 1, 12).round(1),
        }
        assert rows_of(pd.DataFrame({"quality": ["Low", "High", "Average"] * 4, **numbers})) == 12


def test_a_second_header_above_categories():
    answers = pd.DataFrame({"a": ["f", "m"] * 15, "b": SALES.region, "y": ["no", "yes", "no"] * 10})
    assert rows_of(pd.DataFrame([["Response"] * 3], columns=answers.columns), answers) == 30


def test_a_real_row_at_either_end_is_no_header_or_footnote():
    table = SALES.assign(y=["no change", "much better"] * 15)[["y", "units", "price"]]
    assert rows_of(table, pd.DataFrame({"y": ["got worse"]})) == 31
    with pytest.raises(sj.InputError, match="<5"):
        rows_of(pd.DataFrame({"y": ["rare"], "units": ["<5"]}), table[["y", "units"]])


@pytest.mark.parametrize("code", [-999, 9999, -12345.5])
@pytest.mark.parametrize("coded_columns", [1, 2, 4])
def test_rows_of_a_code_for_missing_values_are_no_subtotals(code, coded_columns):
    for random in map(np.random.default_rng, range(5)):
        numbers = random.normal(size=(120, 4)).round(2)
        numbers[random.random(120) < 0.15, :coded_columns] = code
        frame = pd.DataFrame(numbers).add_prefix("x").assign(y=random.integers(2, size=120))
        assert len(sj.load(frame, target="y")) == 120
