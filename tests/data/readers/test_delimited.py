"""Text tables: quotation marks, encodings, separators and headers."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softmax_jax as sj
from softmax_jax.data.readers.delimited import read_delimited
from softmax_jax.data.reading import Reading


def saved(folder, content, name="t.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def cells(folder, content, **options):
    table = read_delimited(saved(folder, content), Reading(**options), None)
    return [list(table), *table.to_numpy().tolist()]


def rows_with(notes, place=2, count=300):
    """A table with some notes in one of its three columns, by row."""
    rows = [["x", "y"], *([str(i % 7), "ab"[i % 2]] for i in range(count))]
    for i, row in enumerate(rows):
        row.insert(place, notes.get(i, "plain") if i else "note")
    return rows


def joined(rows, separator):
    return "".join(separator.join(row) + "\n" for row in rows)


STRAYS = {
    "one": {11: '"big one'},
    "beyond the sample": {250: '"big one'},
    "last row": {300: '"big one'},
    "a pair": {11: '"big one', 40: 'pipe 12"'},
    "a pair in adjacent rows": {250: '"big one', 251: 'pipe 12"'},
    "two openings": {11: '"big one', 40: '"small one'},
    "ditto marks": {11: '"', 12: '"'},
}


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_quote_is_text_between_tabs_and_refused_between_commas(name, place, tmp_path):
    rows = rows_with(STRAYS[name], place)
    assert cells(tmp_path, joined(rows, "\t")) == rows
    with pytest.raises(sj.InputError, match=rf"Line {min(STRAYS[name]) + 1} of .* quotation"):
        cells(tmp_path, joined(rows, ","))


def test_stray_quotes_that_pair_up_across_columns(tmp_path):
    rows = [["a", "x", "b"], *([f"p{i}", str(i), f"q{i}"] for i in range(20))]
    rows[3][0], rows[9][2], rows[12][0], rows[12][2] = '"open', 'shut"', '"one', 'line"'
    assert cells(tmp_path, joined(rows, "\t")) == rows
    with pytest.raises(sj.InputError, match=r"Line 4 .* quotation"):
        cells(tmp_path, joined(rows, ","))


@pytest.mark.parametrize("separator", ",;\t")
def test_inch_marks_are_text(separator, tmp_path):
    rows = rows_with({5: '12" pipe', 9: '3" by 4"', 280: '7"'})
    assert cells(tmp_path, joined(rows, separator)) == rows


def test_a_quoted_word_at_the_start_of_a_cell(tmp_path):
    rows = rows_with({5: '"Best" seller'})
    assert cells(tmp_path, joined(rows, "\t")) == rows
    assert cells(tmp_path, joined(rows, ","))[5][2] == "Best seller"


@given(
    st.dictionaries(st.integers(1, 12), st.text('ab ,;\t"\n\ré✓', max_size=12), max_size=4),
    st.integers(0, 2),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, notes, place, separator, quoting):
    rows, text = rows_with(notes, place, count=12), io.StringIO(newline="")
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    assert cells(tmp_path, text.getvalue()) == [[cell.strip() for cell in row] for row in rows]


def test_real_cells_of_several_lines_with_commas(tmp_path):
    rows = [["text", "label"], *([f"question {i}", "ab"[i % 2]] for i in range(30))]
    rows[4][0] = "Hello, team\nmy card is lost, sadly\nthanks"
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    assert cells(tmp_path, text.getvalue()) == rows


def test_a_very_long_cell_is_no_damage(tmp_path):
    for note in ("word " * 60_000 + "end", "line\n" * 60_000 + "end"):
        assert cells(tmp_path, f'x,note\n1,"{note}"\n2,short\n')[1] == ["1", note]


@pytest.mark.parametrize("words", ["✓ ✗", "é e", "× ÷", "да нет", "男 女", "👍 👎", "½ ¼", "Ã© Â£"])
def test_valid_utf8_is_utf8(words, tmp_path):
    rows = [["done", "x"], *([words.split()[i % 2], str(i)] for i in range(60))]
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert cells(tmp_path, joined(rows, ",").encode(encoding)) == rows


def test_other_encodings(tmp_path):
    west, east = [["city", "x"], ["Köln €", "1"]], [["city", "x"], ["Łódź", "1"]]
    assert cells(tmp_path, joined(west, ",").encode("cp1252")) == west
    assert cells(tmp_path, joined(east, ",").encode("cp1250"), encoding="cp1250") == east
    assert cells(tmp_path, joined(east, ",").encode("utf-16-le"), encoding="UTF-16LE") == east
    for encoding in ("klingon", "base64"):
        with pytest.raises(sj.InputError, match=f"no text encoding '{encoding}'"):
            cells(tmp_path, joined(west, ","), encoding=encoding)
    with pytest.raises(sj.InputError, match="not text in utf-8"):
        cells(tmp_path, joined(west, ",").encode("cp1252"), encoding="utf-8")
    with pytest.raises(sj.InputError, match="encoding="):
        cells(tmp_path, joined(east, ",").encode("utf-16-le"))


SPACED = {
    "single": "a b y\n1.5 2 p\n-3 40 q\n5 6 p\n",
    "aligned": "    a   b y\n  1.5   2 p  \n   -3  40 q\n    5   6 p\n",
    "runs of tabs": "a\tb\ty\n1.5\t\t2\tp\n-3\t40\tq\n5\t6\tp\n",
    "tabs and spaces": 'a   b\ty\n1.5   2\t"p"\n-3   40\t"q"\n5   6\t"p"\n',
    "quoted": '"a" "b" "y"\n1.5 2 "p"\n-3 40 "q"\n5 6 "p"\n',
    "as numpy writes it": "# a b y\n1.5 2 p\n-3 40 q\n5 6 p\n",
    "with remarks": "# From the second trial\na b y\n1.5 2 p\n-3 40 q\n5 6 p\n",
}


@pytest.mark.parametrize("name", SPACED)
def test_runs_of_spaces_and_tabs_separate(name, tmp_path):
    expected = [["a", "b", "y"], ["1.5", "2", "p"], ["-3", "40", "q"], ["5", "6", "p"]]
    assert cells(tmp_path, SPACED[name]) == expected


def test_spaces_within_cells_do_not_separate(tmp_path):
    rows = [["full name", "age"], ["Ann Lee", "31"], ["Bo Ek", "45"], ["Cy Oh", "27"]]
    for separator in ",\t":
        assert cells(tmp_path, "Trial seven\n" + joined(rows, separator)) == rows
    assert cells(tmp_path, "a b\n1,5 2,5\n3,5 4,5\n")[1] == ["1,5", "2,5"]
    assert cells(tmp_path, "a\tb\tc\n1\t\t3\n4\t5\t6\n")[1] == ["1", "", "3"]


HEADERLESS = {
    "mostly text": lambda i: [30 + i % 9, f"job{i % 4}", f"town{i % 5}", "low" if i % 3 else "hi"],
    "wholly text": lambda i: [["red", "blue"][i % 2], "xyz"[i % 3], ["yes", "no"][i // 30]],
    "a rare first level": lambda i: ["annex" if i == 0 else "north", ["yes", "no"][i % 2]],
    "messages": lambda i: [["ham", "spam"][i % 2], f"see you at {i} or a little later"],
    "codes": lambda i: [f"P{i:03}", f"user{i}@example.org", "ab"[i % 2]],
    "dates": lambda i: [f"2024-01-{1 + i % 28:02}", "ab"[i % 2]],
    "rising numbers": lambda i: [1 + i % 3, 5 + i % 4, 9 + i % 5, "ab"[i % 2]],
    "only rising numbers": lambda i: [1 + i % 3, 2 + i % 4, 3 + i % 5],
    "years": lambda i: [1990 + i % 20, 2005 + i % 7, "ab"[i % 2]],
    "a gap": lambda i: ["?" if i == 0 else i, "xyz"[i % 3], "ab"[i % 2]],
}


@pytest.mark.parametrize("name", HEADERLESS)
def test_a_first_row_of_data_is_not_taken_for_the_header(name, tmp_path):
    rows = [[str(cell) for cell in HEADERLESS[name](i)] for i in range(40)]
    with pytest.raises(sj.InputError, match=r"no header, use header_row=0"):
        cells(tmp_path, joined(rows, ","))
    assert cells(tmp_path, joined(rows, ","), header_row=0)[1:] == rows


HEADERS = {
    "country,2019,2020": lambda i: [f"land{i}", i * 1.5, i * 2.5],
    "region,2018,2019,2020,y": lambda i: ["ns"[i % 2], 2000 + i, 1990 + i, 2010 + i, i % 2],
    "2020,2019,y": lambda i: [i / 3, i / 7, "ab"[i % 2]],
    "0,1,2": lambda i: [i / 7, i / 11, i / 13],
    "0,1,2,3,4,target": lambda i: [i % 5, i % 3, i % 4, i % 7, i % 6, i % 2],
    "1,2,3": lambda i: ["ab"[i % 2], "cd"[i % 2], "ef"[i % 2]],
    "text,spam": lambda i: [f"see you at {i} or a little later", ["ham", "spam"][i % 2]],
    "sex,region,smoker": lambda i: ["fm"[i % 2], "nsw"[i % 3], ["smoker", "never"][i % 2]],
    "x,y": lambda i: [i, "yn"[i % 2]],
    "q1,q2,q3": lambda i: ["ab"[i % 2], "cd"[i % 2], "ef"[i % 2]],
    "name,town": lambda i: ["n" + "a" * i, "t" + "o" * i],
    "2024-01-01,2024-02-01,y": lambda i: [i, i / 2, "ab"[i % 2]],
}


@pytest.mark.parametrize("header", HEADERS)
def test_real_headers_raise_no_alarm(header, tmp_path):
    rows = [header.split(","), *([str(cell) for cell in HEADERS[header](i)] for i in range(40))]
    assert cells(tmp_path, joined(rows, ",")) == rows


def test_the_reference_tables_read_as_the_csv_module_reads_them(shared):
    for path in [*shared.glob("tables/*.csv"), *shared.glob("banking77/*.csv")]:
        with path.open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        table = read_delimited(Path(path), Reading(), None)
        assert list(table) == header
        np.testing.assert_array_equal(table, [[cell.strip() for cell in row] for row in rows])


def test_a_remark_above_data_without_a_header(tmp_path):
    assert len(cells(tmp_path, "|1x3 Cross validator\n25, a\n38, b\n", header_row=0)) == 3


def test_decimal_commas_without_a_header(tmp_path):
    assert cells(tmp_path, "1,5;2,5;a\n3,5;4,5;b\n", header_row=0)[1] == ["1,5", "2,5", "a"]


def test_commas_within_quoted_cells_between_spaces(tmp_path):
    text = '"name" "x"\n"Lee, Ann" 1\n"Ek, Bo" 2\n'
    assert cells(tmp_path, text) == [["name", "x"], ["Lee, Ann", "1"], ["Ek, Bo", "2"]]


@pytest.mark.parametrize("separator", ",;\t")
def test_stray_quotes_anywhere_never_lose_a_row(separator, tmp_path):
    random = np.random.default_rng(0)
    for _ in range(60):
        rows = [[str(i), f"note {i} here", "ab"[i % 2]] for i in range(random.choice([6, 30]))]
        for row in random.choice(len(rows), 3):
            place = random.integers(3)
            rows[row][place] = random.choice(['"{}', '{}"']).format(rows[row][place])
        try:
            outcome = len(cells(tmp_path, joined([["x", "note", "y"], *rows], separator))) - 1
        except sj.InputError as error:
            outcome = "quotation" in str(error) and separator != "\t" and len(rows)
        assert outcome == len(rows)
