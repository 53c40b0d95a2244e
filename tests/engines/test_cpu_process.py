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

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xclust
from xclust._engines.cpu.base.compiler import kernel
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
from xclust._engines.cpu.base.compiler import kernel
from xclust._engines.cpu.base.helper import number

@kernel
def probe():
    return number()
"""
HELPER = "from xclust._engines.cpu.base.compiler import inline\nnumber = inline(lambda: {})"
ASK = """
import xclust
from xclust._engines.cpu.probe import probe
from xclust._runtime.progress import progress_bar
with xclust.config_context(progress=True), progress_bar("probe"):
    print(probe())
"""


@pytest.mark.parametrize("is_zipped", [False, True])
def test_kernels_are_cached_outside_the_package_and_never_stale(tmp_path, is_zipped):
    source = tmp_path / "source"
    package = shutil.copytree(ROOT / "xclust", source / "xclust", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "_engines/cpu/probe.py").write_text(PROBE)

    def ask(number, cache):
        (package / "_engines/cpu/base/helper.py").write_text(HELPER.format(number))
        path = shutil.make_archive(tmp_path / "library", "zip", source) if is_zipped else source
        done = run("-B", "-c", ASK, folder=tmp_path, PYTHONPATH=str(path), NUMBA_CACHE_DIR=str(cache))
        assert done.stdout.split() == [str(number)]
        return "compiling" in done.stderr

    assert [ask(number, tmp_path / "cache") for number in (1, 1, 2)] == [True, False, True]
    assert ask(2, package / "py.typed" / "cache")  # a folder that cannot be made
    assert not list(package.rglob("*.nb*"))


def double(number):
    return 2 * number


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path / "xclust"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"cannot\nbe unpickled",
        lambda data: data[: len(data) // 2],
        lambda data: data[:1024] + bytes(1024) + data[2048:],
        lambda data: data[:2000] + bytes([data[2000] ^ 1]) + data[2001:],
    ],
    ids=["empty", "text", "truncated", "zeroed", "one bit"],
)
def test_a_damaged_file_is_compiled_again_and_replaced(cache, damage):
    def is_compiled():
        fresh = kernel(double)
        assert fresh(21) == 42
        return bool(fresh._cache_misses)

    assert is_compiled()
    [path] = cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_compiled(), is_compiled()] == [True, False]


def test_a_failed_write_leaves_no_draft(cache, monkeypatch):
    def fill_the_disk(path, data):
        path.touch()
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert kernel(double)(21) == 42
    assert not list(cache.iterdir())


FAULTS = {
    "no Numba": "sys.modules['numba'] = None",
    "a module has moved": "import numba; sys.modules['numba.misc.appdirs'] = None",
    "a class has changed": "import numba; numba.core.compiler.CompileResult._rebuild = lambda: None",
    "no kernel compiles": "import numba as n; n.config.CACHE_DIR = sys.argv[1]; n.core.compiler.compile_extra = None",
}
MAIN_JOB = """
import numpy as np, xclust
X = np.random.default_rng(0).normal(size=(2000, 50)).astype("f4")
model = xclust.KMeans(20, init=X[:20], max_iter=30).fit(X)
print(model.inertia_, model.predict(X).sum(), xclust.silhouette_score(X, model.labels_))
"""


@pytest.mark.parametrize("fault", FAULTS)
def test_without_kernels_the_portable_engine_answers_with_one_warning(fault, tmp_path, capsys):
    exec(MAIN_JOB)  # which also fills the cache
    expected = np.array(capsys.readouterr().out.split(), float)
    done = run("-c", f"import sys; {FAULTS[fault]}{MAIN_JOB}", str(tmp_path))
    np.testing.assert_allclose(np.array(done.stdout.split(), float), expected, rtol=1e-6, atol=1e-6)
    [warning] = done.stderr.splitlines()
    assert "portable" in warning
    assert "Numba" in warning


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
