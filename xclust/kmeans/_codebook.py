"""Applying fitted centres to rows, from any library or device."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from xclust._arrays.libraries import Array, Place
from xclust._arrays.ops import arange, full, put
from xclust._arrays.snapshot import Snapshot
from xclust._arrays.sparse import Columns
from xclust._data.arguments import check_count
from xclust._data.columns import columns_in_use, in_columns, narrowed
from xclust._data.origin import Origin
from xclust._data.reading import Reader, open_for, read_weighted
from xclust._data.rows import Rows
from xclust._data.shards import Local, Shards
from xclust._data.sources import Source
from xclust._engines.choice import Job
from xclust._engines.interface import Centers
from xclust._runtime.progress import progress_bar, steps
from xclust.kmeans._lloyd.objective import label_rows
from xclust.kmeans._lloyd.problems import nearest_labels, ranked_labels
from xclust.kmeans._lloyd.units import as_distances, check_centers, import_centers, inertia, read_centers


class Neighbors(NamedTuple):
    """The nearest centres of each row, the nearest first. Both arrays have the shape (n_samples, n)."""

    distances: Array
    labels: Array


class _Prepared(NamedTuple):
    """The centres for one kind of rows. These are read around the centres' own mean, so no row affects another."""

    origin: Origin | None
    centers: Centers


class Codebook:
    """A model's centres as the user sees them, with what has been derived from them since they last changed."""

    def __init__(self, centers: Array, metric: str, owner: str) -> None:
        self.snapshot = Snapshot(centers)
        self.metric = metric
        self.centers = self.snapshot.values
        self.owner = owner  # the model's name, for messages
        self._prepared: dict[tuple[Any, ...], _Prepared] = {}

    def holds(self, centers: Array, metric: str) -> bool:
        return metric == self.metric and self.snapshot.matches(centers)

    def predict(self, X: Any) -> Array:
        source = self._open(X)
        return source.layout.export(self._map(source, row_labels, for_nearest=True))

    def transform(self, X: Any, skips_invalid: bool = False) -> Array:
        """With `skips_invalid`, a row that has no place gets NaN and is no error."""
        source = self._open(X, keeps_missing=skips_invalid)
        function = _distances_or_nan if skips_invalid else row_distances
        return source.layout.export(self._map(source, function, skips_invalid=skips_invalid))

    def nearest(self, X: Any, n: int) -> Neighbors:
        if check_count("n", n) > (k := self.centers.shape[0]):
            raise ValueError(f"n is {n}, but {self.owner} has only {k} centres.")
        source = self._open(X)
        found = self._map(source, partial(row_neighbors, int(n)), for_nearest=n == 1, n_ranked=int(n) if n > 1 else 0)
        export = source.layout.export
        return Neighbors(export(found.map(lambda part: part.distances)), export(found.map(lambda part: part.labels)))

    def inertia(self, X: Any, sample_weight: Any) -> float:
        with progress_bar(self.owner), self.open(X, sample_weight) as rows:
            centers = import_centers(rows, self.centers, "cluster_centers_")
            return float(inertia(rows, label_rows(rows, centers)[1]))

    @contextmanager
    def open(self, X: Any, sample_weight: Any, n_passes: int = 1) -> Iterator[Rows]:
        """The rows of X that have weight. The engine is chosen as for `n_passes` over such rows."""
        source = self._open(X, keeps_missing=sample_weight is not None)
        job = Job(n_passes * self.centers.shape[0])
        with source.layout.place.active():
            yield narrowed(read_weighted(source, self.metric, job, sample_weight, for_nearest=True), self.centers)

    def _open(self, X: Any, keeps_missing: bool = False) -> Source:
        source = open_for(X, self.metric, keeps_missing=keeps_missing)
        if source.n_features != (expected := self.centers.shape[1]):
            raise ValueError(
                f"X has {source.n_features} features, but {self.owner} is expecting {expected} features as input."
            )
        return source

    def _map(
        self,
        source: Source,
        function: Callable[[Rows, Centers], Any],
        for_nearest: bool = False,
        n_ranked: int = 0,
        skips_invalid: bool = False,
    ) -> Shards:
        """A function of each block, which is validated as it comes, so that X is read only once."""
        job = Job(self.centers.shape[0], n_ranked=n_ranked)
        reader = Reader.of(source, self.metric, job, for_nearest)
        place = source.layout.place
        with place.active(), progress_bar(self.owner):
            columns = columns_in_use(source.arrays, source.n_features, self.centers) if source.is_sparse else None
            apply = partial(_apply, function, reader, skips_invalid, columns, *self._prepare(reader, place, columns))
            if not isinstance(source.arrays, Local):  # workers cannot reach this process's bar
                return source.arrays.map(apply, source.layout.starts)
            begin = steps(len(source.arrays))
            results = []
            for number, (data, start) in enumerate(zip(source.arrays, source.layout.starts, strict=True)):
                begin(number)
                results.append(apply(data, start))
            return Local(results)

    def _prepare(self, reader: Reader, place: Place, columns: Columns | None) -> _Prepared:
        if columns is not None:  # which are others for the next rows, so nothing is kept
            values = read_centers(columns.narrow(self.centers), self.metric, place)
            check_centers(values, self.metric, "cluster_centers_")
            return _Prepared(None, Centers(values))
        kind = place.xp, str(place.device), reader.engine.name, reader.is_low_precision, reader.is_sparse
        known = self._prepared.get(kind)
        if known is not None and self.snapshot.is_copy:
            return known
        values = read_centers(self.centers, self.metric, place)
        if known is None:
            check_centers(values, self.metric, "cluster_centers_")
        origin = reader.origin_of(values) if known is None else known.origin
        self._prepared[kind] = _Prepared(origin, Centers(values if origin is None else values - origin.point, values))
        return self._prepared[kind]


def _apply(
    function: Callable[[Rows, Centers], Any],
    reader: Reader,
    skips_invalid: bool,
    columns: Columns | None,
    origin: Origin | None,
    centers: Centers,
    data: Array,
    start: int,
) -> Any:
    picks = reader.read_valid(data, arange(data.shape[0], centers.values), origin).picks if skips_invalid else None
    rows = in_columns(reader.read_block(data, start, origin, picks), columns)
    was_refused = origin is not None and rows.origin is None  # because it would have erased a row
    return function(rows, Centers(centers.unshifted) if was_refused else centers)


def row_labels(rows: Rows, centers: Centers) -> Array:
    """This and the next two take rows that lie in one block, and centres that are numbered through their problems."""
    return nearest_labels(rows.blocks.only(), centers, rows.n_problems)


def row_neighbors(count: int, rows: Rows, centers: Centers) -> Neighbors:
    block = rows.blocks.only()
    if count > 1 and rows.n_problems == 1:
        labels, squares = rows.engine.nearest_few(block, centers, count)
        return Neighbors(as_distances(rows, squares), labels)
    labels = row_labels(rows, centers)[:, None] if count == 1 else ranked_labels(block, centers, rows.n_problems, count)
    stored, points = centers.for_differences(block)
    squares = [rows.engine.squared_residuals(stored, points, labels[:, rank]) for rank in range(count)]
    return Neighbors(as_distances(rows, rows.xp.stack(squares, axis=1)), labels)


def row_distances(rows: Rows, centers: Centers) -> Array:
    table = rows.engine.distances(rows.blocks.only(), centers, rows.result_dtype, rows.is_unit, rows.n_problems)
    return inertia(rows, table)


def _distances_or_nan(rows: Rows, centers: Centers) -> Array:
    """`row_distances`, with NaN for the rows of the block's data that it leaves out."""
    block = rows.blocks.only()
    if len(block) == block.data.shape[0]:
        return row_distances(rows, centers)
    table = full((block.data.shape[0], len(centers)), math.nan, block.norms, rows.result_dtype)
    return put(table, block.picks, row_distances(rows, centers)) if len(block) else table
