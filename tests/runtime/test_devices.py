"""Runs on a platform that passes for a GPU: where they go, and what they record of it."""

import json

import pytest

STREAMED_AND_TINY = """
import json, sys
import softmax_jax as sj
from tests.runtime import pretend_card
pretend_card.install(cards=2)
import jax
from tests.runtime.samples import SWEEP, X, Y, losses

same = {"test_fraction": 0.1, "validation_fraction": 0.1}
tiny = sj.sweep(X, Y, **SWEEP, **same, out=sys.argv[1])
rates = [*SWEEP["lr"], *sj.log_range(1, 2, 200)]
wide = sj.sweep(X, Y, **SWEEP | {"lr": rates}, **same, metric="auc")
fits = [sj.fit(X, Y)]
with jax.default_device(jax.devices()[1]):
    fits.append(sj.fit(X, Y, max_memory="100kB"))
devices = [run.run["device"] for run in (tiny, sj.load_run(sys.argv[1]), wide, *fits)]
print(json.dumps([devices, losses(tiny), losses(wide)[:3], [fit.objective for fit in fits]]))
"""

STARTED_FIRST = """
from tests.runtime import pretend_card
pretend_card.install()
import jax
jax.devices()
import softmax_jax as sj
from tests.runtime.samples import X, Y
sj.fit(X, Y, max_memory="100kB")
"""


@pytest.mark.slow
def test_tiny_runs_move_large_ones_stay_and_data_streams_to_a_card_alone(plain, spawn, tmp_path):
    process = spawn("-c", STREAMED_AND_TINY, tmp_path / "run", JAX_PLATFORMS="pretend")
    out, errors = process.communicate(timeout=300)
    assert out, errors
    devices, tiny, wide, objectives = json.loads(out)
    assert devices == ["cpu × 1", "cpu × 1", "cpu × 2", "cpu × 1", "cpu × 1"]  # Of two cards.
    assert wide == pytest.approx(tiny, rel=1e-10)
    assert objectives == pytest.approx([plain[0]] * 2, rel=1e-6)


@pytest.mark.slow
def test_streaming_says_what_to_do_if_jax_has_started_without_a_processor(spawn):
    _, errors = spawn("-c", STARTED_FIRST, JAX_PLATFORMS="pretend").communicate(timeout=100)
    assert "InputError" in errors
    assert "JAX_PLATFORMS=cuda,cpu" in errors
