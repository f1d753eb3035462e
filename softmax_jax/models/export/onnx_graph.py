"""A model's description as an ONNX graph, which computes in float64."""

import collections
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from softmax_jax.errors import InputError
from softmax_jax.models.export.description import FORMAT, Fields
from softmax_jax.version import VERSION

OPERATOR_SETS, IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
MOST_WEIGHTS = 250_000_000  # A file holds 2 GB.


def onnx_model(model: Fields) -> bytes:
    """The content of the file."""
    if texts := [column["name"] for column in model["inputs"] if column["kind"] == "text"]:
        raise InputError(
            f"ONNX cannot express the text column {texts[0]!r}, because it has no operator that "
            "finds words as we do. Export to JSON, which holds the vocabulary."
        )
    if len(model["features"]) * len(model["intercepts"]) > MOST_WEIGHTS:
        raise InputError(f"ONNX cannot hold more than {MOST_WEIGHTS:,} weights. Export to JSON.")
    graph = _Graph({column["name"] for column in model["inputs"]})
    _add_predictions(graph, model, _linear_outputs(graph, model))
    return graph.finished().SerializeToString()


class _Graph:
    """Collects nodes. Values are known by name, and an array stands for a constant."""

    def __init__(self, columns: set[str]) -> None:
        self._columns = columns
        self._parts: dict[str, list[Any]] = collections.defaultdict(list)

    def unused_name(self, name: str) -> str:
        """The name, with underscores added until no column has it."""
        return self.unused_name(name + "_") if name in self._columns else name

    def input(self, name: str, kind: int, width: int | str) -> str:
        # To ONNX, an empty name means that there is no input.
        name = name or self.unused_name("unnamed")
        self._parts["inputs"].append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, name: str, value: str, kind: int, *width: int) -> None:
        self._parts["nodes"].append(helper.make_node("Identity", [value], [self.unused_name(name)]))
        described = helper.make_tensor_value_info(self.unused_name(name), kind, ["rows", *width])
        self._parts["outputs"].append(described)

    def __call__(self, operator: str, *inputs: Any, **settings: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        name = self.unused_name(f"{operator} {len(self._parts['nodes'])}")
        self._parts["nodes"].append(helper.make_node(operator, names, [name], **settings))
        return name

    def look_up(self, column: str, levels: list[str], rows: np.ndarray) -> str:
        """For each cell of a column of strings, its level's row. Other cells get the last row."""
        indices = self(
            "LabelEncoder",
            self.input(column, TensorProto.STRING, 1),
            domain="ai.onnx.ml",
            keys_strings=levels,
            values_int64s=list(range(len(levels))),
            default_int64=len(levels),
        )
        return self("Gather", rows, self("Squeeze", indices, [1]), axis=0)

    def finished(self) -> onnx.ModelProto:
        parts = self._parts
        graph = helper.make_graph(
            parts["nodes"], FORMAT, parts["inputs"], parts["outputs"], parts["constants"]
        )
        return helper.make_model(
            graph,
            producer_name=FORMAT,
            producer_version=VERSION,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(*pair) for pair in OPERATOR_SETS.items()],
        )

    def _constant(self, values: Any) -> str:
        name = self.unused_name(f"constant {len(self._parts['constants'])}")
        self._parts["constants"].append(numpy_helper.from_array(np.asarray(values), name))
        return name


def _linear_outputs(graph: _Graph, model: Fields) -> str:
    """The calibrated outputs."""
    by_kind = collections.defaultdict(list)
    for feature in model["features"]:
        by_kind[feature["kind"]].append(feature)
    terms = _number_terms(graph, model, by_kind["product"], by_kind["gap"])
    by_column = collections.defaultdict(list)
    for feature in by_kind["level"]:
        by_column[feature["input"]].append(feature)
    for name, levels in by_column.items():
        rows = np.pad(_weights(levels), ((0, 1), (0, 0)))
        terms.append(graph.look_up(name, [level["level"] for level in levels], rows))
    # A category that has only its reference level is still an input.
    for column in model["inputs"]:
        if column["kind"] == "category" and column["name"] not in by_column:
            graph.input(column["name"], TensorProto.STRING, 1)
    if offset := model["offset"]:
        given = graph.input(graph.unused_name("offset"), TensorProto.DOUBLE, "offsets")
        terms.append(graph("Mul", given, offset["scale"]))
    return graph("Sum", *terms, model["intercepts"])


def _number_terms(
    graph: _Graph, model: Fields, products: list[Fields], gaps: list[Fields]
) -> list[str]:
    numbers = [column for column in model["inputs"] if "fill" in column]
    if not numbers:
        return []
    indices, terms = {column["name"]: index for index, column in enumerate(numbers)}, []
    if model["table"]:
        given = graph("Concat", *(_number(graph, column) for column in numbers), axis=1)
        missing = graph("IsNaN", given)
        X = graph("Where", missing, [column["fill"] for column in numbers], given)
    else:
        X = graph.input("X", TensorProto.DOUBLE, len(numbers))
    if gaps:
        flags = graph("Gather", missing, [indices[gap["input"]] for gap in gaps], axis=1)
        terms.append(graph("MatMul", graph("Cast", flags, to=TensorProto.DOUBLE), _weights(gaps)))
    for degree in sorted({len(product["factors"]) for product in products}):
        alike = [product for product in products if len(product["factors"]) == degree]
        values = ""
        for factors in zip(*(product["factors"] for product in alike), strict=True):
            columns = graph("Gather", X, [indices[name] for name, _ in factors], axis=1)
            columns = graph("Sub", columns, [centre for _, centre in factors])
            values = graph("Mul", values, columns) if values else columns
        terms.append(graph("MatMul", values, _weights(alike)))
    return terms


def _number(graph: _Graph, column: Fields) -> str:
    if column["kind"] != "binary":
        return graph.input(column["name"], TensorProto.DOUBLE, 1)
    values = np.array([[0], [1], [np.nan], [0]])
    return graph.look_up(column["name"], [*column["levels"], ""], values)


def _weights(features: list[Fields]) -> np.ndarray:
    return np.array([feature["weights"] for feature in features])


def _add_predictions(graph: _Graph, model: Fields, H: str) -> None:
    """Add the outputs `prediction` and, if there are any, `probabilities`."""
    task, link, k = model["task"], model["link"], len(model["intercepts"])
    if task == "real":
        graph.output("prediction", graph("Exp", H) if link == "exp" else H, TensorProto.DOUBLE, k)
        return
    P = None if link == "identity" else _probabilities(graph, model, H)
    above_zero = task != "classes" and (task != "ordinal" or P is None)
    if model["threshold"] is not None:
        second = graph("Gather", P, 1, axis=1)
        flagged = graph("GreaterOrEqual", second, model["threshold"])
        chosen = graph("Cast", flagged, to=TensorProto.INT64)
    elif above_zero:
        chosen = graph("Cast", graph("Greater", H, 0.0), to=TensorProto.INT64)
        if task != "multilabel":
            chosen = graph("ReduceSum", chosen, [1], keepdims=0)
    else:
        chosen = graph("ArgMax", H if task == "classes" else P, axis=1, keepdims=0)
    if task == "multilabel":
        graph.output("prediction", chosen, TensorProto.INT64, k)
    else:
        classes = np.array(model["classes"])
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        kind = helper.np_dtype_to_tensor_dtype(classes.dtype)
        graph.output("prediction", graph("Gather", classes, chosen, axis=0), kind)
    if P is not None:
        graph.output("probabilities", P, TensorProto.DOUBLE, len(model["classes"]) or k)


def _probabilities(graph: _Graph, model: Fields, H: str) -> str:
    if model["link"] == "softmax":
        return graph("Softmax", H, axis=1)
    if model["task"] in ("classes", "multilabel"):
        return graph("Sigmoid", H)
    # Each output is the log-odds of a higher class, so a class gets the difference of two.
    k = len(model["intercepts"])
    differences = graph("MatMul", graph("Sigmoid", H), np.eye(k, k + 1, 1) - np.eye(k, k + 1))
    return graph("Add", differences, np.eye(1, k + 1))
