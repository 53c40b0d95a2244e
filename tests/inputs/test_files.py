"""Streams of .npy and Parquet files, as other programs write them, and reading rows back from any stream."""

import pickle
import sys
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import xclust
from tests.calls import assert_same
from tests.datasets import make

X, LABELS = make("blobs", 600, 5, 4, "float32")


def lists(rows, kind=pa.list_):
    return pa.array(list(rows), kind(pa.from_numpy_dtype(rows.dtype)))


def write(path, rows, **options):
    if path.suffix == ".npy":
        np.save(path, rows)
    else:
        pq.write_table(pa.table({"id": np.arange(len(rows)), "embedding": lists(rows)}), path, **options)


def as_spark(rows, path):
    schema = pa.schema({"embedding": pa.list_(pa.field("element", pa.from_numpy_dtype(rows.dtype), nullable=False))})
    pq.write_table(pa.table([lists(rows)], schema=schema), path, flavor="spark", row_group_size=70)


WRITERS = {
    "pandas": lambda rows, path: pd.DataFrame({"embedding": list(rows)}, index=np.arange(len(rows)) * 2).to_parquet(
        path
    ),
    "polars list": lambda rows, path: pl.from_arrow(pa.table({"embedding": lists(rows)})).write_parquet(path),
    "polars array": lambda rows, path: pl.DataFrame({"embedding": rows}).write_parquet(path, row_group_size=90),
    "large list": lambda rows, path: pq.write_table(pa.table({"embedding": lists(rows, pa.large_list)}), path),
    "tensor": lambda rows, path: pq.write_table(
        pa.table({"embedding": pa.FixedShapeTensorArray.from_numpy_ndarray(rows)}), path
    ),
    "spark": as_spark,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_parquet_as_others_write_it(tmp_path, writer, dtype):
    rows = X.astype(dtype)
    WRITERS[writer](rows[:250], tmp_path / "a.parquet")
    WRITERS[writer](rows[250:], tmp_path / "b.parquet")
    files = xclust.stream(tmp_path)
    assert (files.shape, files.dtype) == (rows.shape, dtype)
    assert_array_equal(files[:], rows)
    with xclust.config_context(working_memory=0.02):  # blocks end within row groups
        assert_same(xclust.wcss_score(files, LABELS), xclust.wcss_score(rows, LABELS), 1e-6)


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_a_fit_and_its_scores(backend, tmp_path, suffix):
    for number, rows in enumerate(np.split(X, [100, 100, 450])):
        write(tmp_path / f"part-{number}.{suffix}", rows)
    device = backend.array([0]).device if backend.is_gpu else None
    files = xclust.stream(tmp_path, device=device)
    assert_array_equal(xclust.KMeans(4, init=X[:4]).fit_predict(files), xclust.KMeans(4, init=X[:4]).fit_predict(X))
    assert_same(xclust.silhouette_samples(files, LABELS), xclust.silhouette_samples(X, LABELS), 1e-4)


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_which_files_are_read_and_in_which_order(tmp_path, suffix, monkeypatch):
    folder = tmp_path / "_rows[1]"
    paths = [folder / name / f"part-{number}.{suffix}" for name in ("day=9", "day=10") for number in (2, 10)]
    for path, rows in zip(paths, np.split(X, 4), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, rows)
    (folder / "_temporary").mkdir()
    write(folder / "_temporary" / f"part-0.{suffix}", X)
    write(folder / f"empty.{suffix}", np.empty(0))
    for name in "_SUCCESS", f".part-2.{suffix}", "README.md":
        (folder / name).touch()
    monkeypatch.chdir(folder)
    for source in folder, ".", "day=*", f"**/*.{suffix}", ["day=9", *paths[2:]]:
        files = xclust.stream(source)
        assert files.files == dict.fromkeys(paths, 150)
        assert_array_equal(files[:], X)
    assert_array_equal(xclust.stream(paths[::-1])[:150], X[450:])
    assert_array_equal(pickle.loads(pickle.dumps(files))[7], X[7])


def test_columns_of_numbers_keep_their_names(tmp_path):
    frame = pd.DataFrame({"text": "a", "x": X[:, 0], "n": LABELS})
    frame[:200].to_parquet(tmp_path / "0.parquet")
    frame[200:][["n", "x"]].to_parquet(tmp_path / "1.parquet")
    model = xclust.KMeans(3, random_state=0).fit(xclust.stream(tmp_path, column=["n", "x"]))
    assert model.feature_names_in_.tolist() == ["n", "x"]
    assert_array_equal(model.labels_, model.predict(frame[["n", "x"]]))
    assert_array_equal(xclust.stream(tmp_path, column="x")[:], X[:, :1])


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
@pytest.mark.parametrize("fault", ["cut short", "no bytes", "narrower", "missing", "deleted", "rewritten"])
def test_an_error_names_the_file(tmp_path, suffix, fault):
    good, bad = tmp_path / f"a.{suffix}", tmp_path / f"b.{suffix}"
    write(good, X)
    write(bad, X[:, :3] if fault == "narrower" else X)
    files = xclust.stream(tmp_path) if fault in ("deleted", "rewritten") else None
    if fault in ("cut short", "no bytes"):
        bad.write_bytes(bad.read_bytes()[: 5000 if fault == "cut short" else 0])
    elif fault == "rewritten":
        write(bad, X[:10])
    elif fault != "narrower":
        bad.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=rf"b\.{suffix}"):
        xclust.wcss_score(files or xclust.stream([good, bad]), np.tile(LABELS, 2))


@pytest.mark.parametrize(
    ("vector", "cause"), [(None, "null in place of a vector"), ([1.0], "vector of 1 values"), ([1.0, None], "a null")]
)
@pytest.mark.parametrize("row", [0, 7])
def test_a_bad_vector_is_named(tmp_path, vector, cause, row):
    write(tmp_path / "a.parquet", X[:10, :2])
    vectors = [[0.0, 1.0]] * 10
    vectors[row] = vector
    pq.write_table(pa.table({"embedding": vectors}), tmp_path / "b.parquet", row_group_size=4)
    with pytest.raises(ValueError, match=rf"b\.parquet has .*{cause} in row {row}"):
        xclust.KMeans(2).fit(xclust.stream(tmp_path))


def test_what_is_ambiguous_is_refused(tmp_path):
    pq.write_table(pa.table({"a": lists(X), "b": lists(2 * X), "c": [{"type": 1}] * 600}), tmp_path / "meta.parquet")
    np.save(tmp_path / "rows.npy", X)
    for source, column, cause in [
        (tmp_path, None, "both .npy and Parquet"),
        (tmp_path / "*.parquet", None, r"has the columns \['a', 'b', 'c'\]"),
        (tmp_path, "d", r"lacks \['d'\]"),
        (tmp_path, "c", "vector_to_array"),
        (tmp_path / "rows.npy", "a", "column= is for Parquet"),
        (X, "a", "column= is for Parquet"),
        ("s3://bucket/rows", None, "URL"),
    ]:
        with pytest.raises(ValueError, match=cause):
            xclust.stream(source, column=column)
    assert_array_equal(xclust.stream(tmp_path / "*.npy")[:], X)
    assert_array_equal(xclust.stream(tmp_path, column="b")[:], 2 * X)
    with pytest.raises(TypeError, match="a glob as a string"):
        xclust.stream(tmp_path.glob("*.npy"))
    np.save(tmp_path / "labels.npy", LABELS)
    with pytest.raises(ValueError, match=r"labels\.npy holds .* by a glob"):
        xclust.stream(tmp_path / "*.npy")
    with pytest.raises(TypeError, match=r"xclust\.stream\(path\)"):
        xclust.KMeans(2).fit(tmp_path / "rows.npy")


@pytest.mark.parametrize("kind", ["arrays", "frame", "sparse", "HDF5", "npy", "parquet"])
def test_rows_are_read_back(tmp_path, kind):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        write(tmp_path / f"rows.{kind}", X, row_group_size=170)
        sources = {"arrays": np.split(X, [5, 5, 300]), "frame": pd.DataFrame(X), "sparse": sparse.csr_array(X)}
        sources["HDF5"] = file.create_dataset("X", data=X)
        rows = xclust.stream(sources.get(kind, tmp_path / f"rows.{kind}"))
        for index in 7, -1, slice(3, 400), slice(None, None, -7), [599, 3, 300, 3], [[1, -2], [4, 5]], LABELS == 1, []:
            assert_array_equal(rows[index], X[index], strict=True)
        for index in 600, [-601], [1.5], (1, 2), LABELS[:5] == 1:
            with pytest.raises(IndexError):
                rows[index]
        with pytest.raises(TypeError, match=r"X\[:\]"):
            np.asarray(rows)


def test_rows_are_picked_by_any_library(backend):
    assert_array_equal(xclust.stream(X)[backend.array([5, 2])], X[[5, 2]])


def test_a_large_row_group_is_decoded_once_and_within_the_budget(tmp_path, monkeypatch):
    rows = np.random.default_rng(0).normal(size=(60_000, 128)).astype("float32")  # 29 MiB
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), 128)
    pq.write_table(pa.table({"embedding": vectors}), tmp_path / "rows.parquet", use_dictionary=False)
    files, model, in_arrow = xclust.stream(tmp_path), xclust.KMeans.from_centers(rows[:3]), []
    iter_batches, before = pq.ParquetFile.iter_batches, pa.total_allocated_bytes()

    def counted(*args, **options):
        for batch in iter_batches(*args, **options):
            in_arrow.append((len(batch), pa.total_allocated_bytes() - before))
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    expected = model.predict(rows)
    with xclust.config_context(working_memory=16):
        tracemalloc.start()
        labels = model.predict(files)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert_array_equal(labels, expected)
    assert sum(n_rows for n_rows, _ in in_arrow) < 1.2 * len(rows)
    assert peak + max(n_bytes for _, n_bytes in in_arrow) < 16 * 2**20


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit.")
def test_more_files_than_may_be_open(tmp_path):
    import resource

    for number, rows in enumerate(np.split(X, 600)):
        np.save(tmp_path / f"{number}.npy", rows)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        found = xclust.wcss_score(xclust.stream(tmp_path), LABELS)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert_same(found, xclust.wcss_score(X, LABELS), 1e-6)
