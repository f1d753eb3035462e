import jax

from softmax_jax.core.matrix import Matrix
from softmax_jax.data.dataset import is_sparse


def placed(problem):
    X = problem.X.toarray() if is_sparse(problem.X) else problem.X
    return problem.replace(X=Matrix(jax.device_put(X)), y=jax.device_put(problem.y))


def team_budget():
    return 128e6
