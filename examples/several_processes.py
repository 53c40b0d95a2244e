"""Cluster and score embeddings that stay on their ranks. Run as: torchrun --nproc-per-node=2 several_processes.py"""

import os

import torch
from torch import distributed

import xclust
from xclust.torchmetrics import ClusterScores

has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu")
if has_gpus:
    torch.cuda.set_device(device)
distributed.init_process_group("nccl" if has_gpus else "gloo")
rank = distributed.get_rank()

# In place of this rank's share of a model's output: 10,000 rows around 8 topics.
torch.manual_seed(rank)
topics = torch.randint(8, (10_000,), device=device)
rows = torch.eye(8, 64, device=device)[topics] + 0.05 * torch.randn(10_000, 64, device=device)

# Every rank makes the same calls. The centres and the report are equal on all, and `labels_` are the rank's own.
model = xclust.KMeans(8, metric="cosine").fit(xclust.sharded(rows))
report = xclust.evaluate(xclust.sharded(rows), model.labels_, labels_true=topics, metric="cosine")

# The same in a validation loop.
scores = ClusterScores(["silhouette", "adjusted_rand"], estimator=xclust.KMeans(8, metric="cosine"), metric="cosine")
for batch, batch_topics in zip(rows.split(512), topics.split(512), strict=True):
    scores.update(batch, batch_topics)
values = scores.compute()

if rank == 0:
    n_rows = sum(cluster.size for cluster in report.clusters.values())
    print(f"{n_rows:,} rows on {distributed.get_world_size()} ranks")
    print(report)
    print({name: round(float(value), 3) for name, value in values.items()})
distributed.destroy_process_group()
