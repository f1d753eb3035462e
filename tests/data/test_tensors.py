"""PyTorch is too large to be a dependency of the tests, so these run only where it is installed."""

import numpy as np
import pytest

import softmax_jax as sj
from tests.samples import classes

torch = pytest.importorskip("torch")
X, Y = classes()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_tensors_are_their_numbers(dtype):
    tensor = torch.tensor(X, dtype=getattr(torch, dtype), requires_grad=True) * 1
    weights, y = torch.ones(60, requires_grad=True), torch.tensor(Y)
    numbers = tensor.detach().double().numpy()
    expected = sj.fit(numbers, Y, l2=0.1)
    result = sj.fit(tensor, y, weights=weights, test=(tensor, y), l2=torch.tensor(0.1).double())
    assert result.objective == pytest.approx(expected.objective, rel=1e-5)
    assert (result.model.predict(tensor) == expected.model.predict(numbers)).all()
    assert sj.evaluate(result.model, list(tensor), y)["error"] == pytest.approx(result.test_error)
    estimator = sj.SoftmaxClassifier(l2=0.1).fit(tensor, y, weights)
    assert estimator.score(tensor, y, weights) == pytest.approx(1 - result.test_error)


def test_a_layers_weights_as_a_centre_and_a_sparse_tensor():
    layer = torch.nn.Linear(4, 3).to(torch.bfloat16)
    model = sj.fit(torch.tensor(X).to_sparse(), Y, centre=layer.weight.T, l2=1e9).model
    np.testing.assert_allclose(model.coef, layer.weight.detach().float(), atol=1e-6)
