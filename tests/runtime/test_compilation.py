"""Compiled programs are kept in bounded memory."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.extend.core import Jaxpr

import softmax_jax as sj
from softmax_jax.runtime import compilation
from softmax_jax.runtime.compilation import compiled
from tests.samples import classes


@pytest.fixture
def few_programs(monkeypatch):
    monkeypatch.setattr(compilation, "_programs", functools.lru_cache(4)(compilation.Program))


def test_a_hot_shape_and_the_user_s_own_programs_outlive_many_others(few_programs, monkeypatch):
    monkeypatch.setattr(compilation, "PROGRAMS_BETWEEN_PURGES", 5)
    traced = []

    def total(x):
        traced.append(len(x))
        return x.sum()

    ours, users = compiled(total), jax.jit(total)
    users(np.ones(100))
    for size in range(2, 12):
        assert (ours(np.ones(1)), ours(np.ones(size))) == (1, size)
    users(np.ones(100))
    ours(np.ones(2))
    assert traced == [100, *range(1, 12), 2]


@pytest.mark.slow
def test_traces_of_library_functions_do_not_pile_up(few_programs, monkeypatch):
    monkeypatch.setattr(compilation, "PROGRAMS_BETWEEN_PURGES", 20)
    program, counts = compiled(lambda x: jax.numpy.where(x > 0, x, -x).sum()), []
    for first in (100, 140):
        for size in range(first, first + 40):
            program.lower(np.ones(size))
        gc.collect()
        counts.append(sum(type(found) is Jaxpr for found in gc.get_objects()))
    assert 0 < counts[1] < counts[0] + 40  # Unpurged, each shape adds four.


def test_a_compiled_function_can_be_traced():
    assert jax.eval_shape(compiled(lambda x: x[1:]), np.ones(3)).shape == (2,)


def test_jax_s_contexts_choose_the_program():
    tenth = compiled(lambda x: x / 10)
    assert tenth(np.ones(1)).dtype == np.float32
    with jax.enable_x64(True):
        assert tenth(np.ones(1)).dtype == np.float64
    with jax.disable_jit():
        assert compiled(lambda x: x if x > 0 else -x)(-1.0) == 1


def test_compiling_ahead_serves_the_call(compilations):
    double = compiled(lambda x: 2 * x)
    double.compile_ahead(np.ones(3))
    before = len(compilations)
    assert double(np.ones(3)).tolist() == [2, 2, 2]
    assert len(compilations) == before


def test_threads_may_evict_each_other_s_programs(few_programs):
    total, sizes = compiled(lambda x: x.sum()), [*range(1, 9)] * 4
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda size: int(total(np.ones(size))), sizes)) == sizes


@pytest.mark.slow
def test_memory_maps_do_not_grow_with_the_shapes_fitted(few_programs):
    if not (maps := Path("/proc/self/maps")).exists():
        pytest.skip("only Linux lists a process's memory maps")
    counts = []
    for rows in range(31, 36):
        sj.fit(*classes(rows=rows), loss=lambda h, y: sj.cross_entropy(h, y), epochs=1)
        counts.append(len(maps.read_bytes().splitlines()))
    assert counts[-1] - counts[1] < 60  # Unbounded, each shape adds about a hundred.
