"""Wide sparse rows give what the same rows give when dense, and are never made so."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import metrics

import xclust

N, WIDTH = 240, 50_000
Y = np.arange(N) % 4
USED = np.sort(np.random.default_rng(0).choice(WIDTH, 120, replace=False))


def counts(seed=0):
    """Word counts in the columns that are in use: some words are common, and the others belong to one class each."""
    rng = np.random.default_rng(seed)
    words = np.hstack([rng.zipf(1.5, (N, 4)) % 40, 40 + 20 * Y[:, None] + rng.zipf(1.5, (N, 8)) % 20])
    return np.stack([np.bincount(row, minlength=len(USED)) for row in words])


def spread(dense, columns=USED, width=WIDTH):
    narrow = sparse.csr_array(dense)
    return sparse.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), shape=(len(dense), width))


COUNTS = counts()
REAL = COUNTS * np.random.default_rng(1).uniform(0.5, 1.5, COUNTS.shape)
WEIGHTS = np.arange(N) % 5 * 1.0
KINDS = {
    "counts": COUNTS,
    "signed": REAL * np.random.default_rng(2).choice([-1, 1], len(USED)),
    "booleans": COUNTS > 0,
    "float32": REAL.astype(np.float32),
    "equal rows": REAL[np.arange(N) % 12],
    "an offset column": np.c_[1e7 + Y + REAL[:, 0], REAL[:, 1:]],
    "tiny": REAL * 1e-40,
}


@pytest.fixture(params=[True, False], ids=["kernels", "portable"])
def engines(request):
    with xclust.config_context(fused_kernels=request.param):
        yield


def as_read(points, metric):
    points = np.asarray(points, float)
    return points / np.linalg.norm(points, axis=1, keepdims=True) if metric == "cosine" else points


def tolerance(dense):
    return 1e-5 if dense.dtype == np.float32 else 1e-8


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", KINDS)
def test_iterations_are_those_of_dense_rows(engines, kind, metric):
    dense = KINDS[kind]
    if (kind, metric) == ("an offset column", "cosine"):
        dense = np.c_[dense[:, :1] / 1e4, dense[:, 1:]]
    ours, theirs = (
        xclust.KMeans(6, init=X[1:7], metric=metric, tol=0).fit(X, sample_weight=WEIGHTS)
        for X in (spread(dense), dense)
    )
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=tolerance(dense), abs=0)
    assert ours.cluster_centers_.dtype == theirs.cluster_centers_.dtype
    scale = np.abs(theirs.cluster_centers_).max()
    np.testing.assert_allclose(ours.cluster_centers_[:, USED], theirs.cluster_centers_, atol=1e-7 * scale)
    assert not np.delete(ours.cluster_centers_, USED, axis=1).any()
    assert ours.n_features_in_ == WIDTH


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", KINDS)
def test_distances_to_centres_that_use_other_columns(engines, kind, metric):
    dense = KINDS[kind].astype(float)
    centers = np.vstack([dense[:9], dense[20:29] * 1.5 + np.roll(dense[:9], 1, axis=0)])
    rows = dense * (np.arange(len(USED)) < 100) + np.abs(dense).max() * np.eye(1, len(USED))
    rows[:3] = centers[:3]
    model = xclust.KMeans.from_centers(spread(centers), metric=metric)
    right = cdist(as_read(rows, metric), as_read(centers, metric))
    right = right**2 / 2 if metric == "cosine" else right
    close = {"rtol": 1e-8, "atol": 1e-20 if metric == "cosine" else 0}
    np.testing.assert_allclose(model.transform(spread(rows)), right, **close)
    distances, labels = model.nearest(spread(rows), 5)
    np.testing.assert_allclose(distances, np.sort(right, axis=1)[:, :5], **close | {"atol": 1e-16 * right.max()})
    assert np.array_equal(model.predict(spread(rows)), labels[:, 0])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_ties_go_to_the_lowest_label(engines, metric):
    binary = (np.random.default_rng(0).random((N, len(USED))) < 0.03) * 1
    binary[:, 0] |= ~binary.any(axis=1)
    products, sizes = binary @ binary[:30].T, binary[:30].sum(axis=1)
    keys = -(products**2) / sizes if metric == "cosine" else sizes - 2 * products
    model = xclust.KMeans.from_centers(spread(binary[:30]), metric=metric)
    assert np.array_equal(model.nearest(spread(binary), 4).labels, np.argsort(keys, axis=1, kind="stable")[:, :4])
    assert np.array_equal(model.predict(spread(binary)), keys.argmin(axis=1))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("kind", KINDS)
def test_silhouettes(engines, kind, metric):
    dense, labels = KINDS[kind], np.where(np.arange(N) == 7, 9, Y)
    if (kind, metric) == ("an offset column", "cosine"):
        dense = np.c_[dense[:, :1] / 1e4, dense[:, 1:]]
    table = cdist(dense, dense, metric.replace("manhattan", "cityblock"))
    np.fill_diagonal(table, 0)
    right = metrics.silhouette_samples(table, labels, metric="precomputed")
    assert xclust.silhouette_samples(spread(dense), labels, metric=metric) == pytest.approx(right, abs=tolerance(dense))


INDICES = ["silhouette", "simplified_silhouette", "calinski_harabasz", "davies_bouldin", "wcss", "xie_beni", "pbm"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_report_with_noise_and_weights(engines, kind):
    dense, labels = KINDS[kind], np.where(np.arange(N) % 7, Y, -1)
    ours, theirs = (
        xclust.evaluate(X, labels, indices=[*INDICES, "wemmert_gancarski"], noise_label=-1, sample_weight=WEIGHTS)
        for X in (spread(dense), dense)
    )
    assert dict(ours) == pytest.approx(dict(theirs), rel=tolerance(dense))


def test_representatives_and_the_estimate(engines):
    ours, theirs = (xclust.representatives(X, Y, 7) for X in (spread(COUNTS), COUNTS))
    assert all(np.array_equal(ours[label], theirs[label]) for label in range(4))
    ours, theirs = (xclust.estimate_silhouette(X, Y, sample_size=40, random_state=0) for X in (spread(REAL), REAL))
    assert ours.value == pytest.approx(theirs.value)


def test_silhouettes_of_many_clusters_in_little_memory():
    labels = np.arange(N) % 50
    with xclust.config_context(working_memory=0.02):
        assert xclust.silhouette_samples(spread(REAL), labels) == pytest.approx(xclust.silhouette_samples(REAL, labels))


def scrambled():
    """Each entry in two halves, out of order and among explicit zeros."""
    csr = spread(REAL)
    pieces = [
        (np.r_[csr.data[a:b][::-1] / 2, 0, csr.data[a:b] / 2], np.r_[csr.indices[a:b][::-1], 5, csr.indices[a:b]])
        for a, b in zip(csr.indptr[:-1], csr.indptr[1:], strict=True)
    ]
    values, columns = map(np.concatenate, zip(*pieces, strict=True))
    return sparse.csr_matrix((values, columns.astype(np.int64), 2 * csr.indptr + np.arange(N + 1)), shape=csr.shape)


def in_dask(X, chunks=(70, -1)):
    return pytest.importorskip("dask.array").from_array(X, chunks=chunks, asarray=False)


FORMS = {
    **{form: lambda form=form: spread(REAL).asformat(form) for form in ("csc", "coo", "lil", "dok", "bsr")},
    "scrambled": scrambled,
    "shards": lambda: [spread(REAL[:100]), spread(REAL[100:100]), sparse.coo_matrix(spread(REAL[100:]))],
    "a dense shard": lambda: xclust.stream([spread(REAL[:3]).toarray(), spread(REAL[3:])]),
    "rows": lambda: list(spread(REAL)),
    "Dask": lambda: in_dask(spread(REAL)),
    "Dask by columns": lambda: in_dask(sparse.csr_matrix(spread(REAL)), (130, 30_000)),
    "hashed": lambda: spread(REAL, USED * 20, 2**20),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    X = FORMS[form]()
    assert np.asarray(xclust.silhouette_samples(X, Y)) == pytest.approx(xclust.silhouette_samples(REAL, Y))
    model = xclust.KMeans(4, metric="cosine", random_state=0).fit(X)
    assert np.array_equal(np.asarray(model.labels_), np.asarray(model.predict(X)))
    assert model.inertia_ == pytest.approx(
        xclust.KMeans(4, metric="cosine", random_state=0).fit(REAL).inertia_, rel=0.1
    )


def test_the_matrix_is_not_changed():
    X = scrambled()
    before = pickle.dumps(X)
    xclust.evaluate(X, xclust.KMeans(4).fit_predict(X))
    assert pickle.dumps(X) == before


def test_repeated_booleans_count_once():
    X = sparse.csr_array(([True] * 5, [3, 3, 4, 9, 8], [0, 2, 3, 4, 5]), shape=(4, WIDTH))
    assert xclust.wcss_score(X, [0, 0, 1, 1]) == 2


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_batches_that_bring_new_columns(metric):
    order = np.argsort(Y, kind="stable")
    ours, theirs = (xclust.MiniBatchKMeans(4, init=X[:4], metric=metric) for X in (spread(REAL), REAL))
    for number, batch in enumerate(np.split(REAL[order], 6)):
        ours.partial_fit(spread(batch).toarray() if number == 3 else spread(batch))
        ours = pickle.loads(pickle.dumps(ours))
        theirs.partial_fit(batch)
    np.testing.assert_allclose(ours.cluster_centers_[:, USED], theirs.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("kind", [xclust.KMeans, xclust.MiniBatchKMeans, xclust.BalancedKMeans])
def test_default_fits_find_the_classes(kind):
    for seed in range(3):
        labels = kind(4, metric="cosine", random_state=seed).fit_predict(spread(np.sqrt(COUNTS)))
        assert xclust.adjusted_rand_score(Y, labels) > 0.9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_choosing_k(metric):
    assert xclust.select_k(spread(np.sqrt(COUNTS)), range(2, 8), metric=metric, random_state=0).best_k == 4


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("labels", [Y, np.where(np.arange(N) % 7, Y, -1), np.full(N, -1)])
def test_the_picture_is_that_of_dense_rows(metric, labels):
    pytest.importorskip("matplotlib")
    from xclust.plot._picture import project

    ours, theirs = (project(X, labels, metric, -1) for X in (spread(REAL), REAL))
    assert ours.plane.titles == theirs.plane.titles
    assert np.abs(ours.points) == pytest.approx(np.abs(theirs.points), abs=0.05 * theirs.points.max())


def test_empty_rows():
    dense = REAL * (np.arange(N) % 40 != 3)[:, None]
    X = spread(dense)
    assert xclust.silhouette_samples(X, Y) == pytest.approx(xclust.silhouette_samples(dense, Y))
    assert xclust.wcss_score(X * 0, Y) == xclust.KMeans(1).fit(sparse.csr_array((9, WIDTH))).inertia_ == 0
    with pytest.raises(ValueError, match=r"Row 3 .* 6 such rows.*sample_weight=abs\(X\).sum\(axis=1\) > 0"):
        xclust.KMeans(4, metric="cosine").fit(X)
    for rows in X, sparse.csr_matrix(X):
        labels = xclust.KMeans(4, metric="cosine").fit_predict(rows, sample_weight=abs(rows).sum(axis=1) > 0)
        assert np.array_equal(labels < 0, ~dense.any(axis=1))


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "1e.200")])
def test_a_bad_entry_is_named(value, words):
    dense = REAL.copy()
    dense[17, 60] = value
    model = xclust.KMeans(4).fit(spread(dense), sample_weight=np.arange(N) != 17)
    assert model.labels_[17] == -1
    for call in model.predict, model.fit, lambda X: xclust.silhouette_score(X, Y):
        with pytest.raises(ValueError, match=f"{words} in row 17, column {USED[60]}"):
            call(spread(dense))


def test_a_matrix_that_points_outside_itself_is_refused():
    X = spread(REAL)
    X.indices[5] = WIDTH
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        xclust.KMeans(4).fit(X)


def test_integers_that_float64_would_blur_are_refused():
    with pytest.raises(ValueError, match="lose digits"):
        xclust.wcss_score(spread(np.c_[2**60 + np.arange(N), COUNTS[:, 1:]]), Y)


@pytest.mark.parametrize("name", ["dunn", "disco", "connectivity", "c_index", "gamma", "point_biserial", "mcclain_rao"])
def test_what_needs_dense_rows_keeps_to_4096_columns(name):
    narrow = spread(REAL, 34 * np.arange(len(USED)), 4096)
    for score in getattr(xclust, f"{name}_score"), lambda *both: xclust.evaluate(*both, indices=["wcss", name])[name]:
        with xclust.config_context(fused_kernels="always"):
            assert score(narrow, Y) == pytest.approx(score(REAL, Y))
        with pytest.raises(TypeError, match=r"50,000 columns.*4,096.*TruncatedSVD"):
            score(spread(REAL), Y)


def test_correlation_needs_dense_rows():
    with pytest.raises(TypeError, match="correlation"):
        xclust.KMeans(4, metric="correlation").fit(spread(REAL))


def test_centres_that_cannot_fit_are_refused_at_once():
    with pytest.raises(ValueError, match=r"At most [\d,]+ clusters would fit.*n_features"):
        xclust.KMeans(200).fit(spread(REAL, USED, 2**36))


def test_memory_follows_the_columns_in_use():
    X = sparse.vstack([spread(REAL.astype(np.float32), USED * 20, 2**20)] * 20)

    def work():
        labels = xclust.KMeans(4, random_state=0).fit_predict(X)  # whose centres take 16 MiB
        xclust.evaluate(X, labels)

    work()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * 2**20


def test_the_threads_change_no_bit():
    X = sparse.vstack([spread(counts(seed) * 1.1) for seed in range(20)])
    results = []
    for n_threads in 1, 3:
        with xclust.config_context(n_threads=n_threads):
            model = xclust.KMeans(9, random_state=0).fit(X)
            results.append((model.cluster_centers_.tobytes(), xclust.silhouette_score(X, model.labels_)))
    assert results[0] == results[1]
