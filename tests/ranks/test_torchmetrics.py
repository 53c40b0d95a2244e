import pickle
import warnings

import numpy as np
import pytest
from sklearn import cluster, metrics

import xclust
from tests.ranks.processes import Ranks, collectives, on_ranks

torch = pytest.importorskip("torch")
torchmetrics = pytest.importorskip("torchmetrics")
ClusterScores = xclust.torchmetrics.ClusterScores

Y = np.arange(120) // 40
X = np.random.default_rng(0).normal(size=(120, 8)) + 9 * np.eye(3, 8)[Y]


def test_batches_are_kept_detached_on_their_device(backend):
    if backend.module != "torch":
        pytest.skip("A Metric takes tensors")
    scores = ClusterScores(["silhouette"], metric="cosine", noise_label=2)
    buffer = backend.array(X[:30]).requires_grad_()
    for rows, labels in zip(np.split(X, 4), np.split(Y, 4), strict=True):
        buffer.detach().copy_(backend.array(rows))
        scores.update(buffer, backend.array(labels))
    found = scores.compute()["silhouette"]
    assert backend.host(found) == pytest.approx(metrics.silhouette_score(X[:80], Y[:80], metric="cosine"))
    assert (found.ndim, found.requires_grad, scores.rows[0].requires_grad) == (0, False, False)


@pytest.mark.parametrize("estimator", [xclust.KMeans(3), cluster.AgglomerativeClustering(3)])
def test_an_estimator_clusters_first(estimator):
    scores = pickle.loads(pickle.dumps(ClusterScores(estimator=estimator)))
    scores.update(torch.tensor(X), torch.tensor(Y % 2))
    found = scores.compute()
    assert float(found["adjusted_rand"]) == pytest.approx(metrics.adjusted_rand_score(Y % 2, Y))
    assert float(found["silhouette"]) == pytest.approx(metrics.silhouette_score(X, Y))
    assert not hasattr(scores.estimator, "labels_")


def test_forward_reset_and_collections():
    scores = torchmetrics.MetricCollection({"a": ClusterScores("wcss"), "b": ClusterScores("dunn")}, prefix="val_")
    for start in range(2):
        batch = scores(torch.tensor(X[start::2]), torch.tensor(Y[start::2]))
        assert float(batch["val_wcss"]) == pytest.approx(xclust.wcss_score(X[start::2], Y[start::2]))
    assert float(scores.compute()["val_dunn"]) == pytest.approx(xclust.dunn_score(X, Y))
    scores.reset()
    scores.update(torch.tensor(X[:9]), torch.tensor(Y[:9]))
    assert scores.compute()["val_dunn"].isnan()


def test_bad_arguments_fail_before_an_epoch_has_passed():
    with pytest.raises(ValueError, match="Did you mean"):
        ClusterScores(["nmi"])
    with pytest.raises(ValueError, match="Pass an estimator"):
        ClusterScores(["purity"])
    with pytest.raises(TypeError, match="instance with fit_predict"):
        ClusterScores(estimator=xclust.KMeans)
    with pytest.raises(ValueError, match=r"got \(120, 8\) and \(119,\)"):
        ClusterScores().update(torch.tensor(X), torch.tensor(Y[1:]))


@on_ranks
def test_ranks_gather_nothing_and_one_has_no_batch(rank, backend):
    if backend.module != "torch":
        return None
    scores = ClusterScores(
        ["calinski_harabasz", "adjusted_rand"], estimator=xclust.KMeans(3, init=X[::40].repeat(50, 1))
    )
    for start in range(100 * (rank - 1), [0, 100, 120][rank], 20) if rank else []:
        scores.update(backend.array(X[start : start + 20].repeat(50, 1)), backend.array(Y[start : start + 20]))
    with collectives() as sizes, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*was called before the ``update``")
        found = {name: float(value) for name, value in scores.compute().items()}
    assert found == pytest.approx({"calinski_harabasz": metrics.calinski_harabasz_score(X, Y), "adjusted_rand": 1})
    assert max(sizes) < 50 * X.nbytes / 10
    return found


def validate(**options):
    """What a Lightning validation loop logs."""
    import lightning

    class Encoder(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))
            self.scores = ClusterScores(["silhouette", "adjusted_rand"], estimator=xclust.KMeans(3))

        def validation_step(self, batch, _):
            self.scores.update(self.scale * batch[0], batch[1])

        def on_validation_epoch_end(self):
            self.log_dict(self.scores.compute())
            self.scores.reset()

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y)), 16)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    with warnings.catch_warnings(action="ignore"):  # Lightning's advice on loaders and logging
        [logged] = lightning.Trainer(accelerator="cpu", **quiet, **options).validate(Encoder(), loader, verbose=False)
    return logged


@on_ranks
def validate_on_two(rank):
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Running(LightningEnvironment):
        """These processes, whose group Lightning takes as it finds it."""

        creates_processes_externally = True

        def local_rank(self):
            return rank

    logged = validate(strategy="ddp", devices=2, plugins=Running())
    assert logged == pytest.approx({"silhouette": metrics.silhouette_score(X, Y), "adjusted_rand": 1})
    return logged


def test_a_lightning_validation_loop_on_two_processes(tmp_path_factory):
    pytest.importorskip("lightning")
    two = Ranks(tmp_path_factory.mktemp, on_stand_ins=False, count=2)
    try:
        validate_on_two(two)
    finally:
        two.stop()


def test_a_lightning_validation_loop():
    pytest.importorskip("lightning")
    assert validate() == pytest.approx({"silhouette": metrics.silhouette_score(X, Y), "adjusted_rand": 1})
