"""The examples run as a user would run them, in an empty directory."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parents[1]
EMBEDDINGS_FIGURES = ["embeddings_clusters.png", "embeddings_selection.png", "embeddings_silhouette.png"]


def run(example, directory, figures, *args, launcher=()):
    """What the example prints, having checked that it saves these figures and that they are not blank."""
    command = [sys.executable, *launcher, ROOT / "examples" / example, *args]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
        "PYTHONPATH": os.pathsep.join([str(ROOT), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]),
    }
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert sorted(path.name for path in directory.glob("*.png")) == figures
    for name in figures:
        is_coloured = np.ptp(imread(directory / name)[..., :3], axis=2) > 0.1
        assert is_coloured.mean() > 0.002
    return result.stdout


def test_tutorial(tmp_path):
    output = run("tutorial.py", tmp_path, ["tutorial_history.png", "tutorial_silhouette.png"])
    for fact in ["after 4 moves", "best cluster: 0.74", "222.79 for three"]:
        assert fact in output
    assert output.count("calinski_harabasz prefers k = 3") == 2
    assert output.index("davies_bouldin prefers k = 3") < output.index("davies_bouldin prefers k = 2")


def test_embeddings(tmp_path):
    pytest.importorskip("torch")
    output = run("embeddings.py", tmp_path, EMBEDDINGS_FIGURES)
    assert "best_k" in output
    assert "nearest" in output
    assert "a handwritten 0" in output


def test_embeddings_from_a_file(tmp_path):
    pytest.importorskip("torch")
    rows = np.repeat(np.eye(4, 16), 50, axis=0) + np.random.default_rng(0).normal(0, 0.05, (200, 16))
    np.save(tmp_path / "rows.npy", rows.astype(np.float16))
    (tmp_path / "texts.txt").write_text("".join(f"${topic}$ news\n" for topic in np.repeat(list("abcd"), 50)))
    output = run("embeddings.py", tmp_path, EMBEDDINGS_FIGURES, "rows.npy", "texts.txt")
    assert "best_k = 4," in output
    assert [output.count(f"${topic}$ news") for topic in "abcd"] == [3] * 4


def test_demo(tmp_path):
    output = run("demo.py", tmp_path, ["demo.png"])
    for fact in ["1,797 handwritten digits", "adjusted_rand", "best_k"]:
        assert fact in output


def test_two_processes_under_torchrun(tmp_path):
    pytest.importorskip("torchmetrics")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    output = run("several_processes.py", tmp_path, [], launcher=torchrun)
    assert "20,000 rows on 2 ranks" in output
    assert "'adjusted_rand': 1.0" in output
