"""K-Means and exact clustering indices for NumPy, PyTorch and CuPy arrays, on CPU or CUDA."""

from importlib import import_module
from types import ModuleType

from xclust._data.ranks.calls import sharded
from xclust._data.sources.streams import stream
from xclust._runtime.config import config_context, get_config, set_config
from xclust._runtime.errors import UndefinedIndexError
from xclust.evaluation.custom import Index
from xclust.evaluation.reports import compare, evaluate
from xclust.evaluation.scoring import scorer
from xclust.indices.all_pairs.formulas import c_index_score, gamma_score, mcclain_rao_score, point_biserial_score
from xclust.indices.centroid import (
    calinski_harabasz_score,
    davies_bouldin_score,
    pbm_score,
    simplified_silhouette_score,
    wcss_score,
    wemmert_gancarski_score,
    xie_beni_score,
)
from xclust.indices.density.connectivity import connectivity_score
from xclust.indices.density.disco import disco_score
from xclust.indices.dunn.formula import dunn_score
from xclust.indices.external.information import (
    adjusted_mutual_info_score,
    completeness_score,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    v_measure_score,
    variation_of_information_score,
)
from xclust.indices.external.matching import contingency_matrix, match_labels, matched_accuracy_score, purity_score
from xclust.indices.external.pair_counting import (
    adjusted_rand_score,
    fowlkes_mallows_score,
    pair_confusion_matrix,
    pair_jaccard_score,
    rand_score,
)
from xclust.indices.representatives import representatives
from xclust.indices.silhouette.formula import silhouette_samples
from xclust.indices.silhouette.summary import estimate_silhouette, silhouette_score
from xclust.indices.silhouette_summary import Estimate
from xclust.kmeans._codebook import Neighbors
from xclust.kmeans.balanced import BalancedKMeans
from xclust.kmeans.batched import BatchedKMeans
from xclust.kmeans.estimator import KMeans
from xclust.kmeans.minibatch import MiniBatchKMeans
from xclust.results import Comparison, Report, Selection
from xclust.selection.stability import Stability, stability
from xclust.selection.sweep import select_k

__version__ = "0.3.0"

__all__ = [
    "BalancedKMeans",
    "BatchedKMeans",
    "Comparison",
    "Estimate",
    "Index",
    "KMeans",
    "MiniBatchKMeans",
    "Neighbors",
    "Report",
    "Selection",
    "Stability",
    "UndefinedIndexError",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "c_index_score",
    "calinski_harabasz_score",
    "compare",
    "completeness_score",
    "config_context",
    "connectivity_score",
    "contingency_matrix",
    "davies_bouldin_score",
    "disco_score",
    "dunn_score",
    "estimate_silhouette",
    "evaluate",
    "fowlkes_mallows_score",
    "gamma_score",
    "get_config",
    "homogeneity_score",
    "match_labels",
    "matched_accuracy_score",
    "mcclain_rao_score",
    "mutual_info_score",
    "normalized_mutual_info_score",
    "pair_confusion_matrix",
    "pair_jaccard_score",
    "pbm_score",
    "point_biserial_score",
    "purity_score",
    "rand_score",
    "representatives",
    "scorer",
    "select_k",
    "set_config",
    "sharded",
    "silhouette_samples",
    "silhouette_score",
    "simplified_silhouette_score",
    "stability",
    "stream",
    "v_measure_score",
    "variation_of_information_score",
    "wcss_score",
    "wemmert_gancarski_score",
    "xie_beni_score",
]


def __getattr__(name: str) -> ModuleType:
    """`xclust.plot` and `xclust.torchmetrics` need their extras, so they are imported when first used."""
    if name in ("plot", "torchmetrics"):
        return import_module(f"xclust.{name}")
    raise AttributeError(f"module 'xclust' has no attribute {name!r}")
