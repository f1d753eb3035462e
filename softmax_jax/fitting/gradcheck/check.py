"""`gradcheck`: a closed-form gradient against autodiff and against finite differences."""

import dataclasses

import numpy as np

from softmax_jax.core.losses.builtin import as_loss, default_loss
from softmax_jax.data.dataset import Dataset
from softmax_jax.data.labels.labels import learn_labels
from softmax_jax.design.design import Design
from softmax_jax.design.held_out import load_data
from softmax_jax.errors import InputError, spelled, within
from softmax_jax.fitting.gradcheck.checker import Checker
from softmax_jax.fitting.gradcheck.diagnosis import Mistake
from softmax_jax.fitting.gradcheck.formulas import formulas_of, name_of
from softmax_jax.fitting.methods import check_params
from softmax_jax.options import DataOptions, GradcheckOptions, TrainingOptions
from softmax_jax.runs.result import Table


@dataclasses.dataclass(frozen=True, repr=False)
class GradientCheck:
    """What `gradcheck` found: whether a gradient `passed`, and if not, its `mistake`.

    An error is the largest difference between two gradients, over the largest true entry.

    Attributes:
        loss: The name of the loss.
        rows: The errors and times for each precision, kind of weights and level, which is
            "example" or "batch".
        closed_form: Whether there is a closed-form gradient. If not, autodiff was checked.
        mistake: If the gradient is wrong: its worst entry, and what the error looks like.
        formula: One example's gradient in its outputs h, such as "z − e_y".
        batch_formula: The mean loss's gradient in Θ, such as "Xᵀ(Z − I_y)/m".
        symbols: What the symbols in those formulas mean.
        function: The user's function that was checked, if any, as in "mine(h, y)".
        entries: The largest entries of one example's gradient, or under `batch_grad` of the
            batch's, beside those of autodiff. They are in float64, at the random weights.
        notes: What the user should know about how the check was made.
    """

    loss: str
    rows: Table
    closed_form: bool
    mistake: Mistake | None
    formula: str
    batch_formula: str
    symbols: str
    function: str | None
    entries: Table
    notes: list[str]

    @property
    def passed(self) -> bool:
        """Whether every error is within its tolerance."""
        return all(row["passed"] for row in self.rows)

    def __repr__(self) -> str:
        failed = sum(not row["passed"] for row in self.rows)
        checked = f"{self.function} for the " if self.function else ""
        return (
            f"<GradientCheck: {checked}{self.loss} loss, {self.formula} per example and "
            f"{self.batch_formula} per batch, {failed} of {len(self.rows)} checks failed"
            f"{f'. {self.mistake}' if self.mistake else ''}>"
        )


def check_gradient(options: GradcheckOptions) -> GradientCheck:
    """Compare gradients per example and per batch, in two precisions, at three kinds of weights."""
    _check_options(options)
    given = as_loss(options.loss)
    grad = options.grad
    batch_grad = options.batch_grad
    if given is not None and not given.registered:  # Or the audit would refuse a wrong gradient.
        grad, given = grad or given.grad, given.replace(grad=None, conjugate=None)
    shared = {name: getattr(options, name) for name in DataOptions.declarations()}
    training = dataclasses.replace(TrainingOptions(**shared), loss=given)
    data, choice = load_data(training), []
    if given is None and (grad or batch_grad) and (rival := _rival_of_softmax(data)):
        taken, other = ("softmax", rival) if batch_grad else (rival, "softmax")
        training = dataclasses.replace(training, loss=taken)
        choice = [
            f"These labels suit two losses, and were checked under the {taken} loss. For a "
            f"{other} gradient, give {spelled('loss', other)}."
        ]
    design = Design(data, training)
    check_params(design, [])
    if batch_grad and design.labels.kind == "ordinal":
        raise InputError(
            f"Ordered classes have one weight vector and thresholds, not the n × k matrix that "
            f"{spelled('batch_grad')} takes. Check one example's gradient with {spelled('grad')}."
        )
    random = np.random.default_rng(options.seed)
    checker = Checker(design, grad, batch_grad, random, options.batch_size)
    try:
        with np.errstate(all="ignore"):  # A wrong gradient may hold anything.
            table, mistake, entries = checker.run()
    except InputError as refusal:
        raise InputError(" ".join([str(refusal), *choice])) from refusal.__cause__
    notes, own = choice, batch_grad or grad
    closed_form = (own or design.loss.grad) is not None
    if not closed_form:
        notes.append(
            "This loss has no closed form, so only autodiff was checked. Give one with "
            f"{spelled('grad')}."
        )
    if mistake is None and not all(row["passed"] for row in table):
        notes.append(
            "No entry is far off, so no mistake is named. Look for a clip or a small constant "
            "that the loss does not have, or for a step that loses digits."
        )
    if batch_grad and design.weights() is not None:
        notes.append(f"{spelled('batch_grad')} gets no weights, so every row counted once.")
    formulas = formulas_of(design.loss, grad, weighted=checker.batch.weights is not None)
    function = f"{name_of(own)}({'theta, X, y' if batch_grad else 'h, y'})" if own else None
    name = design.loss.name
    return GradientCheck(name, table, closed_form, mistake, *formulas, function, entries, notes)


def _check_options(options: GradcheckOptions) -> None:
    within("batch_size", options.batch_size, 1, whole=True)
    within("seed", options.seed, 0, whole=True)
    for name, inputs in {"grad": "h, y", "batch_grad": "theta, X, y"}.items():
        if not ((given := getattr(options, name)) is None or callable(given)):
            raise InputError(f"{spelled(name)} takes a function ({inputs}), not {given!r}.")
    if options.grad and options.batch_grad:
        raise InputError(
            f"Give {spelled('grad')} or {spelled('batch_grad')}, not both. Check one at a time."
        )


def _rival_of_softmax(data: Dataset) -> str | None:
    """The loss that `fit` gives to two classes or one-hot rows, which suit softmax as well."""
    labels = learn_labels(data, None)
    one_hot = labels.kind == "multilabel" and (labels.encode(data).sum(axis=1) == 1).all()
    return default_loss(labels.kind).name if one_hot or labels.kind == "binary" else None
