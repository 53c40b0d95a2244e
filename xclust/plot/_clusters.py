"""The rows and the centres of a clustering."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from xclust._data.metrics import CENTROID_METRICS, check_metric
from xclust._data.ranks.calls import refuse_sharded
from xclust.plot._axes import one_panel, require_matplotlib
from xclust.plot._picture import at_coordinates, project
from xclust.plot._scatter import draw_centers, draw_points, label_axes
from xclust.plot._text.labelling import MOST_IN_LEGEND, Labelling
from xclust.plot._text.names import cluster_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 40
_FEW_CHARACTERS = 150  # in all the names together; more get a larger figure


def clusters(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    noise_label: Any = None,
    coordinates: Any = None,
    names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows and a named marker for each cluster, in two dimensions.

    Rows of more than two columns are projected on two discriminants, if those separate the clusters better than the
    principal components do. Of more than 10,000 rows a sample is drawn, which misses no cluster. Names
    stand beside their markers if all fit there, and otherwise in a legend.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
    metric : {"euclidean", "cosine", "correlation"}
        Under "cosine" the rows are scaled to unit length, and under "correlation" they lose their own means first.
    noise_label : optional
        Rows with this label are grey, and have no marker.
    coordinates : array of shape (n_samples, 2), optional
        Where to draw each row, such as the result of UMAP or t-SNE. A marker then stands where its cluster is densest,
        rather than at the centroid.
    names : mapping, sequence or callable, optional
        The text to show for each label. A sequence follows the sorted labels, without the noise. Colours and order
        stay those of the labels.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import xclust
    >>> ax = xclust.plot.clusters([[0, 0], [1, 0], [8, 5], [9, 5]], [0, 0, 1, 1], names={0: "near", 1: "far"})
    >>> [text.get_text() for text in ax.texts]
    ['near', 'far']
    """
    refuse_sharded("plot.clusters", X)
    require_matplotlib()
    metric = check_metric(metric, CENTROID_METRICS)
    if coordinates is None:
        picture = project(X, labels, metric, noise_label)
    else:
        picture = at_coordinates(X, labels, coordinates, noise_label)
    named = _choose_names(
        cluster_names(picture.labels, names), cluster_names(picture.labels, None), picture.labels.sizes
    )

    ax = one_panel(ax, (5.6, 4.4) if sum(map(len, named.values())) <= _FEW_CHARACTERS else (9, 6.4))
    draw_points(ax, picture.points, picture.codes)
    markers = draw_centers(ax, picture.centers)
    label_axes(ax, picture.plane)
    n_drawn = len(picture.points)
    n_rows = picture.labels.sizes.sum() + picture.n_noise
    if n_drawn < n_rows:
        ax.set_title(f"{n_drawn:,} of {n_rows:,} rows", loc="right", fontsize="small")
    Labelling(ax, markers, named, f"noise ({picture.n_noise:,} rows)" if picture.n_noise else None).install()
    return ax


def _choose_names(texts: list[str], defaults: list[str], sizes: np.ndarray) -> dict[int, str]:
    """By code: every text for a few clusters, and for many, only those that the user gave."""
    if len(texts) <= _MOST_NAMES:
        return dict(enumerate(texts))
    given = [code for code in range(len(texts)) if texts[code] != defaults[code]]
    if len(texts) > MOST_IN_LEGEND:
        given = sorted(given, key=lambda code: -sizes[code])[:_MOST_NAMES]
    return {code: texts[code] for code in given}
