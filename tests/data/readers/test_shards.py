"""A folder of Parquet shards reads as one matrix."""

import numpy as np
import pandas as pd
import pytest

import softmax_jax as sj
from tests.samples import classes, objective, peer

X, Y = classes(rows=2003, features=6)


@pytest.mark.slow
@pytest.mark.parametrize("vectors", [True, False])
def test_parquet_shards(vectors, tmp_path):
    table = pd.DataFrame({"embedding": list(X)}) if vectors else pd.DataFrame(X).add_prefix("x")
    table = table.assign(id=np.arange(2003), label=np.array(list("abc"))[Y])
    for part, rows in enumerate(np.array_split(np.arange(2003), 3)):
        table.iloc[rows].to_parquet(tmp_path / f"part-{part}.parquet", index=False)
    (tmp_path / "_SUCCESS").touch()
    result = sj.fit(tmp_path, target="label", standardize=False, max_memory="150kB", report=False)
    optimum = objective(peer(X, Y, 0, 1 / 2003), X, Y, 0, 1 / 2003)
    assert result.objective == pytest.approx(optimum, rel=1e-9)
    assert np.mean(result.model.predict(tmp_path) != table["label"]) == pytest.approx(
        result.train_error
    )
    assert (
        vectors
        or (result.model.predict(table.iloc[:, ::-1]) == result.model.predict(tmp_path)).all()
    )


def test_shards_as_pandas_writes_them_give_the_same_matrix(tmp_path):
    table = pd.DataFrame(X).add_prefix("x").assign(x0=np.arange(2003) % 7, label=Y)
    table = table.sort_values("label")  # Its index is now written as a column.
    table.loc[table.index[1000:], "x1"] = 1.0
    table[:0].to_parquet(tmp_path / "a.parquet")
    table[:1000].to_parquet(tmp_path / "b.parquet")
    table[1000:].astype({"x0": float, "x1": int}).iloc[:, ::-1].to_parquet(tmp_path / "c.parquet")
    np.testing.assert_array_equal(sj.load(tmp_path, target="label").X, table.drop(columns="label"))
    table[:1000].drop(columns="x3").to_parquet(tmp_path / "b.parquet")
    with pytest.raises(sj.InputError, match=r"b\.parquet lacks the column 'x3'"):
        sj.load(tmp_path, target="label")
    assert sj.load(tmp_path, target="label", drop="x3").X.shape == (2003, 5)


@pytest.mark.parametrize("bad", [None, [1.0], [1.0, None]])
def test_an_incomplete_vector_is_located(bad, tmp_path):
    pd.DataFrame({"e": list(np.ones((5, 2), "f"))}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"e": [[0.1, 2.0]] * 3 + [bad]}).to_parquet(
        tmp_path / "b.parquet", row_group_size=2
    )
    with pytest.raises(sj.InputError, match=r"'e' of .*b\.parquet .* in row 4\."):
        sj.load(tmp_path)
