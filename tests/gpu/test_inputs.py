"""Types and containers that a GPU's libraries treat otherwise than the host's."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import xclust
from tests.backends import BACKENDS
from tests.calls import CALLS, assert_same
from tests.datasets import make
from xclust._arrays import libraries
from xclust._data.sources import open_source

X, LABELS = make("blobs", 120, 20, 3)
COUNTS = np.rint(10 * X + 200)
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]


def as_bfloat16(gpu, values):
    return gpu.array(values).bfloat16() if gpu.module == "torch" else gpu.array(values, ml_dtypes.bfloat16)


@pytest.mark.usefixtures("both_routes")
@pytest.mark.parametrize("name", CALLS)
def test_unsigned_rows_and_labels(portable_gpu, name):
    found = CALLS[name](portable_gpu.array(COUNTS, "uint16"), portable_gpu.array(LABELS, "uint32"))
    assert_same(found, CALLS[name](portable_gpu.array(COUNTS), portable_gpu.array(LABELS)), 1e-4)


@pytest.mark.usefixtures("no_shortcuts")
@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_types_in_every_argument(gpu, dtype):
    def call(put):
        rows, labels, weights = put(COUNTS[:40, :3] // 2), put(LABELS[:40]), put(1 + LABELS[:40])
        matrix = put(np.abs(COUNTS[:40, :1] - COUNTS[:40, 0]))
        model = xclust.KMeans(3, init=rows[:3], max_iter=1).fit(rows, sample_weight=weights)
        return (
            *model.nearest(rows, 2),
            xclust.silhouette_samples([rows[:9], rows[9:]], labels, sample_weight=weights),
            xclust.adjusted_rand_score(labels, weights),
            *xclust.evaluate(
                matrix, labels, metric="precomputed", indices=["silhouette", "c_index", "disco"], noise_label=2
            ).values(),
        )

    assert_same(call(lambda values: gpu.array(values, dtype)), call(lambda values: np.array(values, dtype)))


@pytest.mark.parametrize("name", ["silhouette", "dunn", "gamma", "evaluate", "KMeans", "MiniBatchKMeans"])
def test_bfloat16_rows_beyond_the_budget_stay_on_the_device(portable_gpu, ledger, name):
    rows = np.tile(X[:60], (1, 20)).astype(ml_dtypes.bfloat16).astype(np.float32)
    given = as_bfloat16(portable_gpu, rows)
    with xclust.config_context(working_memory=0.36):
        assert ledger.cost(open_source, given)["to_host"] == 0
        assert_same(CALLS[name](given, LABELS[:60]), CALLS[name](portable_gpu.array(rows), LABELS[:60]), 1e-4)


def test_bfloat16_rows_reach_the_kernels(gpu):
    rows = X.astype(ml_dtypes.bfloat16).astype(np.float32)
    model = xclust.KMeans.from_centers(as_bfloat16(gpu, rows[:3]))
    expected = xclust.KMeans.from_centers(rows[:3]).predict(rows)
    np.testing.assert_array_equal(gpu.host(model.predict(as_bfloat16(gpu, rows))), expected)


@pytest.mark.parametrize("is_split", [False, True])
def test_jax_rows_on_a_gpu_are_handed_over_as_they_lie(ledger, monkeypatch, is_split):
    jnp = pytest.importorskip("jax.numpy")
    monkeypatch.setattr(libraries, "_DLPACK_CUDA", 1)  # the host's number, so that JAX's memory passes for a GPU's
    monkeypatch.setattr(libraries, "to_host", None)
    rows = jnp.asarray(np.tile(X, (20, 8)), jnp.bfloat16)
    with xclust.config_context(working_memory=0.5):
        block = open_source([rows[:9], rows[9:]] if is_split else rows).arrays.only()
    assert (str(block.dtype), block.shape) == ("torch.bfloat16", rows.shape)


@pytest.mark.parametrize("first", ["float16", "int64", "bfloat16", "last device", "host", "other library"])
def test_unlike_batches_are_joined_on_the_device(portable_gpu, ledger, first):
    rows = np.tile(COUNTS // 2, (10, 5)).astype(np.float32)
    rows[600:] += 1 / 1024
    other = BACKENDS["cupy" if portable_gpu.module == "torch" else "cuda"]
    makers = {"bfloat16": partial(as_bfloat16, portable_gpu), "last device": portable_gpu.on_last_device}
    makers |= {"host": np.asarray, "other library": other.array}
    batches = [makers.get(first, partial(portable_gpu.array, dtype=first))(rows[:600]), portable_gpu.array(rows[600:])]
    labels = np.tile(LABELS, 10)
    assert ledger.cost(xclust.wcss_score, batches, labels)["to_host"] < labels.nbytes
    np.testing.assert_array_equal(libraries.to_host(open_source(batches).arrays.only()), rows)


def test_arguments_on_another_device_are_brought_to_the_rows(gpu):
    weights = 1.0 + LABELS

    def call(put, put_elsewhere):
        model = xclust.KMeans(3, init=put_elsewhere(X[:3]), max_iter=1)
        model.fit(put(X), sample_weight=put_elsewhere(weights))
        score = xclust.wcss_score(put(X), put_elsewhere(LABELS), sample_weight=put_elsewhere(weights))
        return score, model.predict(put_elsewhere(X)), xclust.rand_score(put(LABELS), put_elsewhere(weights))

    expected = call(np.asarray, np.asarray)
    assert_same(call(gpu.array, gpu.on_last_device), expected, 1e-5)
    assert_same(call(gpu.on_last_device, gpu.array), expected, 1e-5)
