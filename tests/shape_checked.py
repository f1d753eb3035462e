"""Runs the package with its shape annotations enforced. test_shapes.py starts it as a program."""

import beartype
import jaxtyping

check = beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))
checked = jaxtyping.jaxtyped


def functions_only(**options):
    """JAX fills pytree classes with placeholders, and beartype knows `Self` only in a class."""

    def decorate(thing):
        exempt = isinstance(thing, type) or "Self" in str(thing.__annotations__)
        return thing if exempt else checked(thing, **options)

    return decorate


jaxtyping.jaxtyped = functions_only
FOLDERS = "core", "solvers", "models", "design", "engine", "scoring", "fitting", "search"
LAYERS = [f"softmax_jax.{name}" for name in FOLDERS]
jaxtyping.install_import_hook(LAYERS, "__main__.check")


def exercise():
    import jax
    import numpy as np
    import pytest
    import scipy.sparse

    import softmax_jax as sj
    from softmax_jax.core import products
    from softmax_jax.solvers import SOLVERS
    from tests.parts import NUCLEAR, POISSON, RIDGE, SVRG, counts_for
    from tests.samples import classes, messages, numbers

    X, y = classes()
    with pytest.raises(jaxtyping.TypeCheckError):
        products.backward(np.ones((3, 59)), X)
    sj.update(np.zeros((4, 3)), X, y, 0.1)
    sj.zero_one_error(sj.logits(np.ones((4, 3)), X), y)
    sj.solve(sj.Problem(X, y, 3, penalty=sj.Penalty(l2=0.1)))
    sj.solve(sj.Problem(X, y, 3), sj.SGD())
    for name, solver in SOLVERS.items():
        data = numbers() if name == "cd" else (X, y)
        penalty = {"l1" if solver.handles_l1 else "l2": 0.05}
        penalty = {"regulariser": "group"} if name == "group-lbfgs" else penalty
        sj.fit(*data, solver=name, loss="squared" if name == "cd" else None, **penalty)
    for kind in ("rows", "shared", "centred", "diagonal"):
        sj.fit(X, y == 0, solver=sj.LBFGS(preconditioner=kind))
    sj.few_shot(np.tile(X, 80), y, shots=3, episodes=2)
    sj.fit(X, y, l2=0, groups=np.arange(60) % 7).model.predict_proba(X)
    sj.fit(X, np.eye(3)[y], gradient="autodiff")
    sj.fit(X, counts_for(X), loss=POISSON.replace(conjugate=None)).model.predict(X)
    sj.fit(X, y, regulariser=RIDGE.value)
    wide = scipy.sparse.random_array((600, 2000), density=0.01, rng=0)
    sj.fit(wide, np.arange(600) % 3, max_iterations=3)
    sj.sweep(X, y, solver=SVRG, regulariser="group", lr=[0.1, 0.2], batch_size=20)
    sj.cross_validate(X, y, regulariser=NUCLEAR, count=3, validation_fraction=0.3)
    sj.cross_validate(X, y, solver="lbfgs", count=4, folds=2)
    decided = {"threshold": "f1", "calibrate": True, "test_fraction": 0.3}
    pair = [sj.cross_validate(X, y == 0, count=3, metric=m, **decided) for m in ("f1", "auc")]
    sj.compare(*pair)
    pair[0].model.explain(X)
    sj.fit(messages(), target="topic", calibrate=True, metric="balanced_error").model.to_sklearn()
    sj.gradcheck(X, y, grad=lambda h, y: -sj.cross_entropy_grad(h, y))
    sj.evaluate(sj.fit(X, y, loss="ordinal", l2=0, offset=X[:, 0]).model, X, y, offset=0)
    sj.fit(X, y, loss="focal", centre=np.ones((4, 3)), bounds=(0, None))
    sj.sweep(X, y, lr=[0.1, 1], batch_size=20, label_smoothing=[0, 0.1], prune=True, epoch="best")
    free = {"record": {"b": lambda pair: pair[1]}, "record_at": 2, "batch_size": 16}
    free |= {"start": jax.nn.initializers.normal(), "augment": lambda key, X, y: (X, y)}
    sj.sweep(X, y, trials=sj.sample(2, lr=(0.1, 1)), **free)
    jax.grad(lambda b: sj.train((np.ones((4, 3)), b), X, y, **free)[1]["b"].sum())(np.ones(3))
    jax.grad(lambda l2: sj.solve(sj.Problem(X, y, 3, penalty=sj.Penalty(l2=l2))).objective)(0.1)


if __name__ == "__main__":
    exercise()
    print("All shapes agree.")
