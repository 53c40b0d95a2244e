"""The indices as a `torchmetrics.Metric`, for validation loops on one process or many."""

import copy
from typing import Any

try:
    import torch
    from torchmetrics import Metric
except ImportError as error:
    raise ImportError(
        "xclust.torchmetrics needs torchmetrics. Install it with: pip install 'xclust[torchmetrics]'"
    ) from error

from xclust._data.metrics import check_metric
from xclust._data.ranks.calls import own_part, refuse_sharded, sharded
from xclust.evaluation._requests import Indices, read_requests
from xclust.evaluation.reports import evaluate
from xclust.kmeans.estimator import KMeans
from xclust.kmeans.minibatch import MiniBatchKMeans

__all__ = ["ClusterScores"]


class ClusterScores(Metric):
    """Scores all the rows that `update` has been given. Under torch.distributed they stay on their ranks.

    Parameters
    ----------
    indices, metric, noise_label
        As in `xclust.evaluate`.
    estimator : optional
        Anything with `fit_predict`; across ranks, `KMeans` or `MiniBatchKMeans`. A copy of it clusters the rows, and
        the labels of `update` are then the true classes.
    **kwargs
        Those of `torchmetrics.Metric`, such as `process_group`. With ``sync_on_compute=False`` each rank scores its
        own rows.

    Examples
    --------
    >>> import torch
    >>> from xclust.torchmetrics import ClusterScores
    >>> scores = ClusterScores(["calinski_harabasz"])
    >>> scores.update(torch.tensor([[0.0], [10.0]]), torch.tensor([0, 1]))
    >>> scores.update(torch.tensor([[2.0], [12.0]]), torch.tensor([0, 1]))
    >>> scores.compute()
    {'calinski_harabasz': tensor(50., dtype=torch.float64)}
    """

    is_differentiable = False
    full_state_update = False

    rows: list[torch.Tensor]
    labels: list[torch.Tensor]

    def __init__(
        self,
        indices: Indices = None,
        *,
        estimator: Any = None,
        metric: str = "euclidean",
        noise_label: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"distributed_available_fn": _never_gather})
        if estimator is not None and (isinstance(estimator, type) or not hasattr(estimator, "fit_predict")):
            raise TypeError(f"The estimator must be an instance with fit_predict, got {estimator!r}.")
        if check_metric(metric) == "precomputed":
            raise ValueError("ClusterScores collects rows, so it cannot take metric='precomputed'.")
        for name, request in read_requests(indices, metric, has_truth=True).items():  # now, not after an epoch
            if request.entry.is_external and estimator is None and indices not in (None, "all"):
                raise ValueError(f"{name} compares the labels with clusters. Pass an estimator to find those.")
        self.indices = indices
        self.estimator = estimator
        self.metric = metric
        self.noise_label = noise_label
        self.add_state("rows", [], dist_reduce_fx="cat")
        self.add_state("labels", [], dist_reduce_fx="cat")

    def update(self, X: torch.Tensor, labels: torch.Tensor) -> None:
        """Keep a batch of shape (n_samples, n_features) and its labels, on their device."""
        rows = torch.as_tensor(own_part(X))
        labels = torch.as_tensor(own_part(labels))
        if rows.ndim != 2 or labels.shape not in ((len(rows),), (len(rows), 1)):
            raise ValueError(
                "X must have the shape (n_samples, n_features) and labels (n_samples,), "
                f"got {tuple(rows.shape)} and {tuple(labels.shape)}."
            )
        # Copies, since the caller may reuse a buffer, and a view would keep all of a model's output alive.
        self.rows.append(rows.detach().clone())
        self.labels.append(labels.detach().flatten().clone())

    def compute(self) -> dict[str, torch.Tensor]:
        """Each index as a tensor without axes, which is NaN where the index is undefined."""
        X: Any = self.rows
        labels = self.labels
        if self._is_across_ranks:
            X = sharded(X, group=self.process_group)
            if not isinstance(self.estimator, KMeans | MiniBatchKMeans | None):
                refuse_sharded(f"ClusterScores with a {type(self.estimator).__name__}", X)
        elif not self.rows:
            raise ValueError("ClusterScores has no rows. Call update before compute.")
        else:
            X = torch.cat(self.rows)
        truth = None
        if self.estimator is not None:
            truth = labels
            labels = copy.deepcopy(self.estimator).fit_predict(X)
        options = {"indices": self.indices, "metric": self.metric, "noise_label": self.noise_label}
        report = evaluate(X, labels, labels_true=truth, **options)
        device = self.rows[0].device if self.rows else self.device
        dtype = torch.float32 if device.type == "mps" else torch.float64
        return {name: torch.tensor(value, dtype=dtype, device=device) for name, value in report.items()}

    @property
    def _is_across_ranks(self) -> bool:
        """`_to_sync` is how a Metric learns of `sync_on_compute`, and that `forward` wants the batch's own value."""
        if not (self._to_sync and torch.distributed.is_available() and torch.distributed.is_initialized()):
            return False
        return bool(torch.distributed.get_world_size(self.process_group) > 1)


def _never_gather() -> bool:
    return False
