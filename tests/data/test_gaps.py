"""What becomes of missing values."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.data.schema import WIDE
from softmax_jax.design.held_out import load_data
from softmax_jax.options import FitOptions

RANDOM = np.random.default_rng(0)
A, FLAG = RANDOM.normal(size=60), RANDOM.random(60) < 0.3
Y = (A + FLAG + RANDOM.normal(size=60) > 0.5).astype(int)
ROLES = {"target": "y", "weight": "w", "group": "g"}
SMALL = pd.DataFrame(
    {
        "age": [20, None, 40, 60, 30, 50],
        "site": ["north", "annex", "south", "?", "east", "north"],
        "smoker": ["yes", "no", "no", "no", None, "yes"],
        "height": [1, 2, 3, 4, 5, 6],
        "unused": [None, 1, 1, 1, 1, 1],
        "y": ["ill", "odd", "well", "ill", "well", None],
    }
)


def test_flags_mark_the_training_gaps_and_stay_out_of_products():
    data = sj.load(SMALL, drop="unused,y", gaps="flag")
    features = Features.learn(data, degree=2)
    assert features.names[8:11] == ["age=(missing)", "smoker=(missing)", "site=annex"]
    assert features.numeric.sum() == 10
    assert [column.missing for column in features.columns] == [1, 1, 1, 0]
    found = features.matrix(data, [])
    assert found[:, 0].tolist() == [20, 40, 40, 60, 30, 50]
    assert found[:, 8:10].T.tolist() == [[0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0]]
    assert data.fingerprint() != sj.load(SMALL, drop="unused,y").fingerprint()


def test_a_flag_gives_the_model_of_a_column_made_by_hand(tmp_path):
    table = pd.DataFrame({"a": np.where(FLAG, np.nan, A), "y": Y})
    by_hand = table.assign(gap=FLAG.astype(int))
    sj.fit(table, target="y", gaps="flag", l1=0.02).model.save(tmp_path / "m.npz")
    np.testing.assert_allclose(
        sj.load_model(tmp_path / "m.npz").outputs(table),
        sj.fit(by_hand, target="y", l1=0.02).model.outputs(by_hand),
        rtol=1e-10,
    )


def test_dropped_rows_are_counted_and_leave_no_trace():
    weights, groups = [1, np.nan, 3, 4, 5, 6], ["p", None, "q", "r", "s", "t"]
    table = SMALL.drop(columns="unused")
    for data in (
        sj.load(SMALL.assign(w=weights, g=groups), **ROLES, drop="unused", gaps="drop"),
        sj.load(table.drop(columns="y"), SMALL["y"], weights=weights, groups=groups, gaps="drop"),
    ):
        assert data.positions.tolist() == [0, 2]
        assert (data.weights.tolist(), data.groups.tolist()) == ([1, 3], ["p", "q"])
        assert Features.learn(data).columns[1].known == ("north", "south")
        assert learn_labels(data, None).classes == ("ill", "well")
        assert data.notes[-1].startswith("4 of the 6 rows")
        assert data.take(np.array([1])).joined(data).positions.tolist() == [2, 0, 2]


def test_held_out_rows_are_dropped_too_but_rows_to_predict_never():
    data = sj.load(SMALL, target="y", features="age", split="site=north", gaps="drop")
    assert (data.positions.tolist(), data.test.positions.tolist()) == ([2, 3, 4], [0])
    assert [note.partition(" of data")[0] for note in data.notes] == [
        "1 of the 2 rows of the test rows",
        "1 of the 4 rows",
    ]
    like = Features.learn(data)
    assert len(sj.load(SMALL, like=like, target="y", gaps="drop")) == 4
    assert len(sj.load(SMALL, like=like)) == len(sj.load(SMALL, like=like, gaps="drop")) == 6


def test_arrays_lose_their_rows_with_nan(tmp_path):
    X, y = np.array([[1, 0], [0, np.nan], [0, 0], [np.nan, 3], [4, 5]]), [0, 1, 1, 0, np.nan]
    np.save(tmp_path / "X.npy", X)
    nullable = pd.DataFrame(X).astype("Int64").to_numpy()
    for source in (X, nullable, scipy.sparse.csr_array(X), tmp_path / "X.npy"):
        data = sj.load(source, y, gaps="drop")
        assert (data.positions.tolist(), data.given_rows, data.y.tolist()) == ([0, 2], 5, [0, 1])
    assert sj.load(X[[0, 2]], y[:2], gaps="drop").positions is None
    with pytest.raises(sj.InputError, match=r"infinity at X\[4, 1\]"):
        sj.load(np.where(X == 5, np.inf, X), [0, 1, 1, 0, 1], gaps="drop")


def test_refusals_name_the_way_out():
    with pytest.raises(sj.InputError, match="gaps='drop'"):
        sj.load(SMALL, target="y")
    with pytest.raises(sj.InputError, match="gaps='drop'"):
        learn_labels(sj.load(np.eye(3), ["a", "b", np.nan]), None)
    with pytest.raises(sj.InputError, match=r"Every row .*1 in 'age'"):
        sj.load(SMALL[:2], target="y", gaps="drop")
    with pytest.raises(sj.InputError, match="missing group"):
        sj.load(SMALL, target="y", features="height", group="smoker", gaps="drop")


@pytest.mark.parametrize(
    ("y", "lost"),
    [
        (np.array(["cat", "dog", "emu"])[np.arange(60) % 3], "'emu'"),
        (np.arange(60) % 3 * 1.0, "2.0"),
        (np.arange(60) % 3 == 2, "True"),
        (pd.DataFrame({"big": Y, "rare": np.arange(60) % 3 // 2}), "'rare'"),
    ],
)
def test_dropping_gaps_never_takes_a_whole_class(y, lost):
    X = np.where(np.arange(60) % 3 == 2, np.nan, A)[:, None]
    assert sj.load(X, y, gaps="drop").notes[0].endswith(f"no row with the label {lost}.")
    with pytest.raises(sj.InputError, match=f"with the class {lost} has a gap"):
        sj.fit(X, y, gaps="drop")


def test_a_count_may_lose_one_of_its_values():
    X = np.where(np.arange(60) % 3 == 2, np.nan, A)[:, None]
    options = FitOptions(data=X, y=np.arange(60) % 3, gaps="drop", loss="poisson")
    assert len(load_data(options)) == 40


def test_a_label_that_is_dropped_as_a_gap_is_named():
    table = pd.DataFrame({"a": A, "region": ["EU", "NA", "SA"] * 20})
    assert "'NA' counts as a gap" in sj.load(table, target="region", gaps="drop").notes[0]
    assert len(sj.load(table, target="region", gaps="drop", categorical="region")) == 60


@pytest.mark.parametrize("width", [1, WIDE])
@pytest.mark.parametrize(("written", "code"), [("-999.0", "-999"), ("-999", "-999.00")])
def test_a_missing_code_is_a_number_however_it_is_spelled(width, written, code, tmp_path):
    cells = [written if row % 4 == 0 else f"{row}.5" for row in range(40)]
    frame = pd.DataFrame({f"x{i}": cells for i in range(width)}).assign(y=[0, 1] * 20)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    X = sj.load(path, target="y", missing=code).X
    assert (X.isna().to_numpy() == (np.arange(40) % 4 == 0)[:, None]).all()
    assert len(sj.load(path, target="x0", missing=code, gaps="drop")) == 30
