"""Every index by name: how to compute it, which way is better, its range, and what it takes."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from math import inf
from types import MappingProxyType
from typing import Literal

from xclust._data.metrics import CENTROID_METRICS, METRICS
from xclust.indices import centroid
from xclust.indices.all_pairs import formulas as all_pairs
from xclust.indices.density import connectivity, disco
from xclust.indices.dunn import formula as dunn
from xclust.indices.external import information, matching, pair_counting
from xclust.indices.silhouette import summary as silhouette


@dataclass(frozen=True)
class Entry:
    """What is known about an index without computing it.

    Examples
    --------
    >>> from xclust.indices.registry import INDICES
    >>> entry = INDICES["davies_bouldin"]
    >>> entry.function.__name__, entry.direction, entry.range, entry.metrics, entry.weights
    ('davies_bouldin_score', 'lower', (0, inf), ('euclidean', 'cosine', 'correlation'), 'any')
    """

    function: Callable[..., float]  # the public one
    compute: Callable[..., float]  # the same over a `Clustering`, or a `Contingency` if the index is external
    direction: str  # "higher" or "lower" is better
    range: tuple[float, float]
    metrics: tuple[str, ...] = ()
    _: KW_ONLY
    weights: Literal["any", "whole", "none"] = "any"  # which `sample_weight` it takes
    judges_noise: bool = False  # `compute` gets all rows, and as `noise` the code of the noise or None

    @property
    def name(self) -> str:
        return self.function.__name__.removesuffix("_score")

    @property
    def is_external(self) -> bool:
        """Whether it compares two labelings, and so needs no rows."""
        return not self.metrics

    @property
    def needs_dense_rows(self) -> bool:
        """Whether it ranks pairs or neighbours, as the families of Dunn, of all pairs and of density do."""
        return inspect.getmodule(self.compute) in (dunn, all_pairs, disco, connectivity)

    @property
    def needs_metric(self) -> bool:
        """Whether `compute` takes the metric, which to most indices is only a way to read the rows."""
        return "metric" in inspect.signature(self.compute).parameters


_ALL = (
    Entry(silhouette.silhouette_score, silhouette.silhouette, "higher", (-1, 1), METRICS),
    Entry(centroid.simplified_silhouette_score, centroid.simplified_silhouette, "higher", (-1, 1), CENTROID_METRICS),
    Entry(
        centroid.calinski_harabasz_score,
        centroid.calinski_harabasz,
        "higher",
        (0, inf),
        CENTROID_METRICS,
        weights="whole",
    ),
    Entry(centroid.davies_bouldin_score, centroid.davies_bouldin, "lower", (0, inf), CENTROID_METRICS),
    Entry(dunn.dunn_score, dunn.dunn, "higher", (0, inf), CENTROID_METRICS),
    Entry(centroid.wcss_score, centroid.wcss, "lower", (0, inf), CENTROID_METRICS),
    Entry(centroid.xie_beni_score, centroid.xie_beni, "lower", (0, inf), CENTROID_METRICS),
    Entry(centroid.pbm_score, centroid.pbm, "higher", (0, inf), CENTROID_METRICS),
    Entry(centroid.wemmert_gancarski_score, centroid.wemmert_gancarski, "higher", (0, 1), CENTROID_METRICS),
    Entry(all_pairs.c_index_score, all_pairs.c_index, "lower", (0, 1), METRICS, weights="none"),
    Entry(all_pairs.gamma_score, all_pairs.gamma, "higher", (-1, 1), METRICS, weights="none"),
    Entry(all_pairs.point_biserial_score, all_pairs.point_biserial, "higher", (-1, 1), METRICS, weights="whole"),
    Entry(all_pairs.mcclain_rao_score, all_pairs.mcclain_rao, "lower", (0, inf), METRICS, weights="whole"),
    Entry(disco.disco_score, disco.disco, "higher", (-1, 1), METRICS, weights="none", judges_noise=True),
    Entry(connectivity.connectivity_score, connectivity.connectivity, "lower", (0, inf), METRICS, weights="none"),
    Entry(pair_counting.rand_score, pair_counting.rand, "higher", (0, 1), weights="whole"),
    Entry(pair_counting.adjusted_rand_score, pair_counting.adjusted_rand, "higher", (-0.5, 1), weights="whole"),
    Entry(pair_counting.fowlkes_mallows_score, pair_counting.fowlkes_mallows, "higher", (0, 1), weights="whole"),
    Entry(pair_counting.pair_jaccard_score, pair_counting.pair_jaccard, "higher", (0, 1), weights="whole"),
    Entry(information.mutual_info_score, information.mutual_info, "higher", (0, inf)),
    Entry(information.normalized_mutual_info_score, information.normalized_mutual_info, "higher", (0, 1)),
    Entry(
        information.adjusted_mutual_info_score, information.adjusted_mutual_info, "higher", (-inf, 1), weights="whole"
    ),
    Entry(information.variation_of_information_score, information.variation_of_information, "lower", (0, inf)),
    Entry(information.homogeneity_score, information.homogeneity, "higher", (0, 1)),
    Entry(information.completeness_score, information.completeness, "higher", (0, 1)),
    Entry(information.v_measure_score, information.v_measure, "higher", (0, 1)),
    Entry(matching.purity_score, matching.purity, "higher", (0, 1)),
    Entry(matching.matched_accuracy_score, matching.matched_accuracy, "higher", (0, 1)),
)
INDICES: Mapping[str, Entry] = MappingProxyType({entry.name: entry for entry in _ALL})
