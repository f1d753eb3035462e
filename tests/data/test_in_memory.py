"""Masks, indexes, declared orders, durations and nullable types keep their meaning."""

import datetime
import decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels

ROWS = np.arange(12)
X, Y = np.c_[ROWS / 4, ROWS % 5], ROWS % 2
TABLE = pd.DataFrame(X, columns=["a", "b"])
ARMS = ["placebo", "low", "high"]


def classes(data):
    return learn_labels(data, None).classes


@pytest.mark.parametrize("field", ["source", "y", "weights", "groups"])
def test_masked_cells_are_never_read_through(field):
    plain = {"source": X, "y": Y, "weights": ROWS + 1.0, "groups": ROWS // 3}
    masked = np.ma.array(plain[field])
    assert len(sj.load(**plain | {field: masked})) == 12
    masked[3] = np.ma.masked
    for values in (masked, list(masked)):
        with pytest.raises(sj.InputError, match="mask"):
            sj.load(**plain | {field: values})
    if field in ("source", "y"):
        rest = sj.load(**plain | {field: masked}, gaps="drop")
        assert rest.positions.tolist() == [0, 1, 2, *range(4, 12)]
        assert classes(rest) == (0, 1)


def test_a_held_out_part_is_checked_like_the_training_rows():
    with pytest.raises(sj.InputError, match="mask"):
        sj.load(sj.Dataset(X, Y, test=sj.Dataset(np.ma.masked_equal(X, 0), Y)))
    with pytest.raises(sj.InputError, match="index"):
        sj.load(sj.Dataset(TABLE, Y, validation=sj.Dataset(TABLE, pd.Series(Y)[::-1])))


@pytest.mark.parametrize("field", ["y", "weights", "groups"])
@pytest.mark.parametrize("index", [ROWS[::-1], ROWS + 1])
def test_indexes_that_disagree_are_refused(field, index):
    with pytest.raises(sj.InputError, match="index"):
        sj.load(TABLE, **{"y": Y, field: pd.Series(Y + 1, index)})


def test_indexes_are_compared_beside_an_array_too():
    with pytest.raises(sj.InputError, match="indexes of y and weights"):
        sj.load(X, pd.Series(Y), weights=pd.Series(ROWS)[::-1])


def test_rows_go_by_position_where_no_index_says_otherwise(tmp_path):
    shuffled = TABLE.sample(frac=1, random_state=0)
    dated = TABLE.set_axis(pd.date_range("2024-01-01", periods=12))
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    for source, y in [
        (shuffled, pd.Series(Y, shuffled.index)),
        (shuffled, Y.tolist()),
        (dated, pd.Series(Y)),
        (tmp_path / "table.csv", pd.Series(Y)),
        (sj.load(tmp_path / "table.csv"), pd.Series(Y)),
    ]:
        assert sj.load(source, y).y.tolist() == Y.tolist()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"weights": np.ones((12, 1))}, "shape"),
        ({"groups": np.ones((12, 2))}, "shape"),
        ({"groups": 3}, "12 rows but 1 groups"),
        ({"groups": "site"}, "To name a column, use group='site'"),
        ({"weights": "n"}, "To name a column, use weight='n'"),
        ({"weights": [1.0]}, "12 rows but 1 weights"),
        ({"y": [[0, 1], [1]] * 6}, "same shape"),
        ({"y": "a"}, "target='a'"),
        ({"groups": [*"abcdefghijk", None]}, "Example 12 .* missing group"),
        ({"groups": [*"abcdefghijk", np.nan]}, "missing group"),
        ({"groups": pd.array([*range(11), None], "Int64")}, "missing group"),
    ],
)
@pytest.mark.parametrize("source", [X, TABLE], ids=["array", "table"])
def test_values_that_do_not_fit_the_rows_are_refused(source, given, message):
    with pytest.raises(sj.InputError, match=message):
        sj.load(source, **{"y": Y} | given)


def test_values_beside_a_table_follow_its_split():
    data = sj.load(TABLE.assign(part=ROWS % 3), Y, weights=ROWS + 1, split="part=0", keep="a")
    assert (data.test.weights.tolist(), data.test.y.tolist()) == ([1, 4, 7, 10], [0, 1, 0, 1])
    assert data.test.kept["a"].tolist() == [0, 0.75, 1.5, 2.25]
    assert data.weights.tolist() == [2, 3, 5, 6, 8, 9, 11, 12]


def test_a_declared_order_decides_the_reference_and_the_classes(tmp_path):
    arm = pd.Categorical.from_codes(ROWS % 3, [*ARMS, "unused"])
    table = TABLE.assign(arm=arm, y=arm)
    table.to_parquet(tmp_path / "table.parquet")
    dictionary = pd.arrays.ArrowExtensionArray(pa.array(arm))
    for source in (table, tmp_path / "table.parquet", table.assign(arm=dictionary, y=dictionary)):
        data = sj.load(source, target="y")
        later = sj.load(table.assign(arm="extra"), target="y", like=Features.learn(data))
        joined = data.take(ROWS[::-1]).joined(later)
        assert Features.learn(data, reference=True).names[2:] == ["arm=low", "arm=high"]
        assert Features.learn(joined, reference=True).columns[2].known == (*ARMS, "extra")
        assert classes(data) == classes(joined) == tuple(ARMS)
    assert classes(sj.load(X, arm)) == tuple(ARMS)
    assert classes(sj.load(X, pd.Series(pd.Categorical(Y, [1, 0])))) == (1, 0)
    reordered = table.assign(arm=arm.reorder_categories(["unused", *ARMS[::-1]]))
    assert sj.load(reordered).fingerprint() != sj.load(table).fingerprint()


HOURS = pd.Series(pd.to_timedelta(6 * ROWS, "h")).mask(ROWS == 2)


@pytest.mark.parametrize(
    "column",
    [
        HOURS,
        HOURS.astype("timedelta64[s]"),
        HOURS.astype("duration[ms][pyarrow]"),
        pd.Series([datetime.timedelta(hours=6 * int(i)) for i in ROWS], dtype=object).mask(
            ROWS == 2
        ),
        HOURS.astype(str),
    ],
    ids=["pandas", "seconds", "arrow", "python", "text"],
)
def test_durations_are_days(column):
    days = np.where(ROWS == 2, np.nan, ROWS / 4)
    data = sj.load(TABLE.assign(wait=column))
    features = Features.learn(data)
    np.testing.assert_array_equal(data.X["wait"], days)
    assert str(features.columns[2]).startswith("duration, in days; 1 missing")
    np.testing.assert_array_equal(sj.load(data, like=features).X["wait"], days)
    with pytest.raises(sj.InputError, match="not a duration"):
        sj.load(TABLE.assign(wait=ROWS), like=features)
    target = sj.load(TABLE.assign(wait=column), target="wait", gaps="drop")
    assert target.y.tolist() == np.delete(days, 2).tolist()
    assert Features.learn(target).conventions.target_unit == "days"
    with pytest.raises(sj.InputError, match="loss='squared'"):
        classes(target)


def test_arrays_of_durations_are_days_whatever_their_resolution():
    for unit in ("h", "ns"):
        hours = (6 * ROWS).astype("m8[h]").astype(f"m8[{unit}]")
        data = sj.load(hours[:, None], hours)
        assert data.X[:, 0].tolist() == data.y.tolist() == (ROWS / 4).tolist()


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([True, False, None], ["boolean", "bool[pyarrow]", object]),
        ([3, 1, None], ["Int64", "UInt8", "int32[pyarrow]", object]),
        ([1.125, 2.5, None], ["Float64", "double[pyarrow]", object]),
        (["no", "yes", None], ["string", pd.ArrowDtype(pa.string()), object]),
        (
            [decimal.Decimal("1.125"), decimal.Decimal("2.500"), None],
            [pd.ArrowDtype(pa.decimal128(6, 3)), object],
        ),
    ],
    ids=["boolean", "whole", "float", "text", "decimal"],
)
def test_nullable_types_behave_as_their_plain_kinds(values, types):
    pair = [float(v) if isinstance(v, decimal.Decimal) else v for v in values[:2]]
    numbers = [0, 1] if isinstance(pair[0], str) else pair
    for dtype in types:
        column = pd.Series(values * 4, dtype=dtype)
        data = sj.load(pd.DataFrame({"c": column, "comma": "1,5"}))
        matrix = Features.learn(data).matrix(data, [])
        assert matrix[:3, 0].tolist() == [*numbers, np.mean(numbers)]
        for labelled in (
            sj.load(TABLE.assign(y=column), target="y", gaps="drop"),
            sj.load(X, column, gaps="drop"),
            sj.load(TABLE[:2].assign(y=column), target="y"),
        ):
            assert repr(classes(labelled)) == repr(tuple(sorted(pair)))


def test_bfloat16_computes_in_float32():
    data = sj.load(*(values.astype(ml_dtypes.bfloat16) for values in (X, Y)))
    assert (data.X.dtype, data.X.tolist(), classes(data)) == (np.float32, X.tolist(), (0, 1))


def test_sparse_labels_are_a_matrix():
    assert (
        sj.load(X, scipy.sparse.csr_array(np.c_[Y, 1 - Y])).y.tolist() == np.c_[Y, 1 - Y].tolist()
    )


def test_held_out_tables_are_read_with_the_training_kinds():
    train = TABLE.assign(site=np.array(["1", "2", "x", "y"])[ROWS % 4], y=Y)
    part = sj.Dataset(train[:2].iloc[:, ::-1])
    data = sj.load(sj.Dataset(train, test=part, validation=part), target="y", drop="b")
    for held_out in (data.test, data.validation):
        assert held_out.X.to_dict("list") == {"a": [0, 0.25], "site": ["1", "2"]}
        assert held_out.y.tolist() == [0, 1]


def test_a_note_gives_the_unit_of_a_target_that_is_a_duration():
    data = sj.load(np.eye(2), np.array([12, 48], "timedelta64[h]"))
    assert data.y.tolist() == [0.5, 2]
    assert data.notes == ("The target of data is a duration. It is counted in days.",)


@pytest.mark.parametrize("kind", [scipy.sparse.dok_array, scipy.sparse.dok_matrix])
def test_a_sparse_dictionary_of_keys_is_a_matrix_and_no_record(kind):
    dense, labels = np.eye(4, 3), [0, 1, 0, 1]
    for data in (sj.load(kind(dense), labels), sj.load((kind(dense), labels))):
        np.testing.assert_array_equal(data.X.toarray(), dense)
