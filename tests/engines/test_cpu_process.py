"""The CPU engine and its process: threads, forks, the cache of kernels, and other processors."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xclust
from xclust._runtime.threads import share_out, team_size, thread_team

ROOT = Path(xclust.__file__).parents[1]


def run(*arguments, folder=ROOT, **environment):
    environment = os.environ | {"PYTHONPATH": str(folder)} | environment
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def fit():
    X = np.random.default_rng(0).normal(size=(20_000, 8)).astype("f4")
    with xclust.config_context(fused_kernels="always", n_threads=3):
        return xclust.KMeans(30, init=X[:30], max_iter=3).fit(X).inertia_


def test_every_item_is_done_once_on_all_threads_whatever_the_memory():
    barrier, done = threading.Barrier(5, timeout=30), []

    def work(item):
        if item < 5:
            barrier.wait()
        done.append(item)
        return -item

    with xclust.config_context(n_threads=5, working_memory=0.01), thread_team():
        assert share_out(work, range(500)) == [-item for item in range(500)]
    assert sorted(done) == list(range(500))


def test_an_error_on_a_helper_stops_the_rest():
    caller, begun = threading.get_ident(), []

    def work(item):
        begun.append(item)
        if threading.get_ident() != caller:
            raise ZeroDivisionError
        time.sleep(0.01)

    with xclust.config_context(n_threads=2), thread_team(), pytest.raises(ZeroDivisionError):
        share_out(work, range(5000))
    assert len(begun) < 5000


def test_blas_sets_the_default_and_is_left_alone():
    with threadpool_limits(3, "blas"), thread_team():
        before = threadpool_info()
        assert team_size() == 3
        assert share_out(lambda _: threadpool_info(), range(3)) == [before] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_fork_during_a_call():
    expected, results = fit(), multiprocessing.get_context("fork").SimpleQueue()
    child = multiprocessing.get_context("fork").Process(target=lambda: results.put((share_out(abs, [-1, -2]), fit())))
    with xclust.config_context(n_threads=2), thread_team(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking with threads
        share_out(time.sleep, [0.01, 0.01])  # starts a helper, which the child will lack
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert results.get() == ([1, 2], expected)


PROBE = """
from xclust._engines.cpu.compiler import kernel
from xclust._engines.cpu.helper import number

@kernel
def probe():
    return number()
"""
HELPER = "from xclust._engines.cpu.compiler import inline\nnumber = inline(lambda: {})"
ASK = """
import xclust
from xclust._engines.cpu.probe import probe
from xclust._runtime.progress import progress_bar
with xclust.config_context(progress=True), progress_bar("probe"):
    print(probe())
"""


def test_kernels_are_cached_outside_the_package_and_never_stale(tmp_path):
    package = shutil.copytree(ROOT / "xclust", tmp_path / "xclust", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "_engines/cpu/probe.py").write_text(PROBE)

    def ask(number, cache):
        (package / "_engines/cpu/helper.py").write_text(HELPER.format(number))
        done = run("-B", "-c", ASK, folder=tmp_path, NUMBA_CACHE_DIR=str(cache))
        assert done.stdout.split() == [str(number)]
        return "compiling" in done.stderr

    assert [ask(number, tmp_path / "cache") for number in (1, 1, 2)] == [True, False, True]
    assert ask(2, package / "py.typed" / "cache")  # a folder that cannot be made
    assert not list(package.rglob("*.nb*"))


def test_numba_is_loaded_only_for_a_large_job_and_may_be_switched_off():
    script = """
import sys, numpy as np, xclust
X = np.random.default_rng(0).random((200_000, 2))
model = xclust.KMeans(3, random_state=0).fit(X[:500])
assert "numba" not in sys.modules
assert (model.predict(X)[:500] == model.labels_).all()
assert "numba" in sys.modules
"""
    run("-c", script, NUMBA_DISABLE_JIT="1")


@pytest.mark.parametrize(
    "environment",
    [
        {"NUMBA_BOUNDSCHECK": "1"},
        {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    ],
    ids=["bounds checked", "AVX2", "generic"],
)
def test_other_compilations_give_exact_labels(environment):
    from xclust._engines.cpu.base.vectors import FEATURES

    if environment.get("NUMBA_CPU_NAME") == "haswell" and "avx2" not in FEATURES:
        pytest.skip("this processor lacks AVX2")
    script = """
import numpy as np, xclust
from scipy.spatial.distance import cdist
X = np.random.default_rng(0).normal(size=(333, 50)).astype("f2")
with xclust.config_context(fused_kernels="always"):
    labels = xclust.KMeans.from_centers(X[:21]).predict(X)
assert (labels == cdist(X, X[:21]).argmin(1)).all()
"""
    run("-c", script, **environment)
