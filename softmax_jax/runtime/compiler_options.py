"""How hard XLA should work on a program. On small inputs, compiling is most of the wait."""

import math
from typing import Any, Literal

import jax

from softmax_jax.core.model_on_data import default_platform
from softmax_jax.runtime.threads import cores

Work = Literal["brief", "some", "steps", "epochs"]
# XLA renames its options from release to release. These are the ones of JAX 0.10 for processors.
HAS_OPTIONS = jax.__version_info__ < (0, 11)
# The older of its two code generators takes two thirds of the time, and this level a sixth less.
QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
# On small inputs, calling a library costs more than it gains.
SMALL_INPUT, NO_LIBRARY = 2048 * 16, {"xla_cpu_experimental_ynn_fusion_type": ""}
# Without LLVM's optimisations, compiling takes under half as long and running twice as long.
UNOPTIMISED = {"xla_backend_optimization_level": 0}


def compiler_options(work: Work, leaves: list[Any]) -> dict[str, Any]:
    """The compiler's options for a program with these inputs.

    Args:
        work: How much is done per call, which says how much compiling pays. "brief" is a pass or
            two, and is not optimised on small inputs. "steps" and "epochs" take most of a run's
            time. They get the newer code generator, as the older one leaves some loops scalar: a
            step of Adam took 2.6 times as long. Epochs get it whatever their size, so that a
            trial's numbers do not depend on how many others share its core.
    """
    if not HAS_OPTIONS or default_platform() != "cpu":
        return {}
    if jax.config.values["jax_disable_most_optimizations"]:
        return QUICK | UNOPTIMISED | ({} if work == "epochs" else NO_LIBRARY)
    # Machine code is made in so many pieces at once, and each piece has a fixed cost.
    pieces = {"xla_cpu_parallel_codegen_split_count": cores()}
    is_small = all(math.prod(jax.typeof(leaf).shape) <= SMALL_INPUT for leaf in leaves)
    if work == "epochs" or (work == "steps" and not is_small):
        return pieces | {"xla_cpu_use_fusion_emitters": True}
    if not is_small:
        return pieces | QUICK
    return pieces | QUICK | NO_LIBRARY | (UNOPTIMISED if work == "brief" else {})
