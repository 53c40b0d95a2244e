"""What the stand-ins' ledger can show of a GPU's time: launches, waits, bytes moved and products in float64."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import xclust
from benchmarks import launches
from tests.backends import BACKENDS
from tests.calls import CALLS, assert_same
from tests.datasets import KINDS, make
from xclust._arrays.distances import product_error
from xclust._arrays.libraries import namespace, to_host
from xclust._arrays.ops import matmul

cuda = BACKENDS["cuda"].array


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.fixture
def portable():
    with xclust.config_context(fused_kernels=False):
        yield


@pytest.fixture
def tf32(ledger, portable):
    flags = pytest.importorskip("torch").backends.cuda.matmul
    before = flags.fp32_precision
    flags.fp32_precision = "tf32"
    yield
    flags.fp32_precision = before


def test_the_histogram_of_all_pairs_is_downloaded_once_a_pass(ledger, portable):
    X, labels = make("blobs", 1500, 32, 5)
    with xclust.config_context(working_memory=8):  # dozens of tiles, each with half a megabyte of counts
        assert ledger.cost(xclust.c_index_score, cuda(X), labels)["to_host"] < 3e6, ledger.worst("to_host")


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation"])
def test_narrow_rows_need_few_launches_for_their_neighbours(ledger, portable, metric):
    X, labels = make("offset", 2000, 3, 4)
    assert ledger.cost(xclust.disco_score, cuda(X), labels, metric=metric)["launches"] < 200
    assert_same(xclust.disco_score(cuda(X), labels, metric=metric), xclust.disco_score(X, labels, metric=metric), 1e-5)


@pytest.mark.parametrize("k", [4, 256])
def test_transform_multiplies_in_float32(ledger, portable, k):
    centers = normal(k, 128)
    X = centers[np.arange(10_000) % k] + normal(10_000, 128) / 100
    cost = ledger.cost(xclust.KMeans.from_centers(centers).transform, cuda(X))
    assert cost["flops64"] < cost["flops32"] / 20


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", KINDS)
def test_transform_in_float32_keeps_five_digits(ledger, portable, kind, metric):
    X, _ = make(kind, 600, 200, 40)
    model = xclust.KMeans.from_centers(X[:40].astype(float) + X[:40].std(axis=0) / 1000, metric=metric)
    np.testing.assert_allclose(to_host(model.transform(cuda(X))), model.transform(X.astype(float)), rtol=1e-5)


def test_transform_to_a_center_beyond_float32s_squares(ledger, portable):
    X = normal(600, 200)
    centers = np.vstack([X[:40], np.full(200, 1e25)])
    found = xclust.KMeans.from_centers(centers).transform(cuda(X))
    np.testing.assert_allclose(to_host(found), cdist(X, centers), rtol=1e-5)


@pytest.mark.parametrize(("a", "b"), [((2, 9, 700), (2, 700, 8)), ((9, 3), (3, 8)), ((1, 40), (40, 8))])
def test_products_under_tf32_keep_their_bound(ledger, tf32, a, b):
    a = 1 + 2.0**-11 + np.abs(normal(*a)) / 2**11  # where TF32 loses most
    b = 1 + np.abs(normal(*b))
    exact = a.astype(float) @ b
    assert not np.allclose(to_host(cuda(a) @ cuda(b)), exact, rtol=1e-4)
    xp = namespace(cuda(a))
    tolerance = min(2e-6, product_error(a.shape[-1], xp.float32, xp))
    np.testing.assert_allclose(to_host(matmul(cuda(a), cuda(b))), exact, rtol=tolerance)
    np.testing.assert_allclose(to_host(matmul(cuda(a), cuda(b)[..., :1])), exact[..., :1], rtol=tolerance)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("name", CALLS)
def test_tf32_changes_no_result(tf32, name):
    X, labels = make("blobs", 200, 40, 4)
    assert_same(CALLS[name](cuda(X), labels), CALLS[name](X, labels), 1e-5)


def test_tf32_brings_no_products_in_float64(ledger, tf32):
    X = normal(4000, 64)
    cost = ledger.cost(xclust.KMeans.from_centers(X[:64]).predict, cuda(X))
    assert cost["flops64"] < cost["flops32"] / 64


def test_the_nearest_few_are_measured_by_the_kernel(ledger):
    """Gathering both rows of a pair in float64, and squaring their difference, would move 80 bytes a column."""
    X = normal(100, 384)
    cost = ledger.cost(xclust.KMeans.from_centers(X[:8]).nearest, cuda(X), 4)
    assert cost["traffic"] < 10 * 4 * X.size, ledger.worst("traffic")


@pytest.mark.parametrize("engine", launches.BASELINE)
def test_small_calls_make_no_more_launches_or_waits_than_the_baseline(ledger, engine):
    with xclust.config_context(fused_kernels=engine == "kernels"):
        for title, call in launches.calls().items():
            if engine == "portable" or "fit" not in title:  # whole fits are slow in the interpreter
                cost = ledger.cost(call)
                most_launches, most_waits = launches.BASELINE[engine][title]
                assert cost["launches"] <= most_launches, (title, ledger.worst("launches"))
                assert cost["waits"] <= most_waits, (title, ledger.worst("waits"))
