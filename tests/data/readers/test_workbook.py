"""A workbook reads as its own CSV."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.readers.number_formats import as_shown

openpyxl = pytest.importorskip("openpyxl")

ROWS = [["site", "x", "y"], *(["ab"[i // 6], i % 5, i % 2] for i in range(12))]


def workbook(folder, rows=ROWS, merged=(), formats=None, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for address, value in cells.items():
        book.active[address] = value
    for column, number_format in (formats or {}).items():
        for cell in book.active[column]:
            cell.number_format = number_format
    for area in merged:
        book.active.merge_cells(area)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def rewritten(path, old, new):
    """With a change to its XML, to be as other programs write it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return path


def as_rows(data):
    return [
        [*data.X, *data.targets],
        *([*x, y] for x, y in zip(data.X.to_numpy().tolist(), data.y, strict=True)),
    ]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (0.07, "0%", 7),
        (0.12345, "0.0%", 12.345),
        (1, "0%", 100),
        (-0.29, r"0.0%_);[Red]\(0.0%\)", -29),
        (12, '0"%"', 12),
        (12, r"0\%", 12),
        (12, '0 "per; cent %"', 12),
        (12, "0_%", 12),
        (501, "00000", "00501"),
        (123456, "00000", "123456"),
        (21390001, r"00000\-0000", "02139-0001"),
        (7, '"P"000', "P007"),
        (7, "0", 7),
        (7, "0.00", 7),
        (7, "#,##0", 7),
        (7.5, "000", 7.5),
    ],
)
def test_number_formats(value, number_format, shown):
    assert as_shown(value, number_format) == shown


def test_percentages_in_features_targets_and_weights(tmp_path):
    whole = list(range(1, 100))
    rows = [["share", "y", "w"], *([k / 100] * 3 for k in whole)]
    path = workbook(tmp_path, rows, formats=dict.fromkeys("ABC", "0%"))
    data = sj.load(path, target="y", weight="w")
    assert data.X["share"].tolist() == data.y.tolist() == data.weights.tolist() == whole


def test_padded_codes_read_as_in_the_csv(tmp_path):
    codes = [2139, 10027, 501] * 4
    path = workbook(tmp_path, [["zip", "y"], *([c, c % 2] for c in codes)], formats={"A": "00000"})
    data = sj.load(path, target="y", categorical="zip")
    assert data.X["zip"].tolist() == ["02139", "10027", "00501"] * 4


def test_a_model_of_format_1_reads_workbooks_as_it_did():
    folder = Path(__file__).parents[2] / "formats" / "1" / "workbook"
    found = sj.load_model(folder / "model.npz").outputs(folder / "rows.xlsx")
    expected = json.loads((folder / "outputs.json").read_text())
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_merged_cells_fill_what_they_cover(tmp_path):
    path = workbook(tmp_path, merged=["A2:A7", "A8:A13", "B2:C2"])
    assert as_rows(sj.load(path, target="y")) == ROWS


def test_merged_titles_and_group_headings_are_not_the_header(tmp_path):
    titled = workbook(tmp_path, [["Trial 7"], [], *ROWS], merged=["A1:C2"])
    assert as_rows(sj.load(titled, target="y")) == ROWS
    rows = [
        ["site", "Vitals", None, "y"],
        [None, "x", "z"],
        *([s, x, x, y] for s, x, y in ROWS[1:]),
    ]
    tiered = workbook(tmp_path, rows, merged=["A1:A2", "B1:C1", "D1:D2"])
    assert as_rows(sj.load(tiered, target="y", drop="z")) == ROWS


def test_a_target_merged_over_two_columns_does_not_become_a_feature(tmp_path):
    path = workbook(tmp_path, merged=[f"C{row}:D{row}" for row in range(1, 14)], E1="z", E2=1)
    assert list(sj.load(path, target="y").X) == ["site", "x", "z"]


def test_a_formula_without_a_value_is_refused_where_it_is_used(tmp_path):
    like = Features.learn(sj.load(workbook(tmp_path), target="y", features="site"))
    path = workbook(tmp_path, B5="=1+2")
    with pytest.raises(sj.InputError, match=r"Cell B5 .* formula"):
        sj.load(path, target="y")
    for options in ({"drop": "X"}, {"features": "site"}, {"like": like}):
        assert len(sj.load(path, target="y", **options)) == 12
    with pytest.raises(sj.InputError, match=r"Cell B5 .* formula"):
        sj.load(path, target="y", features="site", weight="x")
    whole_column = workbook(tmp_path, D1="twice", **{f"D{i}": f"=2*B{i}" for i in range(2, 14)})
    with pytest.raises(sj.InputError, match=r"Cell D2 .* formula"):
        sj.load(whole_column, target="y")


def test_formulas_as_other_programs_store_them(tmp_path):
    def with_stored(cell):
        path = workbook(tmp_path, B5="=1+2")
        return rewritten(path, b'<c r="B5"><f>1+2</f><v /></c>', cell)

    computed = with_stored(b'<c r="B5"><f>1+2</f><v>3</v></c>')
    assert as_rows(sj.load(computed, target="y")) == ROWS
    empty_text = with_stored(b'<c r="B5" t="str"><f>""</f><v></v></c>')
    assert np.isnan(sj.load(empty_text, target="y").X["x"].iloc[3])
    for cell in (b'<c r="B5" t="str"><f>1+2</f></c>', b"<c><f>1+2</f></c>"):
        with pytest.raises(sj.InputError, match=r"Cell B5 .* formula"):
            sj.load(with_stored(cell), target="y")
    zero = with_stored(b'<c r="B5"><f>1+2</f><v>0</v></c>')
    with pytest.raises(sj.InputError, match="formula"):  # The workbook asks to be computed.
        sj.load(zero, target="y")
    saved = rewritten(zero, b'fullCalcOnLoad="1"', b"")
    assert sj.load(saved, target="y").X["x"].iloc[3] == 0


def test_a_second_row_of_the_header_is_not_data(tmp_path):
    rows = [
        ["site", "Score", None, "y"],
        [None, 2022, 2023],
        *([*r[:2], 7, r[2]] for r in ROWS[1:]),
    ]
    data = sj.load(workbook(tmp_path, rows, ["A1:A2", "B1:C1", "D1:D2"]), target="y")
    assert list(data.X) == ["site", "Score 2022", "Score 2023"]
    assert data.y.tolist() == [row[2] for row in ROWS[1:]]


def test_a_fraction_among_percentages_is_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["share", "y"], [0.25, 0], [0.5, 1], [0.75, 0]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = "0%"
    book.save(tmp_path / "t.xlsx")
    (tmp_path / "t.csv").write_text("share,y\n25%,0\n50%,1\n0.75,0\n")
    for name in ("t.xlsx", "t.csv"):
        with pytest.raises(sj.InputError, match=r"row 4: '0\.75' could be a fraction"):
            sj.load(tmp_path / name, target="y")


def test_fractions_and_percentages_are_not_taken_for_each_other(tmp_path):
    rows = [["share", "y"], *([k / 20, k % 2] for k in range(1, 20))]
    path = workbook(tmp_path, rows, formats={"A": "0%"})
    stored = pd.read_excel(path)
    shown, plain = (Features.learn(sj.load(source, target="y")) for source in (path, stored))
    with pytest.raises(sj.InputError, match="looks like a fraction"):
        sj.load(stored, like=shown)
    with pytest.raises(sj.InputError, match="is a percentage"):
        sj.load(path, like=plain)
    assert sj.load(stored * 100, like=shown).X["share"].iloc[0] == 5
