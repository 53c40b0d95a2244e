"""Weights as the indices read them: a row of weight w counts w times, and a row of weight 0 is absent."""

from typing import Any

from xclust._arrays.libraries import Array, namespace, on_its_device
from xclust._arrays.ops import nonzero
from xclust._data.labels import Labels
from xclust._data.layout import Layout
from xclust._data.ranks.calls import Sharded, group_of
from xclust._data.shards import Shards
from xclust._data.validation import as_numbers
from xclust._data.weights import Weights, read_weights


def weights_beside(labels: Labels, layout: Layout, sample_weight: Any) -> Weights:
    """The user's weights, checked and cut like the labels."""
    if sample_weight is None:
        return Weights.ones(layout.n_rows)
    return read_weights(sample_weight, layout)


def counted_rows(labels: Labels, left_out: int | None, weights: Weights) -> Shards | None:
    """The positions of the rows that have weight and whose code is not `left_out`, or None if that is all of them."""
    masses = None if weights.n_positive == labels.sizes.sum() else weights.values
    if left_out is None:
        return None if masses is None else masses.map(lambda part: nonzero(part > 0))
    return labels.codes.map(_counted, left_out, masses)


def _counted(codes: Array, left_out: int, weights: Array | None) -> Array:
    return nonzero(codes != left_out if weights is None else (codes != left_out) & (weights > 0))


def are_whole(sample_weight: Any) -> bool:
    """Whether no weight has a fraction. Weights that are not finite are refused elsewhere."""
    if sample_weight is None:
        return True
    if isinstance(sample_weight, Sharded):
        return all(group_of(sample_weight).share("the weights", lambda: are_whole(sample_weight.part)))
    given = as_numbers(sample_weight, "sample_weight", ndim=1)
    xp = namespace(given)
    with on_its_device(given):
        return not (xp.isdtype(given.dtype, "real floating") and xp.any(given > xp.floor(given)))


def fractions_error(index: str) -> ValueError:
    return ValueError(
        f"{index} counts rows or pairs of rows, so sample_weight must hold whole numbers. "
        "Round the weights to counts, or choose an index that takes any, such as the silhouette."
    )
