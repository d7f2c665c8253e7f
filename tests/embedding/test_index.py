import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from loopfuse.embedding.index import RollingIndex


def unit_vectors(count, dimension):
    vectors = np.random.default_rng(0).normal(size=(count, dimension)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("dimension", [3, 8, 384])
def test_slots_loaded_in_any_order_give_the_same_index(dimension):
    vectors = unit_vectors(60, dimension)
    index, copy = RollingIndex(dimension, 16), RollingIndex(dimension, 16)
    for key in range(37):
        index.add(key, vectors[key])
    for slot in np.random.default_rng(0).permutation(16).tolist():
        copy.put(*index.slot(slot))
    for key in range(37, 60):
        assert copy.add(key, vectors[key]) == index.add(key, vectors[key])
        expected = {n: float(vectors[n] @ vectors[0]) for n in range(key - 15, key + 1)}
        found = copy.search(vectors[0])
        assert found == pytest.approx(expected, abs=1e-6)
        assert list(found) == sorted(expected, key=expected.get, reverse=True)
        assert (copy.vector(key - 15) == vectors[key - 15]).all()


#: Stands in for the OpenMP runtime, and counts the calls that would start or configure it.
COUNTER = """
int calls;
void GOMP_parallel(void (*work)(void *), void *data, int n, int f) { calls++; work(data); }
int omp_get_max_threads(void) { calls++; return 1; }
void omp_set_num_threads(int n) { calls++; }
"""
USE = """
import ctypes, faiss, numpy as np
from loopfuse.embedding.index import RollingIndex

calls = ctypes.c_int.in_dll(ctypes.CDLL(None), "calls")
vector, before = np.ones(384, np.float32), calls.value
for size in (16, 4096):
    index = RollingIndex(384, size)
    for key in range(size + 5):
        index.add(key, vector)
    index.search(index.vector(size))
print(calls.value - before)
flat = faiss.IndexFlatIP(384)
flat.add(vector[None])
flat.search(vector[None], 1)
print(calls.value - before)
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs LD_PRELOAD")
def test_the_index_never_enters_openmp(tmp_path):
    library = tmp_path / "counter.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=COUNTER, text=True, check=True)
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    ours, with_search = subprocess.check_output(
        [sys.executable, "-c", USE], env=environment
    ).split()
    assert int(ours) == 0 < int(with_search)
