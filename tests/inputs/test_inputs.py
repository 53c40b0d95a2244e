"""Every form of input gives the clean result or an error that names the cause, and leaves the caller's state alone."""

import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import xclust
from tests import reference
from tests.calls import CALLS, SCORERS, assert_same, numbers
from tests.datasets import make

# Whole numbers up to 250, which every type down to uint8 and bfloat16 holds exactly.
LABELS = np.arange(36) % 3
ROWS = np.random.default_rng(0).integers(1, 100, (36, 3)) + 150.0 * np.eye(3)[LABELS]


@cache
def clean(name, metric="euclidean"):
    return numbers(CALLS[name](ROWS.copy(), LABELS.copy(), metric=metric))


def check(X, labels=LABELS, tolerance=1e-8, names=CALLS, metric="euclidean"):
    for name in names:
        assert_same(CALLS[name](X, labels, metric=metric), clean(name, metric), tolerance, name)


def check_error(X, labels, cause, error=ValueError, names=CALLS, **options):
    for name in names:
        with pytest.raises(error, match=cause):
            CALLS[name](X, labels, **options)


def changed(values, index, value, dtype=None):
    values = np.array(values, dtype)
    values[index] = value
    return values


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def matrix(values):
    return values.view(np.matrix)


HOST_FORMS = {
    "lists": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X)),
    "list of rows": list,
    "objects": lambda X: X.astype(object),
    "Fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "gaps": lambda X: X.repeat(2, axis=0).repeat(2, axis=1)[::2, ::2],
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "long double": lambda X: X.astype(np.longdouble),
    "matrix": matrix,
    "unmasked": np.ma.masked_invalid,
    "frame": lambda X: pd.DataFrame(X, columns=list("abc"), index=range(100, 64, -1)),
    "mixed frame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "category"}),
    "stream": lambda X: xclust.stream(pd.DataFrame(X)),
}


@pytest.mark.parametrize("form", HOST_FORMS)
def test_forms_of_rows(form):
    check(HOST_FORMS[form](ROWS))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8"])
def test_types_of_rows(backend, dtype):
    X, labels = backend.array(ROWS, dtype), backend.array(LABELS)
    check(X, labels, 1e-5 if dtype == "float32" else 1e-8)
    np.testing.assert_array_equal(backend.host(X), ROWS)
    np.testing.assert_array_equal(backend.host(labels), LABELS)
    model, result_type = xclust.KMeans(3, init=ROWS[:3]).fit(X), "float32" if dtype == "float32" else "float64"
    for result in (model.cluster_centers_, model.transform(X), xclust.silhouette_samples(X, labels)):
        assert backend.host(result).dtype == result_type


def test_cosine_leaves_the_rows_alone(backend):
    X = backend.array(ROWS, "float32")
    check(X, tolerance=1e-5, metric="cosine")
    np.testing.assert_array_equal(backend.host(X), ROWS)


def test_boolean_rows(backend):
    X = np.c_[ROWS[:, :2] > 120, ROWS[:, 2] % 2 == 0]
    for name, call in SCORERS.items():
        assert_same(call(backend.array(X), LABELS), call(X.astype(float), LABELS), name=name)
    assert xclust.KMeans(1).fit(backend.array(X)).inertia_ == pytest.approx(36 * X.var(axis=0).sum())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(backend, dtype):
    if backend.module == "array_api_strict" or (dtype == "bfloat16" and backend.module != "torch"):
        pytest.skip("The library lacks this type.")
    X = backend.array(ROWS)
    X = X.to(getattr(sys.modules["torch"], dtype)) if backend.module == "torch" else X.astype(dtype)
    check(X, tolerance=1e-5)  # the squares overflow float16
    assert backend.host(xclust.KMeans(3, init=X[:3]).fit(X).cluster_centers_).dtype == np.float32


def test_strided_views(backend):
    check(backend.array(np.ascontiguousarray(ROWS.T), "float32").T, tolerance=1e-5)
    check(backend.array(ROWS.repeat(2, axis=0), "float32")[::2, :], backend.array(LABELS.repeat(2))[::2], 1e-5)
    if backend.module == "cupy":
        check(backend.array(ROWS[::-1], "float32")[::-1], backend.array(LABELS[::-1])[::-1], 1e-5)


def test_gradients_autocast_and_lossy_products(backend):
    if backend.module != "torch":
        pytest.skip("These are modes of PyTorch.")
    torch = sys.modules["torch"]
    X, flags = backend.array(ROWS, "float32").requires_grad_(), torch.backends.cuda.matmul
    if not backend.is_gpu:
        flags = torch.backends.mkldnn.matmul
    before, lossy = flags.fp32_precision, "tf32" if backend.is_gpu else "bf16"
    flags.fp32_precision = lossy
    try:
        with torch.autocast(backend.device):
            check(X, tolerance=1e-5)
            wide, labels = make("nearly repeated", 400, 24, 3)
            values = xclust.silhouette_samples(backend.array(wide).requires_grad_(), labels)
            model = xclust.KMeans(3, init=X[:3]).fit(X, sample_weight=X[:, 0])
            assert torch.is_autocast_enabled(backend.device)
        assert flags.fp32_precision == lossy
    finally:
        flags.fp32_precision = before
    np.testing.assert_allclose(backend.host(values), reference.silhouettes(wide, labels), atol=1e-4)
    assert not any(result.requires_grad for result in (values, model.cluster_centers_, model.transform(X)))
    assert X.requires_grad
    assert torch.is_grad_enabled()


def renamed(*names, dtype=None):
    return np.array(names, dtype)[LABELS]


LABEL_FORMS = {
    "list": LABELS.tolist(),
    "list of floats": renamed(-1.0, 0.0, 7.0).tolist(),
    "column": LABELS[:, None],
    "column of lists": renamed("a", "b", "c")[:, None].tolist(),
    "column matrix": matrix(LABELS[:, None]),
    "column frame": pd.DataFrame({"label": LABELS}),
    "strings": renamed("a", "b", "c"),
    "variable strings": renamed("a", "b", "c", dtype=np.dtypes.StringDType()),
    "bytes": renamed(b"a", b"b", b"c"),
    "mixed": renamed(1, "1", "a", dtype=object).tolist(),
    "int8": renamed(-128, 0, 127, dtype="int8"),
    "int64": renamed(-(2**63), 2**63 - 2, 2**63 - 1),
    "uint64": renamed(0, 2**64 - 2, 2**64 - 1, dtype="uint64"),
    "beyond 64 bits": renamed(-1, 2**70, 2**70 + 1, dtype=object).tolist(),
    "float16": renamed(-3, 0, 2048, dtype="float16"),
    "big-endian": LABELS.astype(">i4"),
    "negative strides": LABELS[::-1].copy()[::-1],
    "read-only": read_only(LABELS),
    "series": pd.Series(LABELS, index=range(100, 64, -1)),
    "nullable": pd.Series(LABELS, dtype="Int32"),
    "string series": pd.Series(renamed("a", "b", "c"), dtype="string"),
    "categorical": pd.Series(pd.Categorical(renamed("a", "b", "c"), ["unused", "c", "a", "b"])),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_forms_of_labels(backend, form):
    labels = LABEL_FORMS[form]
    check(backend.array(ROWS), labels, names=SCORERS if backend.name == "numpy" else ["wcss"])
    assert xclust.rand_score(labels, backend.array(LABELS)) == xclust.rand_score(backend.array(LABELS), labels) == 1


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "uint64", "float32"])
def test_labels_and_weights_from_another_library(backend, dtype):
    labels = backend.array(100 * LABELS, dtype)
    for X in (ROWS, backend.array(ROWS)):
        check(X, labels, names=["silhouette_samples"])
        model = xclust.KMeans(1, init=backend.array(ROWS[:1], dtype)).fit(X, sample_weight=labels)
        assert_same(model.cluster_centers_, np.average(ROWS, axis=0, weights=LABELS))


@pytest.mark.parametrize(
    ("labels", "noise"),
    [
        (renamed("a", "b", "noise"), "noise"),
        (renamed(0.0, 1.0, -1.0), -1),
        (renamed(5, 6, 0), np.int8(0)),
        (renamed(0, 1, 2**64 - 1, dtype="uint64"), 2**64 - 1),
    ],
)
def test_forms_of_noise(labels, noise):
    assert xclust.wcss_score(ROWS, labels, noise_label=noise) == xclust.wcss_score(ROWS[LABELS < 2], LABELS[LABELS < 2])


def test_noise_that_is_absent_or_mistyped(backend):
    assert_same(xclust.wcss_score(backend.array(ROWS), LABELS, noise_label=-1), clean("wcss"))
    labels = backend.array(LABELS - 1)
    assert xclust.wcss_score(ROWS, labels, noise_label=labels[0]) == xclust.wcss_score(ROWS, labels, noise_label=-1)
    check_error(backend.array(ROWS), labels, "own type", names=SCORERS, noise_label="-1")
    for several in ([-1, 0], np.array([-1, 0])):
        check_error(backend.array(ROWS), labels, "noise_label must be a single", names=SCORERS, noise_label=several)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (changed(ROWS, (7, 2), np.nan), "NaN in row 7, column 2"),
        (changed(ROWS, (0, 1), -np.inf, "float32"), "infinity in row 0, column 1"),
        (changed(ROWS, (7, 2), 1e200), "row 7, column 2, too large"),
        (ROWS * 1e-200, "Rescale"),
        (ROWS[:, 0], "Reshape"),
        (ROWS[None], "shape"),
        (ROWS[:0], "0 sample"),
        (ROWS[:, :0], "0 feature"),
        (ROWS + 1j, "Complex"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_rows(backend, X, cause):
    check_error(backend.array(X), LABELS, cause)


def test_zero_row_under_cosine(backend):
    check_error(backend.array(changed(ROWS, 5, 0), "float32"), LABELS, "Row 5 .* zero length", metric="cosine")


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_squares_beyond_float32(backend, scale):
    X = (ROWS * scale).astype(np.float32)
    check(backend.array(X), tolerance=1e-5, names=["silhouette_samples", "davies_bouldin", "dunn"])
    inertia = xclust.KMeans(3, init=X[:3]).fit(backend.array(X)).inertia_
    assert inertia / scale**2 == pytest.approx(clean("wcss")[0], rel=1e-5)


@pytest.mark.parametrize(
    ("X", "error", "cause"),
    [
        (None, TypeError, "NoneType"),
        ({"a": 1}, TypeError, "dict"),
        (iter(ROWS), TypeError, "iterator"),
        (3.0, ValueError, "shape"),
        ([], ValueError, "shape"),
        ([[1, 2], [3]], ValueError, "rectangular"),
        (ROWS.astype(str), ValueError, "not numbers"),
        (ROWS.astype(int).astype("datetime64[D]"), ValueError, "not numbers"),
        (changed(ROWS, (7, 2), None, object), ValueError, "missing.* row 7, column 2"),
        (changed(ROWS, (7, 2), np.complex64(1j), object), TypeError, "row 7, column 2"),
        (np.ma.masked_invalid(changed(ROWS, (7, 2), np.nan)), ValueError, "masked value in row 7"),
        (pd.DataFrame(changed(ROWS, (7, 2), np.nan)).astype("Int64"), ValueError, "NaN.* row 7, column 2"),
        (pd.DataFrame(ROWS).assign(name="x"), ValueError, "'x' in row 0, column 3"),
        (pd.Series(ROWS[:, 0]), ValueError, "Reshape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_host_rows(X, error, cause):
    check_error(X, LABELS, cause, error)


def test_sparse_tensor():
    check_error(pytest.importorskip("torch").asarray(ROWS).to_sparse(), LABELS, "sparse", TypeError)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (LABELS[1:], "35 values but X has 36 rows"),
        ([], "0 values but X has 36 rows"),
        (None, "shape|is None"),
        (np.eye(3)[LABELS], "shape"),
        ([[0, 1], *LABELS[1:].tolist()], "one label for each row"),
        (changed(LABELS, 7, 0.5, float), "0.5 in row 7"),
        (changed(LABELS, 7, np.inf, float), "inf in row 7"),
        (changed(LABELS, 7, np.nan, float), "missing.* row 7"),
        (changed(LABELS, 7, None, object).tolist(), "missing.* row 7"),
        (changed(LABELS, 7, {}, object), "{} in row 7"),
        (LABELS + 1j, "row 0"),
        (pd.Series(changed(LABELS, 7, None, object), dtype="Int64"), "missing.* row 7"),
        (pd.Series(changed(renamed("a", "b", "c"), 7, None, object), dtype="category"), "missing.* row 7"),
        (np.ma.masked_equal(LABELS, 2), "masked value in row 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels(labels, cause):
    check_error(ROWS, labels, cause, names=SCORERS)


def test_bad_labels_in_the_library(backend):
    check_error(backend.array(ROWS), backend.array(changed(LABELS, 7, np.nan, "float32")), "row 7", names=["wcss"])
    check_error(backend.array(ROWS), backend.array(LABELS + 1j), "row 0", names=["wcss"])


@pytest.mark.parametrize("weights", [2, [2] * 36, pd.Series([2] * 36, dtype="Int8"), matrix(np.full((36, 1), 2))])
def test_forms_of_weights(backend, weights):
    model = xclust.KMeans(3, init=ROWS[:3]).fit(backend.array(ROWS), sample_weight=weights)
    assert_same(model.inertia_, 2 * clean("wcss"))


def test_results_share_no_memory_with_the_arguments(backend):
    X, init = backend.array(ROWS[:3]), backend.array(ROWS[:3])
    model = xclust.KMeans(3, init=init).fit(X)
    X[...], init[...] = 0.0, 0.0
    np.testing.assert_array_equal(backend.host(model.cluster_centers_), ROWS[:3])


def test_global_state_is_left_as_found(backend):
    def state():
        torch = sys.modules.get("torch")
        tensors = torch and (torch.get_rng_state().tolist(), torch.get_num_threads())
        return np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate(), np.geterr(), tensors

    check(backend.array(ROWS))  # loads the libraries that are imported late
    with threadpool_limits(3, "blas"), np.errstate(all="raise"):
        before = state(), threadpool_info()
        check(backend.array(ROWS))
        xclust.KMeans(2).fit(backend.array(ROWS))
        xclust.silhouette_score(backend.array(ROWS), LABELS, sample_size=10)
        check_error(backend.array(changed(ROWS, 0, np.nan)), LABELS, "NaN")
        assert (state(), threadpool_info()) == before


def test_several_threads_at_once(backend):
    X, labels = make("blobs", 400, 3, 3)
    X, names = backend.array(X), ["silhouette_samples", "dunn", "KMeans", "davies_bouldin"]

    def run(name):
        with xclust.config_context(fused_kernels=backend.fused_kernels, working_memory=2, n_threads=2):
            return numbers(CALLS[name](X, labels))

    expected = {name: run(name) for name in names}
    with threadpool_limits(3, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        for name, result in zip(2 * names, list(pool.map(run, 2 * names)), strict=True):
            np.testing.assert_array_equal(result, expected[name])
        assert threadpool_info() == before


def test_no_heavy_library_is_imported():
    script = """
import sys, xclust
loaded = lambda: {name.partition(".")[0] for name in sys.modules}
heavy = {"torch", "cupy", "triton", "dask", "matplotlib", "sklearn", "pandas"}
assert not loaded() & (heavy | {"scipy", "tqdm"}), loaded() & (heavy | {"scipy", "tqdm"})
X = [[0], [2], [10], [12]]
xclust.silhouette_score(X, xclust.KMeans(2).fit_predict(X))
assert not loaded() & heavy, loaded() & heavy
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
