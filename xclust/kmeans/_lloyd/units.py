"""Centres and errors as the user sees them, from and to the coordinates of the blocks."""

from collections.abc import Callable

from xclust._arrays.libraries import Array, Place, to_host
from xclust._arrays.ops import cast, full, put, squared_norms
from xclust._data.metrics import as_read
from xclust._data.reading import LONGEST, NO_DIRECTION, absent_rows
from xclust._data.rows import Rows
from xclust._data.shards import Shards
from xclust._engines.interface import Block, Centers
from xclust.kmeans._lloyd.objective import measure
from xclust.kmeans._pickling import Step


def inertia(rows: Rows, error: Array) -> Array:
    """Squared distances, or sums of them, as the metric counts them: 1 - cosine is half that between unit rows."""
    return error / 2 if rows.is_unit else error


def as_distances(rows: Rows, squares: Array) -> Array:
    """Squared distances in the units and the type of `transform`. The argument may be changed."""
    if not rows.is_unit:
        squares **= 0.5
    return cast(inertia(rows, squares), rows.result_dtype)


def read_centers(centers: Array, metric: str, place: Place) -> Array:
    """Centres as the user sees them, in float64 and as the metric reads rows."""
    return as_read(place.adopt(centers, place.xp.float64), metric)


def check_centers(values: Array, metric: str, name: str) -> None:
    """Raise unless centres from `read_centers` are finite."""
    is_valid = to_host(squared_norms(values)) < LONGEST**2
    if not is_valid.all():
        cause = "has NaN, infinity or a huge value"
        cause = f"{NO_DIRECTION[metric]}, or {cause}" if metric in NO_DIRECTION else cause
        raise ValueError(f"Row {int(is_valid.argmin())} of {name} {cause}.")


def import_centers(rows: Rows, centers: Array, name: str) -> Centers:
    """The user's centres, checked, beside the rows."""
    centers = centers if rows.columns is None else rows.columns.narrow(centers)
    values = read_centers(centers, rows.metric, rows.layout.place)
    check_centers(values, rows.metric, name)
    return beside(rows, values)


def beside(rows: Rows, values: Array) -> Centers:
    """Points in the user's coordinates, in those of the blocks."""
    return Centers(values if rows.origin is None else values - rows.origin, unshifted=values)


def unshifted(rows: Rows, points: Array) -> Array:
    """Points in the coordinates of the blocks, in the user's."""
    return points if rows.origin is None else points + rows.origin


def round_centers(rows: Rows, centers: Array) -> Array:
    """Centres in the coordinates of the blocks, as the user will see them."""
    return cast(unshifted(rows, centers), rows.result_dtype)


def export_centers(rows: Rows, shown: Array) -> Array:
    """Centres from `round_centers`, with all columns of X and in the user's library."""
    return rows.layout.home.adopt(shown if rows.columns is None else rows.columns.widen(shown))


def as_stored(rows: Rows, centers: Array) -> Centers:
    """Centres as `predict` will find them once they are rounded, so that a fit's labels can be the same."""
    return beside(rows, read_centers(round_centers(rows, centers), rows.metric, rows.layout.place))


def export_labels(rows: Rows, labels: Shards, centers: Callable[[], Centers]) -> Array:
    """A label for every row of X. One of weight 0 goes to the nearest of the centres, or gets -1 if it has no place."""
    if rows.whole is None:
        return rows.layout.export(labels)
    return rows.whole.export(rows.blocks.map(_with_absent, labels, centers(), rows.metric))


def _with_absent(block: Block, labels: Array, centers: Centers, metric: str) -> Array:
    every = put(full(block.data.shape[0], -1, labels), block.picks, labels)
    absent = absent_rows(block, metric)
    return put(every, absent.picks, block.engine.nearest(absent, centers).labels) if len(absent) else every


def record_step(rows: Rows, labels: Shards, centers: Array, earlier: Array | None = None) -> Step:
    """The labels were assigned to the `earlier` centres, if not to these."""
    shown = export_centers(rows, round_centers(rows, centers))
    every_label = export_labels(rows, labels, lambda: Centers(centers if earlier is None else earlier))
    return Step(every_label, shown, inertia(rows, measure(rows, Centers(centers), labels).error))
