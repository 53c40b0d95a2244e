"""Rows, labels and weights as people hold them give the result of a clean array, or an error that names the cause."""

import tracemalloc
from decimal import Decimal

import array_api_strict as strict
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

import xclust
from tests import reference
from tests.calls import assert_same
from tests.inputs.test_inputs import LABELS, ROWS, changed, check, check_error, clean, renamed
from xclust._arrays.libraries import Place, to_host
from xclust._data.sources import open_source
from xclust._data.validation import as_numbers, check_column_names, column_names

NARROW = ROWS.astype("float32")
SOME = ["silhouette_samples", "KMeans"]
TABLES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table, "batch": pa.record_batch}


@pytest.fixture(params=TABLES)
def table(request):
    return lambda **columns: TABLES[request.param](columns)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def cells(rows):
    return np.fromiter(rows, object, len(rows))


def arrow_lists(kind):
    """In two chunks, of which one starts in the middle of its buffer."""
    whole = pa.array([[0, 0, 0], *NARROW.tolist()], kind)
    return pa.chunked_array([whole[1:20], whole[20:]])


def test_columns_with_the_names_of_attributes(table):
    X = table(nnz=ROWS[:, 0], shape=ROWS[:, 1].astype(int), columns=NARROW[:, 2])
    check(X, names=SOME)
    check(xclust.stream([X[:10], X[:0], X[10:]]), names=SOME)
    check([X[:10], X[10:]], names=SOME)
    for rows in (X, xclust.stream(X), [X, X]):
        assert column_names(rows).tolist() == ["nnz", "shape", "columns"]


@pytest.mark.parametrize(
    ("types", "expected"),
    [(("f4", "f4"), "f4"), (("f4", "?"), "f4"), (("f4", "i8"), "f8"), (("i1", "i8"), "i8"), (("u8", "i8"), "i8")],
)
def test_a_table_keeps_the_narrowest_type(table, types, expected):
    a, b = (np.array([0, 1], dtype) for dtype in types)
    np.testing.assert_array_equal(as_numbers(table(a=a, b=b), "X"), np.c_[a, b].astype(expected), strict=True)


def test_decimal_and_long_columns(table):
    X = table(a=[Decimal("1.5"), Decimal("2.5")], b=[Decimal(3), Decimal(4)], c=[True, False])
    assert as_numbers(X, "X").tolist() == [[1.5, 3, 1], [2.5, 4, 0]]
    assert as_numbers(pl.DataFrame({"a": [2**60 + 1]}, {"a": pl.Int128}), "X").tolist() == [[2**60 + 1]]


def test_repeated_column_names():
    check(pd.DataFrame(ROWS, columns=[0, 1, 0]).astype({1: int}), names=SOME)
    check(pa.table(list(ROWS.T.copy()), names=["a", "b", "a"]), names=SOME)


@pytest.mark.parametrize(
    "column",
    [np.zeros(36, "datetime64[us]"), np.zeros(36, "timedelta64[us]"), ["7"] * 36, ROWS.tolist(), [{"a": 1}] * 36],
    ids=["dates", "durations", "text", "vectors", "records"],
)
def test_a_column_of_another_type_is_named(table, column):
    check_error(table(a=ROWS[:, 0], odd=column), LABELS, "column 1 .'odd'", (TypeError, ValueError), ["wcss"])


def test_categories_and_lazy_frames_are_refused():
    X = pl.DataFrame({"a": ROWS[:, 0], "kind": renamed("a", "b", "c")}).cast({"kind": pl.Categorical})
    for rows in (X, X.to_arrow(), X.to_pandas()):
        check_error(rows, LABELS, "'kind'", names=["wcss"])
    check_error(X.lazy(), LABELS, "collect", TypeError, SOME)


@pytest.mark.parametrize("values", [[1.5, 2.5, None], [1, 2, None], [True, False, None], [Decimal("1.5")] * 2 + [None]])
def test_a_null_is_named_unless_it_may_be_noise(table, values):
    X = table(a=[1.0, 2, 3], b=values)
    check_error(X, [0, 0, 1], r"missing value or NaN in row 2, column 1 \('b'\)", names=["wcss"])
    check_error(xclust.stream([X[:1], X[1:]]), [0, 0, 1], "row 2, column 1", names=["wcss"])
    [rows] = open_source(X, keeps_missing=True).arrays
    assert np.isnan(rows).tolist() == [[False, False], [False, False], [False, True]]


def test_large_integers_beside_floats(table):
    close, spread = 2**60 + np.arange(36), 2**60 + np.random.default_rng(0).integers(10**16, size=36)
    check_error(table(a=ROWS[:, 0], time=close), LABELS, "'time'.*Subtract", names=["wcss"])
    for harmless in (spread, 2**60 + 1024 * np.arange(36), np.full(36, 2**60 + 1)):
        assert_same(as_numbers(table(a=ROWS[:, 0], time=harmless), "X"), np.c_[ROWS[:, 0], harmless])


def test_large_integers_in_other_containers():
    close = 2**60 + np.arange(36)[:, None]
    mixed = [[0.5, time] for time in close[:, 0].tolist()]
    shards = [close[:30], close[30:].astype(float)]
    for X in (mixed, np.array(mixed, object), shards, xclust.stream(shards)):
        check_error(X, LABELS, "lose digits", names=["wcss"])
    np.testing.assert_array_equal(as_numbers(close.astype(object), "X"), close, strict=True)


@pytest.mark.parametrize(
    ("fitted", "given", "agree"),
    [
        (["a", "b"], ["b", "a"], False),
        (["a", "b"], ["a", "c"], False),
        ([2020, 2021], [2021, 2020], False),
        ([("a", 1), ("a", 2)], [("a", 2), ("a", 1)], False),
        ([0, 1], [1, 0], False),
        ([1, 0], [0, 1], False),
        ([0, 1], [0, 2], False),
        ([2020, 2021], ["2020", "2021"], True),
        (["a", "b"], [0, 1], True),
        ([1, 2], [0, 1], True),
        ([0, 1], ["a", "b"], True),
    ],
)
def test_column_names_must_agree(fitted, given, agree):
    names, X = column_names(pd.DataFrame([[0, 0]], columns=fitted)), pd.DataFrame([[0, 0]], columns=given)
    assert names.tolist() == fitted
    if agree:
        check_column_names(X, names)
    else:
        with pytest.raises(ValueError, match="feature names"):
            check_column_names(X, names)


VECTORS = {
    "series of arrays": lambda: pd.Series(list(NARROW), index=range(100, 64, -1)),
    "series of single rows": lambda: pd.Series(list(NARROW[:, None])),
    "frame of lists": lambda: pd.DataFrame({"embedding": ROWS.tolist()}),
    "pandas on Arrow": lambda: pd.Series(ROWS.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "polars List": lambda: pl.Series([[0.0], *ROWS.tolist()], dtype=pl.List(pl.Float32))[1:],
    "polars Array": lambda: pl.DataFrame({"embedding": NARROW}),
    "Arrow list": lambda: arrow_lists(pa.list_(pa.float32())),
    "Arrow large list": lambda: pa.table({"embedding": arrow_lists(pa.large_list(pa.float32()))}),
    "Arrow fixed list": lambda: arrow_lists(pa.list_(pa.float32(), 3)),
    "Arrow tensors": lambda: pa.FixedShapeTensorArray.from_numpy_ndarray(NARROW),
    "objects": lambda: cells(list(NARROW)),
    "column of objects": lambda: cells(list(NARROW))[:, None],
}


@pytest.mark.parametrize("form", VECTORS)
def test_a_column_of_vectors(form):
    X = VECTORS[form]()
    rows = as_numbers(X, "X")
    np.testing.assert_array_equal(rows, ROWS if form == "frame of lists" else NARROW, strict=True)
    assert column_names(X) is None
    if "objects" not in form:
        check(xclust.stream([X[:7], X[7:]]), names=["wcss"], tolerance=1e-5)


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array, cells, list])
@pytest.mark.parametrize(
    ("cell", "cause"),
    [([1.0], r"row 7 has the shape \(1,\)"), (None, "missing.* row 7"), ([1.0, None, 1.0], "NaN in row 7, column 1")],
)
def test_a_bad_vector_is_named(column, cell, cause):
    rows = ROWS.tolist()
    rows[7] = cell
    check_error(column(rows), LABELS, cause, names=["wcss"])
    if cell is None:
        [kept] = open_source(column(rows), keeps_missing=True).arrays
        np.testing.assert_array_equal(kept, changed(ROWS, 7, np.nan))


def test_lists_of_rows_and_of_batches(backend):
    def batches(values):
        return [backend.array(part) for part in np.split(values, [20, 20, 35])]

    for X in ([backend.array(row) for row in ROWS], batches(ROWS)):
        assert_same(backend.host(xclust.silhouette_samples(X, batches(LABELS))), clean("silhouette_samples"))
    init = [backend.array(ROWS[0])]
    model = xclust.KMeans(1, init=init).fit(batches(ROWS), sample_weight=batches(LABELS))
    assert_same(backend.host(model.cluster_centers_), np.average(ROWS, axis=0, weights=LABELS))
    check_error([backend.array(ROWS), backend.array(ROWS[:, :2])], LABELS, "batch at row 36", names=["wcss"])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lists_of_tensors_with_gradients(torch, dtype):
    X = torch.asarray(ROWS).to(getattr(torch, dtype)).requires_grad_()
    for rows in (list(X), X.split(16), pd.Series(cells(list(X)))):
        values = xclust.silhouette_samples(rows, list(torch.asarray(LABELS)))
        assert (values.dtype, values.requires_grad) == (torch.float32, False)
        assert_same(values, clean("silhouette_samples"), 1e-5)


NAMES = renamed("a", "bb", "c")
LABEL_FORMS = {
    "batches of strings": np.split(NAMES, [1, 20]),
    "batches as lists": [NAMES[:20].tolist(), tuple(NAMES[20:].tolist())],
    "batches of two types": [LABELS[:20].astype("uint64"), pd.Series(LABELS[20:], dtype="float32")],
    "polars": pl.Series(NAMES, dtype=pl.Categorical),
    "polars frame": pl.DataFrame({"nnz": LABELS}),
    "Arrow": pa.array(NAMES).dictionary_encode(),
    "index": pd.Index(NAMES),
    "bfloat16": LABELS.astype(ml_dtypes.bfloat16),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_forms_of_labels(form):
    check(ROWS, LABEL_FORMS[form], names=["wcss", "compare"])
    assert xclust.rand_score(LABEL_FORMS[form], LABELS) == 1


def test_one_hot_rows_are_not_batches():
    with pytest.raises(ValueError, match="one-hot"):
        xclust.rand_score(list(np.eye(3)[LABELS]), list(np.eye(3)[LABELS]))
    assert xclust.rand_score([np.array([0, 1]), np.array([0, 1])], [0, 1, 0, 1]) == 1


def test_labelings_as_a_table(table):
    comparison = xclust.compare(ROWS, table(good=NAMES, poor=np.arange(36) // 18), indices=["silhouette"])
    assert (list(comparison), comparison.best("silhouette")) == (["good", "poor"], "good")


LARGE = renamed(2**60, 2**60 + 1, None, dtype=object).tolist()
TEXT = renamed("a", "b", None, dtype=object).tolist()
MISSING = {
    "floats": renamed(0, 1, np.nan),
    "None": TEXT,
    "several kinds": [*TEXT[:-4], np.nan, "a", "b", pd.NA],
    "nullable": pd.Series(LARGE, dtype="Int64"),
    "categorical": pd.Categorical(TEXT),
    "polars": pl.Series(LARGE),
    "Arrow": pa.array(TEXT).dictionary_encode(),
    "masked": np.ma.masked_equal(LABELS, 2),
    "batches": [renamed(0, 1, np.nan)[:20], np.ma.masked_equal(LABELS, 2)[20:]],
}


@pytest.mark.parametrize("form", MISSING)
def test_missing_labels_are_noise_on_request(form):
    expected = xclust.wcss_score(ROWS[LABELS < 2], LABELS[LABELS < 2])
    assert_same(xclust.wcss_score(ROWS, MISSING[form], noise_label=np.nan), expected)
    for noise_label in (None, -1):
        check_error(ROWS, MISSING[form], "(missing|masked).* row 2", names=["wcss"], noise_label=noise_label)


def test_missing_labels_on_a_device(backend):
    X, labels = backend.array(ROWS), backend.array(renamed(-1, 2**40, np.nan, dtype="float32"))
    assert_same(xclust.wcss_score(X, labels, noise_label=labels[2]), xclust.wcss_score(X, LABELS, noise_label=2))
    assert_same(xclust.wcss_score(X, LABELS, noise_label=np.nan), clean("wcss"))


@pytest.mark.parametrize("working_memory", [None, 0.001], ids=["whole", "in blocks"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia", "bfloat16"])
def test_rows_that_need_converting(form, working_memory):
    X = ROWS.astype(ml_dtypes.bfloat16) if form == "bfloat16" else sparse.csr_matrix(NARROW).asformat(form)
    with xclust.config_context(working_memory=working_memory):
        assert (len(open_source(X).lengths) > 1) == bool(working_memory)
        check(X, names=["wcss"], tolerance=1e-5)
        assert_same(xclust.wcss_score(xclust.stream([X, NARROW]), np.tile(LABELS, 2)), 2 * clean("wcss"), 1e-5)
    assert xclust.KMeans(36, init=X, max_iter=1).fit(X).cluster_centers_.dtype == np.float32


def test_sparse_rows_keep_to_the_budget():
    X = sparse.random_array((2000, 4096), density=0.001, random_state=0, format="csr")  # 62 MiB if dense
    labels = np.arange(2000) % 3
    xclust.wcss_score(X, labels)  # imports are not temporary memory
    with xclust.config_context(working_memory=8):
        tracemalloc.start()
        value = xclust.wcss_score(X, labels)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * 2**20
    squares = sum(X[labels == c].sum(axis=0) @ X[labels == c].mean(axis=0) for c in range(3))
    assert_same(value, X.power(2).sum() - squares)


def test_sparse_matrices_that_are_refused():
    wide, graph = sparse.eye_array(36, 4097), sparse.eye_array(5000)
    for X in (wide, xclust.stream(wide)):
        check_error(X, LABELS, "TruncatedSVD", TypeError, SOME, metric="correlation")
    for X in (graph, xclust.stream(graph), [graph]):
        check_error(X, LABELS, "neighbour graph", TypeError, ["silhouette"], metric="precomputed")


@pytest.mark.parametrize("working_memory", [None, 0.02], ids=["whole", "in blocks"])
def test_condensed_distances(backend, working_memory):
    with xclust.config_context(working_memory=working_memory):
        source = open_source(backend.array(pdist(ROWS)), is_distances=True)
        assert (len(source.lengths) > 1) == bool(working_memory)
        values = xclust.silhouette_samples(backend.array(pdist(ROWS)), LABELS, metric="precomputed")
    assert_same(backend.host(values), reference.silhouettes(ROWS, LABELS))
    check_error(backend.array(pdist(ROWS)[1:]), LABELS, "suits no n", names=["silhouette"], metric="precomputed")


def test_a_stack_of_matrices_points_to_its_estimator():
    check_error(ROWS[None], LABELS, "BatchedKMeans", names=SOME)


def in_library(library):
    if library == "jax":
        return pytest.importorskip("jax.numpy").asarray
    return lambda values: strict.asarray(values, device=strict.Device(library))


@pytest.mark.parametrize("library", ["jax", "no_float64", "no_x64"])
def test_libraries_that_the_algorithms_cannot_run_in(library):
    convert = in_library(library)
    X, labels = convert(NARROW), convert(LABELS.astype("int32"))
    check(X, labels, 1e-5)
    check(xclust.stream([X]), labels, 1e-5, SOME)
    model = xclust.KMeans(3, init=X[:3, :]).fit(convert(ROWS.astype("int32")), sample_weight=labels + 1)
    results = model.labels_, model.cluster_centers_, model.transform(X), xclust.contingency_matrix(labels, labels)
    assert {(type(result), result.device) for result in results} == {(type(X), X.device)}
    assert to_host(model.cluster_centers_).dtype == np.float32
    np.testing.assert_array_equal(model.predict(ROWS), LABELS)


def test_jax_is_read_in_place_and_in_bfloat16():
    X = in_library("jax")(NARROW)
    assert open_source(X).like.ctypes.data == X.unsafe_buffer_pointer()
    half = X.astype("bfloat16")
    for rows in (half, xclust.stream(half), list(half)):
        values = xclust.silhouette_samples(rows, LABELS)
        assert type(values) is type(X)
        assert_same(values, clean("silhouette_samples"), 1e-5)


def test_counts_never_wrap_around_in_32_bits():
    labels = in_library("no_x64")(np.zeros(50_000, "int32"))
    assert int(xclust.pair_confusion_matrix(labels, labels)[1, 1]) == 50_000 * 49_999


@pytest.mark.parametrize("device", ["mps", "meta"])
def test_any_device_of_torch_can_be_made_active(torch, device):
    with Place(Place.of(torch.zeros(1)).xp, torch.device(device)).active():
        assert np.geterr()["invalid"] == "ignore"


def test_sparse_rows_in_a_list_and_weights_in_uneven_lists():
    weights = [[2] * 30, [2] * 6]
    model = xclust.KMeans(3, init=ROWS[:3]).fit(list(sparse.csr_array(ROWS)), sample_weight=weights)
    assert_same(model.inertia_, 2 * clean("wcss"))


def test_a_stream_of_vectors_may_begin_with_noise(table):
    X, labels = table(vector=[None, *ROWS[1:].tolist()]), np.r_[-1, LABELS[1:]]
    assert_same(xclust.wcss_score(xclust.stream(X), labels, noise_label=-1), xclust.wcss_score(ROWS[1:], LABELS[1:]))
    with pytest.raises(ValueError, match="missing value or NaN in row 0"):
        xclust.wcss_score(xclust.stream(X), labels)
    with pytest.raises(ValueError, match="Shard 0 holds only missing"):
        xclust.stream([X[:1], X[1:]])


@pytest.mark.parametrize("first", [None, np.array([2.0**60])], ids=["null", "floats"])
def test_vectors_of_large_integers_are_not_rounded_unseen(first):
    with pytest.raises(ValueError, match="Subtract a fixed number"):
        xclust.wcss_score([first, *(2**60 + np.arange(35)[:, None])], np.r_[-1, LABELS[1:]], noise_label=-1)


def test_a_stream_of_vectors_may_have_blocks_of_nulls(table):
    X, labels = table(vector=[*ROWS.tolist(), *[None] * 99]), np.r_[LABELS, [-1] * 99]
    with xclust.config_context(working_memory=0.005):
        assert_same(xclust.wcss_score(xclust.stream(X), labels, noise_label=-1), xclust.wcss_score(ROWS, LABELS))


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.array, cells])
def test_columns_of_vectors_as_shards(column):
    check([column(ROWS[:18].tolist()), column(ROWS[18:].tolist())], names=SOME)
