"""Streams give the results of an array in memory, whatever their blocks, within the memory budget."""

import tracemalloc
from functools import partial

import h5py
import numpy as np
import pytest

import xclust
from tests import reference
from tests.calls import CALLS, SCORERS, assert_same
from tests.datasets import make
from xclust._data.sources import open_source

CUTS = [0, 1, 1, 270, 300, 560, 560]  # empty blocks at both ends and in the middle
EXACT = SCORERS | {
    "manhattan": partial(xclust.silhouette_samples, metric="manhattan"),
    "complete": partial(xclust.dunn_score, between="complete", within="average"),
    "norms": partial(xclust.davies_bouldin_score, p=1, q=2),
}


pytestmark = pytest.mark.usefixtures("no_shortcuts")


@pytest.fixture
def stream(backend):
    """Streams to the backend's GPU, or of its host arrays."""
    if backend.name in ("strict", "torch-native"):
        pytest.skip("A stream on the host is computed in NumPy.")
    if backend.is_gpu:
        return partial(xclust.stream, device="cuda" if backend.module == "torch" else backend.array([0]).device)
    return lambda shards: xclust.stream([backend.array(shard) for shard in shards])


def lloyd(X, init, **options):
    model = xclust.KMeans(len(init), init=init, max_iter=6, keep_history=True, metric=options.pop("metric", "l2"))
    model.fit(X, **options)
    return model.n_iter_, model.inertia_, model.labels_, model.predict(X), model.transform(X), tuple(model.history_)


@pytest.mark.parametrize(("kind", "dtype"), [("blobs", "float64"), ("offset", "float32"), ("unequal", "float16")])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_indices_of_uneven_shards(stream, kind, dtype, is_sorted):
    X, labels = make(kind, 560, 3, 5, dtype)
    if is_sorted:  # most blocks then lack most clusters, and one is noise alone
        X, labels = X[np.argsort(labels)], np.sort(labels)
        labels[270:300] = -1
    for name, call in EXACT.items():
        found = call(stream(np.split(X, CUTS)), labels, noise_label=-1)
        assert_same(found, call(X, labels, noise_label=-1), 1e-8 if dtype == "float64" else 1e-4, name)


def test_cosine_and_precomputed(stream):
    X, labels = make("blobs", 560, 3, 5, "float64")
    for rows, metric in [(X, "cosine"), (reference.distance_matrix(X, "cosine"), "precomputed")]:
        values = xclust.silhouette_samples(stream(np.split(rows, CUTS)), labels, metric=metric)
        assert_same(values, reference.silhouettes(X, labels, "cosine"))


def test_parts_gathered_from_several_blocks(stream):
    X, labels = make("unequal", 560, 3, 4)
    with xclust.config_context(working_memory=0.05):
        assert_same(
            xclust.silhouette_samples(stream(np.split(X, CUTS)), labels), reference.silhouettes(X, labels), 1e-4
        )
        assert_same(xclust.dunn_score(stream(np.split(X, CUTS)), labels), reference.dunn(X, labels), 1e-6)


@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "float32"), ("cosine", "float64")])
def test_lloyd_steps(stream, metric, dtype):
    X, _ = make("blobs", 560, 3, 5, dtype)
    init, weights = np.r_[X[:5], X[:1]], np.arange(560) % 3  # one cluster starts empty, and one block has no weight
    options = {"sample_weight": weights, "metric": metric}
    assert_same(lloyd(stream(np.split(X, CUTS)), init, **options), lloyd(X, init, **options), 1e-6)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("n", [560, 12_000])
def test_seeded_fit(stream, init, n):
    X, _ = make("tight and far", n, 3, 12)
    model = xclust.KMeans(4, init=init, n_init=1, max_iter=3, random_state=0)
    assert model.fit(stream(np.split(X, CUTS))).inertia_ == pytest.approx(model.fit(X).inertia_, rel=1e-5)


def test_shards_of_different_types(stream):
    X, labels = make("blobs", 560, 3, 5)
    X = np.rint(10 * X).astype(np.float64)
    shards = [X[:100].astype("int16"), X[100:300].astype("float32"), X[300:]]
    for name in ("silhouette_samples", "dunn", "KMeans"):
        assert_same(CALLS[name](stream(shards), labels), CALLS[name](X, labels), name=name)


def test_results_come_back_to_the_host(backend, stream):
    X, labels = make("blobs", 50, 3, 2)
    model, kind = (
        xclust.KMeans(2, init=X[:2]).fit(stream([X])),
        np.ndarray if backend.is_gpu else type(backend.array(X)),
    )
    results = model.labels_, model.cluster_centers_, xclust.silhouette_samples(stream([X]), backend.array(labels))
    assert {type(result) for result in results} == {kind}


def test_errors_count_rows_across_blocks(stream):
    X, labels = make("blobs", 560, 3, 5, "float64")
    with pytest.raises(ValueError, match=r"0\.5 in row 400"):
        xclust.wcss_score(stream(np.split(X, CUTS)), np.where(np.arange(560) == 400, 0.5, labels))
    for value, metric, cause in [(0, "cosine", "Row 400 "), (np.nan, "euclidean", "NaN in row 400,")]:
        X[400] = value
        with pytest.raises(ValueError, match=cause):
            xclust.wcss_score(stream(np.split(X, CUTS)), labels, metric=metric)


@pytest.mark.parametrize("form", ["map", "Fortran map", "big-endian map", "HDF5"])
def test_files(tmp_path, backend, stream, form):
    X, labels = make("blobs", 900, 3, 4, "float64")
    np.save(tmp_path / "X.npy", X.astype(">f8" if "endian" in form else "=f8", "F" if "Fortran" in form else "C"))
    with h5py.File(tmp_path / "X.h5", "w") as file, xclust.config_context(working_memory=0.08):
        source = file.create_dataset("X", data=X) if form == "HDF5" else np.load(tmp_path / "X.npy", mmap_mode="r")
        rows = stream(source) if backend.is_gpu else xclust.stream(source) if form == "HDF5" else source
        assert_same(xclust.silhouette_samples(rows, labels), reference.silhouettes(X, labels))
        assert_same(lloyd(rows, X[:4]), lloyd(X, X[:4]))


@pytest.mark.parametrize(
    ("source", "options", "error", "cause"),
    [
        ([], {}, ValueError, "0 sample"),
        (np.ones((0, 3)), {}, ValueError, "0 sample"),
        (np.ones(3), {}, ValueError, "Reshape"),
        ([np.ones((2, 3)), np.ones((2, 1))], {}, ValueError, "Shard 1 has 1 columns"),
        ([np.ones((2, 3)), np.ones((2, 3), complex)], {}, ValueError, "Complex.*Shard 1"),
        (iter([np.ones((2, 3))]), {}, TypeError, "sliced by rows"),
        ("X.npy", {}, FileNotFoundError, "X.npy"),
        (np.ones((2, 3)), {"device": "gpu"}, ValueError, "device must be"),
    ],
)
def test_bad_sources(source, options, error, cause):
    with pytest.raises(error, match=cause):
        xclust.stream(source, **options)


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """20 MiB of rows, as a memory map and in HDF5."""
    X, labels = make("tight and far", 10_240, 512, 48)
    path = tmp_path_factory.mktemp("rows")
    np.save(path / "X.npy", X)
    with h5py.File(path / "X.h5", "w") as file:
        yield (
            {"map": np.load(path / "X.npy", mmap_mode="r"), "HDF5": xclust.stream(file.create_dataset("X", data=X))},
            labels,
        )


JOBS = {
    "fit": lambda X, labels: xclust.KMeans(8, max_iter=4, random_state=0).fit(X),
    "silhouette": partial(xclust.silhouette_score, sample_size=300, random_state=0),
    "cosine": partial(xclust.silhouette_samples, metric="cosine", noise_label=0),
    "davies_bouldin": xclust.davies_bouldin_score,
    "dunn": xclust.dunn_score,
}


@pytest.mark.parametrize(("form", "job"), [*(("map", job) for job in JOBS), ("HDF5", "fit"), ("HDF5", "cosine")])
def test_memory_for_a_file_ten_times_the_budget(large_file, form, job):
    sources, labels = large_file
    for kernels in (False, "always"):  # imports and kernels are not temporary memory
        with xclust.config_context(fused_kernels=kernels):
            JOBS[job](*make("blobs", 500, 32, 3))
    with xclust.config_context(working_memory=2):
        tracemalloc.start()
        try:
            JOBS[job](sources[form], labels)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2 * 2**20 + 128 * len(labels)


@pytest.mark.parametrize("name", ["silhouette", "simplified_silhouette", "davies_bouldin", "xie_beni", "pbm", "dunn"])
def test_no_table_over_all_rows_or_clusters(name):
    X, _ = make("uniform", 2000, 3, 2)
    with xclust.config_context(working_memory=2):
        tracemalloc.start()
        try:
            SCORERS[name](X, np.arange(2000) % 1000)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2 * 2**20 + 256 * 2000  # 1000 x 1000 floats take 4 MB


def test_shards_must_name_their_columns_alike():
    frame = pytest.importorskip("pandas").DataFrame({"a": [0.0, 2], "b": [10.0, 12]})
    assert xclust.wcss_score(xclust.stream([frame, frame]), [0] * 4) == 8
    with pytest.raises(ValueError, match="Shard 1 has the columns"):
        xclust.stream([frame, frame[["b", "a"]]])


def test_many_small_shards_are_read_together():
    X, labels = make("blobs", 3000, 3, 4)
    shards = xclust.stream(np.array_split(X, 1000))
    assert len(open_source(shards).lengths) < 40
    np.testing.assert_allclose(xclust.silhouette_samples(shards, labels), reference.silhouettes(X, labels), atol=1e-5)


def test_seeding_many_centres_stays_within_the_budget():
    X, _ = make("uniform", 6000, 3, 2)
    with xclust.config_context(working_memory=2):
        tracemalloc.start()
        try:
            xclust.KMeans(1500, refine=False, max_iter=1, random_state=0).fit(X)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2 * 2**20 + 128 * len(X)


class Reader:
    """Like a variable of a netCDF file, whose slices are masked arrays."""

    def __init__(self, rows, shape=None):
        self.rows, self.shape = np.ma.masked_equal(rows, -9999), shape or rows.shape

    def __getitem__(self, index):
        return self.rows[index]

    def __array__(self, dtype=None, copy=None):
        return self.rows


def test_masked_reads():
    X, labels = make("blobs", 560, 3, 5, "float64")
    assert_same(xclust.wcss_score(xclust.stream(Reader(X)), labels), xclust.wcss_score(X, labels))
    X[400, 1], labels[400] = -9999, -1
    masked = Reader(X).rows
    for rows in (Reader(X), xclust.stream([X[:300], Reader(X[300:])]), list(masked), xclust.stream(masked)):
        with pytest.raises(ValueError, match="masked value in row 400, column 1"):
            xclust.wcss_score(rows, labels)
        assert_same(xclust.wcss_score(rows, labels, noise_label=-1), xclust.wcss_score(X, labels, noise_label=-1))


@pytest.mark.parametrize("shape", [(600, 3), (560, 4)])
def test_a_read_of_another_shape_is_an_error(shape):
    with pytest.raises(ValueError, match=r"Reading rows 0 to 5.9 of X gave a block of shape \(560, 3\)"):
        xclust.KMeans(2).fit(xclust.stream(Reader(make("blobs", 560, 3, 5)[0], shape)))


@pytest.mark.parametrize("form", [np.asfortranarray, Reader, lambda X: X.astype(">f4"), lambda X: np.split(X, 4096)])
def test_a_block_that_is_a_copy_takes_an_eighth_of_the_budget(form):
    with xclust.config_context(working_memory=0.25):
        blocks = open_source(xclust.stream(form(np.ones((2**16, 4))))).arrays
        assert 2**14 <= max(block.nbytes for block in blocks) <= 2**15
