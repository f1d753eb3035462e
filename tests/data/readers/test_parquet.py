"""Parquet and JSON Lines: splits, lists of labels and tensors."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import softmax_jax as sj
from softmax_jax.data.features.features import Features
from softmax_jax.data.labels.label_lists import with_label_set
from tests.data import helpers

ROW = np.arange(30)
TABLE = pd.DataFrame({"x": ROW / 2, "y": ROW % 2})
PARTS = {"train": TABLE[:20], "validation": TABLE[20:24], "test": TABLE[24:]}


def write(folder, files):
    for name, table in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_parquet(folder / name, index=False)
    return folder


def first_column(data):
    return np.asarray(data.X)[:, 0].tolist()


@pytest.mark.parametrize("kind", ["numbers", "text", "vectors"])
@pytest.mark.parametrize(
    ("layout", "validation"),
    [
        ("data/{}-00000-of-00001.parquet", "validation"),
        ("data/{}-00000-of-00001-a09b74b3ef9c3b56.parquet", "valid"),
        ("default/{}/0000.parquet", "dev"),
        ("imdb-{}.parquet", "val"),
        ("{}set.parquet", "val"),
        ("{}Data.parquet", "Valid"),
        ("split={}/part-0.parquet", "validation"),
        ("{}.parquet/part-00000-c000.snappy.parquet", "Val"),
    ],
)
def test_named_splits_become_parts(layout, validation, kind, tmp_path):
    def of_kind(table):
        if kind == "vectors":
            return table.assign(x=[[x, 1.0] for x in table["x"]])
        return table.assign(site="north") if kind == "text" else table

    names = {"train": "train", "validation": validation, "test": "test"}
    write(tmp_path, {layout.format(names[split]): of_kind(t) for split, t in PARTS.items()})
    data = sj.load(tmp_path, target="y")
    for part, table in zip((data, data.validation, data.test), PARTS.values(), strict=True):
        assert (first_column(part), part.y.tolist()) == (list(table["x"]), list(table["y"]))
        assert part.X.shape[1] == (1 if kind == "numbers" else 2)
    assert first_column(data.joined(data.validation)) == list(TABLE["x"][:24])
    assert first_column(sj.load(tmp_path, like=Features.learn(data))) == list(TABLE["x"][24:])


def test_held_out_parts_take_the_kinds_of_training(tmp_path):
    train = PARTS["train"].assign(ward=["7", "annex", "east", "west"] * 5)
    write(tmp_path, {"train.parquet": train, "test.parquet": PARTS["test"].assign(ward=7)})
    assert sj.load(tmp_path, target="y").test.X["ward"].tolist() == ["7"] * 6


def test_a_gap_in_a_held_out_part(tmp_path):
    write(tmp_path, {"train.parquet": TABLE, "val.parquet": TABLE.assign(x=[None, *ROW[1:]])})
    data = sj.load(tmp_path, target="y")
    assert np.isnan(first_column(data.joined(data.validation))).sum() == 1


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["en/train.parquet", "fr/train.parquet"], "configurations.*en, fr"),
        (["cola-train.parquet", "cola-test.parquet", "rte-train.parquet"], "cola, rte"),
        (["train.parquet", "test_matched.parquet", "test_mismatched.parquet"], "mismatched"),
        (["train.parquet", "unsupervised.parquet"], "not train, validation or test: unsup"),
        (["split=train/0.parquet", "split=holdout/0.parquet"], "holdout"),
        (["old-00000-of-00001.parquet", "new-00000-of-00001.parquet"], "new, old"),
        (["validation.parquet", "test.parquet"], "no train split"),
    ],
)
def test_unclear_splits_are_refused(names, message, tmp_path):
    with pytest.raises(sj.InputError, match=message):
        sj.load(write(tmp_path, dict.fromkeys(names, TABLE)), target="y")


@pytest.mark.parametrize(
    "names",
    [
        ["latest.parquet", "contest.parquet"],
        ["blood_test_may.parquet", "blood_test_june.parquet"],
        ["year=2023/a.parquet", "year=2024/a.parquet"],
        ["train/2023/a.parquet", "train/2024/b.parquet"],
    ],
)
def test_other_names_are_plain_shards(names, tmp_path):
    data = sj.load(write(tmp_path, dict.fromkeys(names, TABLE)), target="y")
    assert (len(data), data.test) == (60, None)


def test_the_split_option_still_reads_a_partition_column(tmp_path):
    write(tmp_path, {f"split={split}/0.parquet": table for split, table in PARTS.items()})
    data = sj.load(tmp_path, target="y", split="split=test")
    assert (len(data), len(data.test)) == (24, 6)


@pytest.mark.parametrize("labels", [-1, None, "absent"])
def test_a_test_split_without_labels_is_left_out_but_can_be_predicted(labels, tmp_path):
    test = PARTS["test"][["x"]] if labels == "absent" else PARTS["test"].assign(y=labels)
    write(tmp_path, {"train.parquet": PARTS["train"], "test.parquet": test})
    data = sj.load(tmp_path, target="y")
    assert (len(data), data.test) == (20, None)
    assert "test split" in data.notes[0]
    assert len(sj.load(tmp_path, like=Features.learn(data))) == 6
    with pytest.raises(sj.InputError, match="no labels"):
        sj.load(tmp_path, like=Features.learn(data), target="y")


def test_minus_one_is_a_label_where_training_has_it(tmp_path):
    signs = TABLE.assign(y=2 * TABLE["y"] - 1)
    write(tmp_path, {"train.parquet": signs, "test.parquet": signs[:1]})
    assert sj.load(tmp_path, target="y").test.y.tolist() == [-1]


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_tables_with_a_transaction_log_are_refused_by_name(log, name, tmp_path):
    table = write(tmp_path / "table", {"data/day=1/a.parquet": TABLE})
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for folder in (table, tmp_path, table / "data" / "day=1"):
        with pytest.raises(sj.InputError, match=name):
            sj.load(folder, target="y")


def saved(folder, name, **columns):
    if name.endswith(".parquet"):
        pq.write_table(pa.table(columns), folder / name)
    else:
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / name


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl"])
@pytest.mark.parametrize("x", [[1.0, 2.0, 3.0], [[1.0, 0.0], [2.0, 0.0], [3.0, 0.0]]], ids=str)
@pytest.mark.parametrize(
    ("tags", "targets"),
    [
        ([["b", "a"], [], ["c, d", "b"]], ("tags=a", "tags=b", "tags=c, d")),
        ([[9, 2], [], [10, 9]], ("tags=2", "tags=9", "tags=10")),
        ([[1, 1, 0], [0, 0, 0], [0, 1, 1]], ("tags[0]", "tags[1]", "tags[2]")),
        (
            [[True, True, False], [False] * 3, [False, True, True]],
            ("tags[0]", "tags[1]", "tags[2]"),
        ),
    ],
    ids=range(4),
)
def test_a_list_as_target_is_multi_label(tags, targets, x, name, tmp_path):
    path = saved(tmp_path, name, tags=tags, x=x)
    data = sj.load(path, target="tags")
    assert (data.targets, data.y.tolist()) == (targets, [[1, 1, 0], [0, 0, 0], [0, 1, 1]])
    like = Features.learn(data)
    assert first_column(data) == first_column(sj.load(path, like=like)) == [1, 2, 3]
    assert sj.load(path, like=like, target=targets).y.tolist() == data.y.tolist()


def test_held_out_rows_take_the_label_set_of_training(tmp_path):
    saved(tmp_path, "train.parquet", x=[1.0, 2.0], tags=[[0, 1], [2]])
    saved(tmp_path, "test.parquet", x=[1.0, 2.0], tags=[[2, 7], []])
    saved(tmp_path, "val.parquet", x=[1.0], tags=[[0, 1]])  # Alone, it would pass for a vector.
    data = sj.load(tmp_path, target="tags")
    assert data.test.y.tolist() == [[0, 0, 1], [0, 0, 0]]
    assert data.validation.y.tolist() == [[1, 1, 0]]
    assert "'7'" in data.notes[0]
    alone = sj.load(tmp_path / "test.parquet", target="tags")
    assert with_label_set(alone, data.targets).y.tolist() == data.test.y.tolist()


def test_a_missing_list_of_labels(tmp_path):
    path = saved(tmp_path, "t.parquet", x=[1.0, 2.0, 3.0], tags=[["a"], None, ["b", "a"]])
    with pytest.raises(sj.InputError, match="row 2: the list of labels is missing"):
        sj.load(path, target="tags")
    assert sj.load(path, target="tags", gaps="drop").y.tolist() == [[1, 0], [1, 1]]


IMAGES = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


@pytest.mark.parametrize("kind", ["tensor", "nested", "array2d"])
def test_tensors_are_vectors(kind, tmp_path):
    column, metadata = pa.array(IMAGES.tolist()), None
    if kind == "tensor":
        column = pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES)
    if kind == "array2d":
        metadata = {
            "ARROW:extension:name": "datasets.features.features.Array2DExtensionType",
            "ARROW:extension:metadata": '[[2, 3], "float64"]',
        }
    schema = pa.schema([pa.field("image", column.type, metadata=metadata), ("y", pa.int64())])
    pq.write_table(pa.table([column, [0, 1, 0, 1]], schema=schema), tmp_path / "t.parquet", 3)
    data = sj.load(tmp_path / "t.parquet", target="y")
    np.testing.assert_array_equal(data.X, IMAGES.reshape(4, 6))


def test_nested_lists_of_another_shape_are_refused(tmp_path):
    path = saved(tmp_path, "t.parquet", x=[[[1, 2], [3, 4]], [[1], [2, 3, 4]]])
    with pytest.raises(sj.InputError, match=r"2 × 2 numbers.* row 2"):
        sj.load(path)


def test_json_lines_with_absent_keys_nested_objects_and_mixed_types(tmp_path):
    rows = [
        {"x": 1, "at": {"town": "a\u2028b"}, "y": "p"},
        {"y": "q", "x": "2.5", "at": {"town": "c"}},
        {"y": "p", "at": {"town": "c"}},
    ]
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    for name, text in {"t.ndjson": lines, "t.json": json.dumps(rows, indent=1)}.items():
        (tmp_path / name).write_bytes(text.encode())
        data = sj.load(tmp_path / name, target="y")
        np.testing.assert_array_equal(data.X["x"], [1, 2.5, np.nan])
        assert (list(data.X), data.y.tolist()) == (["x", "at.town"], ["p", "q", "p"])
    (tmp_path / "t.jsonl").write_text('{"x": 1}\n\n{"x": \n')
    with pytest.raises(sj.InputError, match=r"Line 3 .* not valid JSON"):
        sj.load(tmp_path / "t.jsonl")


def test_untidy_json_matters_only_in_columns_that_are_used(tmp_path):
    columns = {"x": [1, 2.5], "note": ["cut \ud83d", "ok"], "extra": [[1, "a"], 2], "y": [0, 1]}
    path = saved(tmp_path, "t.jsonl", **columns)
    with pytest.raises(sj.InputError, match=r"'extra' .* mixes lists"):
        sj.load(path, target="y")
    assert sj.load(path, target="y", drop="extra").X["note"].tolist() == ["cut ?", "ok"]


def test_a_named_index_and_names_with_dots_are_columns(tmp_path):
    table = pd.DataFrame({"a.b": [1.0, 2.0], ".c": [3.0, 4.0], "y": [0, 1], "age": [31, 32]})
    table.set_index("age").to_parquet(tmp_path / "t.parquet")
    data = sj.load(tmp_path / "t.parquet", target="y")
    assert data.X.to_dict("list") == {"age": [31, 32], "a.b": [1, 2], ".c": [3, 4]}


@pytest.mark.slow
def test_a_model_is_trained_scored_and_used_on_the_right_splits(tmp_path):
    # The test rows contradict the training rows, which any leak would show.
    train = pd.DataFrame({"x": ROW - 14.5, "y": (ROW > 14) * 1})
    test = train[::3].assign(y=1 - train["y"])
    write(tmp_path, {"train.parquet": train, "test.parquet": test})
    result = sj.fit(tmp_path, target="y", report=False)
    assert (result.train_error, result.test_error) == pytest.approx((0, 1))
    assert result.model.predict(tmp_path).tolist() == train["y"][::3].tolist()
    assert sj.evaluate(result.model, tmp_path)["error"] == pytest.approx(1)


@pytest.mark.slow
def test_a_test_file_and_evaluate_score_the_labels_of_training(tmp_path):
    x = np.linspace(-1, 1, 60)
    tags = [["high"] * (value > 0) + ["low"] * (value < 0.5) for value in x.tolist()]
    table = pd.DataFrame({"x": x, "tags": tags})
    table.to_parquet(tmp_path / "all.parquet")
    table[:20].to_parquet(tmp_path / "low.parquet")
    result = sj.fit(
        tmp_path / "all.parquet", target="tags", test=tmp_path / "low.parquet", report=False
    )
    assert result.test_error == sj.evaluate(result.model, tmp_path / "low.parquet")["error"] == 0


@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl"])
def test_vectors_are_found_by_name_in_new_data(name, tmp_path):
    numbers, path = np.arange(24.0).reshape(6, 4), tmp_path / name

    def read(frame, **options):
        if name.endswith("jsonl"):
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_parquet(path)
        return sj.load(path, target="y", **options)

    rows = pd.DataFrame({"image": [*numbers[:, :2]], "text": [*numbers[:, 2:]], "y": [0, 1] * 3})
    like = helpers.saved(read(rows))
    shuffled = rows[["text", "y", "image"]].assign(other=rows["text"])
    np.testing.assert_array_equal(read(shuffled, like=like).X, numbers)
    renamed = shuffled.rename(columns={"image": "picture"})
    with pytest.raises(sj.InputError, match="takes the vectors image, text, but"):
        read(renamed, like=like)
    np.testing.assert_array_equal(read(renamed, like=like, features="picture,text").X, numbers)
