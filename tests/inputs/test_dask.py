"""Dask arrays on a real cluster of two worker processes give the results of an array in memory."""

import os
import pickle
import signal
from functools import partial

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import xclust
from tests import reference
from tests.calls import CALLS, SCORERS, assert_same
from tests.datasets import make
from xclust._data.sources.chunks import gather
from xclust.kmeans._lloyd import loop as _lloyd

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

X, LABELS = make("blobs", 600, 3, 4, "float64")
CHUNKS = ((0, 299, 0, 1, 300), (2, 1))


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def rows(client):
    return da.from_array(X, chunks=CHUNKS)


@pytest.mark.parametrize("name", [*SCORERS, "KMeans"])
def test_every_function(rows, request, name):
    if name == "silhouette_samples":
        request.getfixturevalue("no_shortcuts")
    assert_same(CALLS[name](rows, da.from_array(LABELS, chunks=250)), CALLS[name](X, LABELS))


@pytest.mark.usefixtures("no_shortcuts")
def test_search_in_float32(rows):
    value = xclust.dunn_score(rows.astype("float32"), LABELS, between="complete")
    assert value == pytest.approx(reference.dunn(X.astype("float32"), LABELS, "complete"), rel=1e-4)


def test_per_row_results_stay_on_the_workers(rows):
    model = xclust.KMeans(4, init=rows[:4], max_iter=2, keep_history=True).fit(rows)
    values = xclust.silhouette_samples(rows, model.labels_, metric="cosine")
    for result in (model.labels_, model.history_[0].labels, model.predict(rows), model.transform(rows), values):
        assert isinstance(result, da.Array)
        assert (result.shape, result.dtype) == (result.compute().shape, result.compute().dtype)
    assert type(model.cluster_centers_) is np.ndarray
    assert_same(values, reference.silhouettes(X, model.labels_.compute(), "cosine"))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).labels_, model.predict(X))


def test_unknown_chunks(rows):
    kept = X[:, 0] > np.median(X[:, 0])
    kept[299] = False  # empties a chunk
    mask = da.from_array(kept, chunks=CHUNKS[:1])
    filtered, labels = rows[mask], da.from_array(LABELS, chunks=CHUNKS[:1])[mask]
    assert_same(xclust.wcss_score(filtered, labels), xclust.wcss_score(X[kept], LABELS[kept]))
    assert_same(
        xclust.KMeans(1, init=X[:1]).fit(filtered, sample_weight=labels + 1).cluster_centers_,
        np.average(X[kept], axis=0, weights=LABELS[kept] + 1),
    )
    assert np.isnan(filtered.shape[0])
    with pytest.raises(ValueError, match="0 sample"):
        xclust.wcss_score(rows[mask & ~mask], [])


def test_noise_and_other_kinds_of_labels(rows):
    labels = np.array(list("abcd"))[LABELS]
    labels[:300] = "-"
    score = partial(xclust.silhouette_samples, noise_label="-")
    assert_same(score(rows, da.from_array(labels, chunks=200)), score(X, labels))
    assert_same(xclust.wcss_score(X, da.from_array(LABELS[:, None], chunks=200)), xclust.wcss_score(X, LABELS))


def test_precomputed(client):
    matrix = da.from_array(reference.distance_matrix(X), chunks=300)
    assert_same(xclust.silhouette_samples(matrix, LABELS, metric="precomputed"), reference.silhouettes(X, LABELS))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_sampled_start(client, init):
    rows, _ = make("tight and far", 12_000, 3, 12)
    model = xclust.KMeans(4, init=init, n_init=1, max_iter=2, random_state=0)
    assert model.fit(da.from_array(rows, chunks=(7000, 3))).inertia_ == pytest.approx(model.fit(rows).inertia_)


def test_errors_reach_the_caller(client):
    bad = X.copy()
    bad[400, 1] = np.nan
    with pytest.raises(ValueError, match="NaN in row 400, column 1"):
        xclust.wcss_score(da.from_array(bad, chunks=CHUNKS), LABELS)


def test_chunks_of_other_libraries_without_a_cluster(backend):
    if backend.module not in ("numpy", "cupy"):
        pytest.skip("Dask holds NumPy or CuPy chunks.")
    rows = da.from_array(backend.array(X, "float32"), chunks=(300, 3), asarray=False)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        values = backend.host(xclust.silhouette_samples(rows, LABELS).compute())
        model = xclust.KMeans(4, init=X[:4], max_iter=3).fit(rows)
    assert_same(values, reference.silhouettes(X, LABELS), 1e-4)
    assert_same(backend.host(model.cluster_centers_), model.fit(X).cluster_centers_, 1e-5)


def test_a_worker_dies_during_a_fit(client, monkeypatch):
    model = xclust.KMeans(4, init=np.r_[X[:3], X[:1]], max_iter=5, tol=0)
    expected = model.fit(X).cluster_centers_, model.labels_
    update, calls = _lloyd.update_centers, []

    def update_and_kill(*args):
        calls.append(None)
        if len(calls) == 4:
            held = client.has_what()
            os.kill(client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))], signal.SIGKILL)
        return update(*args)

    monkeypatch.setattr(_lloyd, "update_centers", update_and_kill)
    model.fit(da.from_array(X, chunks=(150, 3)))
    assert len(calls) > 4
    assert_same((model.cluster_centers_, model.labels_), expected)
    client.wait_for_workers(2, timeout=60)


def test_cupy_chunks(backend):
    if backend.module != "cupy":
        pytest.skip("needs CuPy")
    narrow = X.astype("float32")
    rows = da.from_array(backend.array(narrow), chunks=(250, -1), asarray=False)
    with distributed.Client(processes=False, n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0"):
        model = xclust.KMeans(4, random_state=0).fit(rows)
        labels = backend.host(model.labels_.compute())
        values = backend.host(xclust.silhouette_samples(rows, model.labels_).compute())
    reference.assert_nearest(labels, reference.squares_to(narrow, backend.host(model.cluster_centers_)))
    np.testing.assert_allclose(values, reference.silhouettes(narrow, labels), atol=1e-4)


@pytest.fixture
def in_process():
    with pytest.importorskip("dask").config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield pytest.importorskip("dask.dataframe")


def test_a_frame_stays_on_its_workers(client, monkeypatch):
    frame = pd.DataFrame(X, columns=list("abc")).assign(label=np.array(list("wxyz"))[LABELS], weight=LABELS)
    frame["row"] = frame.index
    frame = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3)
    rows, kept = frame[frame["row"] >= 200], slice(200, None)  # the first partition is empty
    for collection in (type(frame), type(frame["a"]), da.Array):
        monkeypatch.setattr(collection, "compute", None)
    model = xclust.KMeans(1, init=X[:1], max_iter=1).fit(rows[list("abc")], sample_weight=rows["weight"])
    assert isinstance(model.labels_, da.Array)
    assert model.feature_names_in_.tolist() == list("abc")
    assert_same(model.cluster_centers_, np.average(X[kept], axis=0, weights=LABELS[kept]))
    assert_same(xclust.wcss_score(rows[list("abc")], rows["label"]), xclust.wcss_score(X[kept], LABELS[kept]))


def test_a_column_of_vectors_and_labelings(in_process):
    frame = pd.DataFrame({"vector": list(X), "first": LABELS, "second": pd.Categorical(LABELS % 2)})
    frame = in_process.from_pandas(frame, npartitions=3)
    for rows in (frame["vector"], frame[["vector"]]):
        comparison = xclust.compare(rows, frame[["first", "second"]], indices=["wcss"])
        assert_same(comparison["second"]["wcss"], xclust.wcss_score(X, LABELS % 2))


@pytest.mark.parametrize("form", ["floats", "masked", "strings", "nullable"])
def test_missing_labels(in_process, form):
    is_missing = (np.arange(600) >= 400) & (LABELS[400] == LABELS)
    floats = np.where(is_missing, np.nan, LABELS)
    labels = {
        "floats": lambda: da.from_array(floats, chunks=250),
        "masked": lambda: da.ma.masked_array(da.from_array(LABELS, chunks=250), is_missing),
        "strings": lambda: in_process.from_pandas(pd.Series(floats).astype("string"), npartitions=3),
        "nullable": lambda: in_process.from_pandas(pd.Series(floats).astype("Int64"), npartitions=3),
    }[form]()
    rows, expected = da.from_array(X, chunks=CHUNKS), xclust.wcss_score(X[~is_missing], LABELS[~is_missing])
    assert_same(xclust.wcss_score(rows, labels, noise_label=np.nan), expected)
    with pytest.raises(ValueError, match=r"(missing|masked).* row 400"):
        xclust.wcss_score(rows, labels)


def test_bad_chunks(in_process):
    rows, model = da.from_array(X, chunks=CHUNKS), xclust.KMeans(1, init=X[:1], max_iter=1)
    masked = da.ma.masked_equal(rows, X[400, 1])
    with pytest.raises(ValueError, match="X has a masked value in row 400"):
        model.fit(masked)
    with pytest.raises(ValueError, match="sample_weight has a masked value in row 400"):
        model.fit(rows, sample_weight=abs(masked[:, 1]))
    assert_same(model.fit(da.ma.masked_invalid(rows)).cluster_centers_, X.mean(axis=0))
    short = [da.from_array(values, chunks=300).map_blocks(lambda chunk: chunk[1:]) for values in (X, LABELS)]
    for arguments in [(short[0], LABELS), (X, short[1])]:
        with pytest.raises(ValueError, match=r"gave a block of shape \(299,"):
            xclust.wcss_score(*arguments)
    frame = pd.DataFrame({"a": X[:, 0], "b": pd.array([1] * 400 + [None] * 200)})
    with pytest.raises(ValueError, match=r"row 400, column 1 \('b'\)"):
        model.fit(in_process.from_pandas(frame, npartitions=2))


@pytest.mark.parametrize("convert", [sparse.csr_array, lambda rows: rows.astype(ml_dtypes.bfloat16)])
def test_chunks_that_need_converting(in_process, convert):
    whole = np.rint(X)
    rows = da.from_array(whole, chunks=(250, 3)).map_blocks(convert, meta=convert(whole[:0]))
    assert_same(xclust.wcss_score(rows, LABELS), xclust.wcss_score(whole, LABELS), 1e-5)


def test_wide_sparse_chunks_stay_sparse_on_the_workers(client):
    whole = sparse.hstack([sparse.csr_array(X), sparse.eye_array(600, 9000, k=5000)], format="csr")
    rows = da.from_array(whole, chunks=(250, -1), asarray=False)
    ours, theirs = (xclust.KMeans(4, init=whole[:4], max_iter=2).fit(each) for each in (rows, whole))
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert xclust.silhouette_score(rows, LABELS) == pytest.approx(xclust.silhouette_score(whole, LABELS))


def test_results_of_a_closed_client_say_why():
    options = {"processes": False, "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.Client(n_workers=1, **options):
        labels = xclust.KMeans(1, init=X[:1]).fit(X).predict(da.from_array(X, chunks=300))
        assert gather(labels, "labels_").tolist() == [0] * 600
    with pytest.raises(RuntimeError, match=r"labels_ cannot be read.* client that has closed"):
        gather(labels, "labels_")


def test_a_partition_of_null_vectors_may_be_noise(in_process):
    rows = in_process.from_pandas(pd.Series([None] * 300 + list(X)), npartitions=3)
    assert_same(xclust.wcss_score(rows, np.r_[[-1] * 300, LABELS], noise_label=-1), xclust.wcss_score(X, LABELS))


@pytest.mark.parametrize("name", ["KMeans", "silhouette_samples", "evaluate"])
def test_cupy_chunks_on_a_device_that_is_not_the_current_one(backend, name):
    if backend.module != "cupy":
        pytest.skip("needs CuPy")
    rows = da.from_array(backend.on_last_device(X), chunks=(250, -1), asarray=False)
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        assert_same(CALLS[name](rows, LABELS), CALLS[name](X, LABELS))
