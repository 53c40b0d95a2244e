"""From the user's X to validated `Rows`, in one pass that measures the length of each."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xclust._arrays.libraries import Array, namespace, to_host
from xclust._arrays.ops import as_float64, full, nonzero, put, squared_norms, take
from xclust._arrays.rounding import EXACT_INTEGERS, FLOAT32_SQUARES
from xclust._arrays.tiles import join, map_rows
from xclust._data.layout import Layout
from xclust._data.metrics import UNIT_METRICS, as_read, row_means, row_metric
from xclust._data.origin import Origin, choose_origin, erases_rows, evenly_spaced, offset_moments
from xclust._data.rows import Rows, lengths_of
from xclust._data.shards import Local, Shards
from xclust._data.sources import Source, open_source
from xclust._data.sources.checks import Reading, check_digits
from xclust._data.weights import Weights, read_weights
from xclust._engines.choice import Job, choose_engine
from xclust._engines.interface import Block, Engine
from xclust._engines.memo import Memo

LONGEST = 1e100  # a row's length and its reciprocal, so that squares and their sums stay in float64's range

ONE_PASS = Job()


@contextmanager
def open_rows(
    X: Any, metric: str = "euclidean", job: Job = ONE_PASS, *, sample_weight: Any = None, for_nearest: bool = False
) -> Iterator[Rows]:
    """Validate the rows of X that have weight, and compute on their device within the `with` block.

    `for_nearest` says that every row's nearest centre will be asked for, so that the same pass can prepare for that.
    """
    source = open_for(X, metric, job, keeps_missing=sample_weight is not None)
    with source.layout.place.active():
        yield read_weighted(source, metric, job, sample_weight, for_nearest=for_nearest)


def open_for(X: Any, metric: str, job: Job = ONE_PASS, *, keeps_missing: bool = False) -> Source:
    """`open_source` as the metric and the job need it."""
    keeps_sparse = metric != "correlation" and not job.needs_dense_rows
    return open_source(X, metric == "precomputed", keeps_missing, keeps_sparse)


def read_weighted(source: Source, metric: str, job: Job, sample_weight: Any, *, for_nearest: bool = False) -> Rows:
    """The rows with their weights. Those of weight 0 are absent, and may hold anything."""
    weights = read_weights(sample_weight, source.layout)
    if weights.values is None or weights.n_positive == source.layout.n_rows:
        return replace(read_rows(source, metric, job, for_nearest=for_nearest), weights=weights)
    kept = weights.values.map(lambda part: nonzero(part > 0))
    rows = read_rows(source, metric, job, kept=kept, for_nearest=for_nearest)
    return replace(rows, weights=weights._replace(values=weights.values.map(take, kept)), whole=source.layout)


def absent_rows(block: Block, metric: str) -> Block:
    """The `placeable_rows` among all those of its data that a block leaves out."""
    is_absent = put(full(block.data.shape[0], True, block.norms, block.xp.bool), block.picks, block.norms < 0)
    return placeable_rows(block, nonzero(is_absent), metric)


def placeable_rows(block: Block, picks: Array, metric: str) -> Block:
    """Other rows of a block's data, in its coordinates, less those that have no place, such as rows with NaN."""
    origin = None if block.origin is None else Origin(block.origin, float(squared_norms(block.origin)))
    return Reader(block.engine, metric, is_low_precision=False, for_nearest=False).read_valid(block.data, picks, origin)


def read_rows(
    source: Source, metric: str, job: Job = ONE_PASS, *, kept: Shards | None = None, for_nearest: bool = False
) -> Rows:
    """All rows of the source, or those at the positions `kept` of each block. The others may hold anything."""
    reader = Reader.of(source, metric, job, for_nearest and len(source.lengths) == 1)
    return reader.read(source, kept)


class _Measures(NamedTuple):
    """What is kept of a block between visits."""

    norms: Array
    row_means: Array | None
    scale: Array | None
    findings: Memo
    copies: Memo


class _Lengths(NamedTuple):
    """The squared lengths of a block's rows, still unchecked."""

    block: Block
    squares: Array
    extremes: list[Array]  # the largest, and for unit rows also the smallest; each of shape (1,)


@dataclass(frozen=True)
class Reader:
    """Validates blocks for one metric and one engine."""

    engine: Engine
    metric: str
    is_low_precision: bool
    for_nearest: bool
    is_sparse: bool = False

    @classmethod
    def of(cls, source: Source, metric: str, job: Job, for_nearest: bool) -> "Reader":
        engine = choose_engine(source.like, sum(source.lengths), source.n_features, job, source.is_sparse)
        return cls(engine, row_metric(metric), source.is_low_precision, for_nearest, source.is_sparse)

    @property
    def is_unit(self) -> bool:
        return self.metric in UNIT_METRICS

    def read(self, source: Source, kept: Shards | None) -> Rows:
        """The rows, around an origin that is chosen from a sample of them."""
        layout = source.layout if kept is None else replace(source.layout, lengths=lengths_of(kept))
        starts = source.layout.starts
        if not layout.n_rows or self.metric == "precomputed" or self.is_sparse:
            origin = None
            measured = source.arrays.scan(self._measure, kept, starts, None)
        elif len(source.arrays) == 1 and layout.n_rows * source.n_features <= self.engine.thresholds.direct_values:
            measures, (origin, extremes) = source.arrays.scan(self._measure_few, kept)
            measured = measures, extremes
        else:
            longest = [int(np.argmax(layout.lengths))]
            picks = None if kept is None else kept.select(longest)
            [origin] = source.arrays.select(longest).collect(lambda *block: self.origin_of(self._sample(*block)), picks)
            measured = source.arrays.scan(self._measure, kept, starts, origin)
        return self._assemble(source, kept, starts, layout, origin, *measured)

    def read_block(self, data: Array, start: int, origin: Origin | None, picks: Array | None = None) -> Rows:
        """One block, which begins at row `start` of X, or its rows at `picks`, around the given origin."""
        source = Source.of_array(data, self.is_low_precision)
        kept = None if picks is None else Local([picks])
        layout = source.layout if kept is None else replace(source.layout, lengths=lengths_of(kept))
        measures, extremes = self._measure(data, picks, start, origin)
        return self._assemble(source, kept, Local([start]), layout, origin, Local([measures]), extremes)

    def read_valid(self, data: Array, picks: Array, origin: Origin | None) -> Block:
        """Those of the rows at `picks` that would not be refused, in float64."""
        if picks.shape[0]:
            squares = self._lengths(data, picks, origin).squares
            least = LONGEST**-2 if self.is_unit else 0.0
            picks = take(picks, nonzero((squares >= least) & (squares < LONGEST**2)))
        found, _ = self._measure(data, picks, 0, origin)
        block = self._stored_block(data, picks, origin)
        return replace(block, row_means=found.row_means, scale=found.scale, norms=found.norms, fits_float32=False)

    def origin_of(self, points: Array, moments: np.ndarray | None = None) -> Origin | None:
        """The origin for rows that lie around these points, if they need one."""
        if self.is_sparse:  # which it would fill
            return None
        moments = to_host(join(offset_moments(points))) if moments is None else moments
        ratio = self.engine.thresholds.most_offset(self.is_low_precision)
        return choose_origin(points, moments, ratio, in_float32=self.is_low_precision and not self.is_unit)

    def _assemble(
        self,
        source: Source,
        kept: Shards | None,
        starts: Shards,
        layout: Layout,
        origin: Origin | None,
        measures: Shards,
        extremes: list[float],
    ) -> Rows:
        xp = namespace(source.like)
        n_rows = layout.n_rows
        norms = measures.map(lambda found: found.norms)
        if origin is not None and not self.is_unit and erases_rows(origin, norms, max(extremes, default=0.0)):
            return self._assemble(
                source, kept, starts, layout, None, *source.arrays.scan(self._measure, kept, starts, None)
            )

        largest = max(extremes, default=0.0)
        if 0 < largest < LONGEST**-2:
            raise ValueError(f"The rows of X differ by less than {1 / LONGEST:g}, too little to square. Rescale X.")
        if largest >= EXACT_INTEGERS**2 and not (self.is_unit or self.is_low_precision):
            source.arrays.collect(lambda data, picks: _check_digits(self._stored_block(data, picks, origin)), kept)
        smallest = min(extremes, default=0.0) if self.is_unit else largest
        fits_float32 = largest == 0 or (smallest > FLOAT32_SQUARES[0] and largest < FLOAT32_SQUARES[1])
        dtype = xp.float32 if self.is_low_precision and fits_float32 else xp.float64

        def as_block(data: Array, picks: Array | None, found: _Measures) -> Block:
            block = replace(
                self._stored_block(data, picks, origin),
                dtype=dtype,
                row_means=found.row_means,
                scale=found.scale,
                norms=found.norms,
                share=found.norms.shape[0] / max(n_rows, 1),
                fits_float32=fits_float32,
                findings=found.findings,
            )
            if fits_float32:
                block.copies.update(found.copies)
            return block

        return Rows(
            blocks=source.arrays.view(as_block, kept, measures),
            norms=norms,
            weights=Weights.ones(n_rows),
            layout=layout,
            engine=self.engine,
            metric=self.metric,
            n_features=source.n_features,
            result_dtype=xp.float32 if self.is_low_precision else xp.float64,
            origin=None if origin is None else origin.point,
            row_entries=source.n_features if source.n_entries is None else source.n_entries / source.layout.n_rows,
            is_sparse=source.is_sparse,
        )

    def _stored_block(self, data: Array, picks: Array | None, origin: Origin | None = None) -> Block:
        """A block yet to be measured. Kernels do that in float64, so it need not turn out to fit float32."""
        xp = namespace(data)
        is_long = (
            origin is not None and origin.square > (EXACT_INTEGERS / 2) ** 2 and data.dtype in (xp.int64, xp.uint64)
        )
        dtype = xp.float32 if self.is_low_precision else xp.float64
        point = None if origin is None else origin.point
        return Block(self.engine, data, dtype, picks, origin=point, fits_float32=True, has_long_integers=is_long)

    def _sample(self, data: Array, picks: Array | None) -> Array:
        return as_read(evenly_spaced(self._stored_block(data, picks)), self.metric)

    def _measure(
        self, data: Array, picks: Array | None, start: int, origin: Origin | None
    ) -> tuple[_Measures, list[float]]:
        """A block's measures, and the extremes of the squared lengths that its working precision has to hold."""
        n_rows = (data if picks is None else picks).shape[0]
        if not n_rows or self.metric == "precomputed":  # distances are checked where they are read
            ones = full(n_rows, 1, data, namespace(data).float64)
            return _Measures(ones, None, ones if self.is_unit else None, Memo(), Memo()), []
        lengths = self._lengths(data, picks, origin)
        return self._check(lengths, to_host(join(lengths.extremes)).tolist(), start, origin)

    def _measure_few(self, data: Array, picks: Array | None) -> tuple[_Measures, tuple[Origin | None, list[float]]]:
        """Choose the origin and measure the rows with one wait for the device, on the bet that they need none."""
        points = self._sample(data, picks)
        lengths = self._lengths(data, picks, None)
        found = to_host(join([*offset_moments(points), *lengths.extremes]))
        origin = self.origin_of(points, found[: 2 * data.shape[1]])
        if origin is None or self.is_unit:  # whose lengths come before the origin
            measures, extremes = self._check(lengths, found[2 * data.shape[1] :].tolist(), 0, origin)
        else:
            measures, extremes = self._measure(data, picks, 0, origin)
        return measures, (origin, extremes)

    def _lengths(self, data: Array, picks: Array | None, origin: Origin | None) -> _Lengths:
        block = self._stored_block(data, picks, None if self.is_unit else origin)
        if self.metric == "correlation":
            means = map_rows(
                lambda tile: row_means(as_float64(block.stored(tile))), len(block), 16 * block.n_features, data
            )
            block = replace(block, row_means=means)
        prepares = self.for_nearest and not self.is_unit
        squares = self.engine.prepare(block) if prepares else self.engine.squared_residuals(block)
        ends = (block.xp.max, block.xp.min) if self.is_unit else (block.xp.max,)
        return _Lengths(block, squares, [end(squares, axis=0, keepdims=True) for end in ends])

    def _check(
        self, lengths: _Lengths, extremes: list[float], start: int, origin: Origin | None
    ) -> tuple[_Measures, list[float]]:
        """Refuse rows that cannot be squared or scaled, given the extremes of their lengths on the host."""
        block, squares, _ = lengths
        xp = block.xp
        data = block.data
        largest = extremes[0]
        smallest = extremes[-1]
        if not largest < LONGEST**2:
            raise _bad_value(data, _stored_row(block, nonzero(~(squares < LONGEST**2))[0]), start)
        if not self.is_unit:
            if largest == 0 and data.dtype == xp.float64 and 0 < _largest_value(block) < 1 / LONGEST:
                largest = math.ulp(0)  # every square underflowed
            return _Measures(squares, None, None, block.findings, block.copies), [largest]

        if smallest < LONGEST**-2:
            raise _no_direction(block, nonzero(squares < LONGEST**-2), start, self.metric)
        scale = xp.reciprocal(xp.sqrt(squares))
        if origin is None:
            norms = full(len(block), 1, squares)
        else:
            norms = self.engine.squared_residuals(replace(block, scale=scale, origin=origin.point))
        return _Measures(norms, block.row_means, scale, Memo(), Memo()), [smallest, largest]


NO_DIRECTION = {
    "cosine": "has zero length, so its cosine is undefined",
    "correlation": "is constant, so its correlation is undefined",
}


def _no_direction(block: Block, rows: Array, start: int, metric: str) -> ValueError:
    others = "" if rows.shape[0] == 1 else f" There are {rows.shape[0]:,} such rows among the {len(block):,} read."
    weights = "abs(X).sum(axis=1) > 0" if metric == "cosine" else "(X != X[:, :1]).any(axis=1)"
    return ValueError(
        f"Row {start + _stored_row(block, rows[0])} of X {NO_DIRECTION[metric]}.{others} Drop such rows, use another "
        f"metric, or in a fit or an index give them no weight: sample_weight={weights}."
    )


def _check_digits(block: Block) -> None:
    """Refuse integers so far from the origin that float64 would blur them, as one stray 0 among times makes them."""
    if len(block) and block.data.dtype in (block.xp.int64, block.xp.uint64):
        origin = to_host(block.origin) if block.has_long_integers else np.zeros(block.n_features)
        for position, column in enumerate(to_host(block.stored(slice(0, len(block)))).T):
            check_digits(column, Reading("X").in_column(position), int(origin[position]))


def _largest_value(block: Block) -> float:
    if block.is_sparse:
        return float(np.abs(block.data.csr.data).max(initial=0))
    return float(max(block.xp.max(block.data), -block.xp.min(block.data)))


def _stored_row(block: Block, row: Array) -> int:
    return int(row if block.picks is None else block.picks[int(row)])


def _bad_value(data: Array, row: int, start: int) -> ValueError:
    values = to_host(as_float64(data[row, :]))
    column = int(np.argmax(np.abs(values)))  # the first NaN, if there is one
    value = values[column]
    where = f"row {start + row}, column {column}"
    if math.isfinite(value):
        limit = LONGEST / len(values)
        return ValueError(f"X has the value {value:g} in {where}, too large to square. Rescale X to below {limit:.0e}.")
    return ValueError(
        f"X contains {'NaN' if math.isnan(value) else 'infinity'} in {where}. Fill it in or drop the row."
    )
