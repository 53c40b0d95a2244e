"""A cluster whose machines differ: in their processors, or in whether Numba runs at all."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from tests import reference
from xclust._data.reading import open_rows
from xclust._engines.cpu.base.vectors import FEATURES
from xclust._engines.interface import Centers

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X = np.random.default_rng(0).normal(size=(900, 70)).astype("f4")
CENTERS = X[:21]
MACHINES = {
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "no kernels": {"NUMBA_DISABLE_JIT": "1"},
}
if "avx2" not in FEATURES:
    del MACHINES["AVX2"]


@pytest.fixture(autouse=True)
def kernels():
    with xclust.config_context(fused_kernels="always", n_threads=1):
        yield


@pytest.fixture(scope="module")
def client():
    workers = {
        name: {"cls": distributed.Nanny, "options": {"nthreads": 1, "host": "127.0.0.1", "env": environment}}
        for name, environment in MACHINES.items()
    }
    options = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    scheduler = {"cls": distributed.Scheduler, "options": options}
    with (
        distributed.SpecCluster(workers, scheduler, silence_logs=50) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_a_model_that_has_predicted_here_is_right_on_every_worker(client):
    model = xclust.KMeans.from_centers(CENTERS)
    expected = cdist(X, CENTERS).argmin(1)
    np.testing.assert_array_equal(model.predict(X), expected)
    parts = np.split(X, len(MACHINES))
    placed = [client.scatter(part, workers=[name]) for name, part in zip(MACHINES, parts, strict=True)]
    rows = da.concatenate([da.from_delayed(future, parts[0].shape, X.dtype) for future in placed])
    np.testing.assert_array_equal(model.predict(rows).compute(), expected)


def test_blocks_and_centres_that_move_between_workers_stay_right(client):
    """As they do when a worker is lost or retired."""

    def label(block, centers):
        return block, centers, block.engine.nearest(block, centers).labels

    with open_rows(X, for_nearest=True) as rows:
        block = rows.blocks.only()
        points = CENTERS.astype("f8")
        block, centers, _ = label(block, Centers(points - (0 if block.origin is None else block.origin), points))
    for name in MACHINES:
        block, centers, labels = client.submit(label, block, centers, workers=[name], pure=False).result(300)
        reference.assert_nearest(labels, reference.squares_to(X, CENTERS))


def test_a_pickled_block_holds_no_working_copy_and_opens_without_numba():
    with open_rows(X, for_nearest=True) as rows:
        block = rows.blocks.only()
        pickled = pickle.dumps(block)
    assert len(pickled) < X.nbytes + block.norms.nbytes + 4096
    script = "import pickle, sys; sys.modules['numba'] = None; print(pickle.load(sys.stdin.buffer).engine.name)"
    done = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True, check=True)
    assert done.stdout.split() == [b"portable"]
