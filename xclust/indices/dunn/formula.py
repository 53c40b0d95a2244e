"""Dunn's index and its generalisations: the least separation of two clusters over the greatest spread of one.

`_linkage` has the separations and spreads that need pairs of rows, with the bounds that spare most of them.
"""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from xclust._arrays.libraries import Array, namespace
from xclust._arrays.ops import arange, cast, reduce_runs
from xclust._data.arguments import check_choice
from xclust._data.metrics import CENTROID_METRICS, check_metric
from xclust._data.ranks.calls import collective
from xclust._engines.choice import Job
from xclust._runtime.progress import progress_bar, steps
from xclust.indices._shared.clustering import Clustering, open_clustering
from xclust.indices._shared.members import Members, all_distances, fits_a_table
from xclust.indices.centroid import ratio
from xclust.indices.dunn import _linkage

_log = logging.getLogger("xclust")

_SEPARATIONS: dict[str, Callable[[Members], float]] = {
    "single": _linkage.closest_pair,
    "complete": partial(_linkage.least_linkage, how="max"),
    "average": partial(_linkage.least_linkage, how="sum"),
    "centroid": lambda members: math.sqrt(float(members.rows.xp.min(members.clustering.neighbors[1]))),
}
_SPREADS: dict[str, Callable[[Members], float]] = {
    "diameter": _linkage.greatest_diameter,
    "average": _linkage.greatest_mean_distance,
    "centroid": lambda members: 2 * float(members.rows.xp.max(members.clustering.scatters)),
}


@collective
def dunn_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    sample_weight: Any = None,
    between: str = "single",
    within: str = "diameter",
) -> float:
    """The least separation of two clusters over the greatest spread of one. Higher is better.

    The defaults give Dunn's own index (1974), the other options those of Bezdek and Pal (1998). It is infinite for
    perfectly tight clusters.

    Parameters
    ----------
    X, labels, metric, noise_label
        As in `wcss_score`.
    sample_weight : array of shape (n_samples,), optional
        How many times each row counts in a mean or a centroid. Rows of weight 0 are left out. ``within="average"``
        counts the pairs of a cluster, so it needs whole numbers.
    between : {"single", "complete", "average", "centroid"}
        The least, greatest or mean distance between a row of each cluster, or the distance between the centroids.
    within : {"diameter", "average", "centroid"}
        The greatest or mean distance between two rows of a cluster, or twice the mean distance to its centroid.

    Examples
    --------
    >>> import xclust
    >>> xclust.dunn_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    metric = check_metric(metric, CENTROID_METRICS)
    with open_clustering(
        X, labels, metric, noise_label, Job(has_pairs=True, needs_dense_rows=True), sample_weight=sample_weight
    ) as clustering:
        return dunn(clustering, between=between, within=within)


def dunn(clustering: Clustering, *, between: str = "single", within: str = "diameter") -> float:
    separation = _SEPARATIONS[check_choice("between", between, _SEPARATIONS)]
    spread = _SPREADS[check_choice("within", within, _SPREADS)]
    clustering.check_defined("Dunn's index")
    if within == "average":
        clustering.check_whole_weights("Dunn's index with within='average'")
    with progress_bar("Dunn"):
        if (between, within) == ("single", "diameter") and fits_a_table(clustering):
            _log.debug("Dunn's index comes from one table of all distances, since the rows are few.")
            table = all_distances(clustering, clustering.rows)
            [(closest, widest)] = table.collect(_extremes, clustering.labels.codes, clustering.sizes)
        else:
            _log.debug("Dunn's index searches for the %s separation and the %s spread.", between, within)
            members = Members(clustering)
            begin = steps(2)
            begin(0)
            closest = separation(members)
            begin(1)
            widest = spread(members) if clustering.wcss else 0.0
    closest, widest = (length if length**2 > clustering.noise_floor else 0.0 for length in (closest, widest))
    return ratio(closest, widest, "Dunn's index", "two perfectly tight clusters coincide")


def _extremes(table: Array, codes: Array, sizes: Array) -> tuple[float, float]:
    """The least distance between clusters, and the greatest within one."""
    xp = namespace(table)
    is_own = arange(sizes.shape[0], table)[:, None] == codes
    least, greatest = (reduce_runs(table, cast(sizes, xp.int64), how) for how in ("min", "max"))
    return float(xp.min(xp.where(is_own, math.inf, least))), float(xp.max(xp.where(is_own, greatest, 0.0)))
