"""Settings, progress bars and Ctrl-C."""

import math
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import xclust
from tests.calls import CALLS, assert_same
from tests.datasets import make
from xclust._engines.cpu.operands.packing import Packed
from xclust._engines.interface import Block
from xclust._runtime import config as _config
from xclust._runtime import progress as _progress

X, LABELS = make("blobs", 600, 3, 4)
SLOW = ["silhouette", "dunn", "KMeans"]


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setattr(_config, "_default", _config.Config())


def test_contexts_nest_and_unwind():
    with xclust.config_context(working_memory=8, progress=False):
        with pytest.raises(KeyError), xclust.config_context(working_memory=None, n_threads=1):  # noqa: PT012
            assert xclust.get_config() == _config.Config(None, False, True, 1)
            raise KeyError
        assert xclust.get_config() == _config.Config(8, False, True, None)
    assert xclust.get_config() == _config.Config()


def test_defaults_are_shared_and_contexts_are_not():
    xclust.set_config(working_memory=8)
    with xclust.config_context(working_memory=4), ThreadPoolExecutor(1) as pool:
        assert pool.submit(xclust.get_config).result().working_memory == 8


def test_a_context_overrides_only_what_it_names():
    with xclust.config_context(working_memory=4):
        xclust.set_config(working_memory=8, n_threads=3)
        assert (xclust.get_config().working_memory, xclust.get_config().n_threads) == (4, 3)
    assert xclust.get_config().working_memory == 8


@pytest.mark.parametrize(
    ("name", "value"),
    [("working_memory", value) for value in (0, -1, math.nan, math.inf, "1GB", True)]
    + [("n_threads", value) for value in (0, 1.5, True)]
    + [("progress", "yes"), ("fused_kernels", None), ("memory", 1)],
)
def test_bad_settings(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        xclust.set_config(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name), xclust.config_context(**{name: value}):
        pass
    assert xclust.get_config() == _config.Config()


@pytest.mark.parametrize("name", [*SLOW, "davies_bouldin"])
def test_any_budget_is_enough(name):
    with xclust.config_context(working_memory=1e-6, n_threads=np.int64(2)):
        found = CALLS[name](X[:12], LABELS[:12])
    assert_same(found, CALLS[name](X[:12], LABELS[:12]), 1e-5)


@pytest.mark.parametrize("name", SLOW)
@pytest.mark.parametrize(
    ("progress", "terminal", "delay", "shown"),
    [
        (True, False, 1e9, True),
        (False, True, 0, False),
        (None, False, 0, False),
        (None, True, 0, True),
        (None, True, 1e9, False),
    ],
)
def test_when_a_bar_is_shown(capsys, monkeypatch, name, progress, terminal, delay, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(_progress, "_DELAY", delay)
    threads = set(threading.enumerate())
    with xclust.config_context(progress=progress):
        CALLS[name](X, LABELS)
    out, err = capsys.readouterr()
    assert (out, "%|" in err, bool(err)) == ("", shown, shown)
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("name", SLOW)
def test_one_bar_stays_within_its_range(monkeypatch, name):
    moves, move = [], _progress._Bar.move
    monkeypatch.setattr(_progress._Bar, "move", lambda *args: moves.append(args) or move(*args))
    with xclust.config_context(progress=True, working_memory=0.1):
        if name == "KMeans":  # whose entry in CALLS also predicts, with a bar of its own
            xclust.KMeans(4, random_state=0).fit(X)
        else:
            CALLS[name](X, LABELS)
    bars, starts, widths = zip(*moves, strict=True)
    assert len(set(bars)) == 1
    assert min(starts) == 0
    assert 0.5 < max(np.add(starts, widths)) <= 1 + 1e-9


@pytest.mark.parametrize("name", SLOW)
@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("kernels", [False, "always"])
def test_ctrl_c_stops_promptly_and_leaves_nothing(monkeypatch, name, n_threads, streamed, kernels):
    owner, step = (Packed, "empty_points") if kernels else (Block, "read")  # what an engine does for each tile
    rows, labels = make("uniform", 4000, 24, 4)
    rows = xclust.stream(np.split(rows, 2)) if streamed else rows
    reads, read, interrupt_at = count(), getattr(owner, step), -1

    def interrupting(*args, **options):
        if next(reads) == interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return read(*args, **options)

    monkeypatch.setattr(owner, step, interrupting)
    with xclust.config_context(working_memory=0.5, n_threads=n_threads, progress=True, fused_kernels=kernels):
        CALLS[name](rows, labels)
        total, reads, before = next(reads), count(), (set(threading.enumerate()), threadpool_info())
        interrupt_at, handler = total // 2, signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                CALLS[name](rows, labels)
        finally:
            signal.signal(signal.SIGINT, handler)
    assert next(reads) < 0.75 * total
    assert set(threading.enumerate()) <= before[0]
    assert threadpool_info() == before[1]
    assert _progress._bar.get() is None


@pytest.mark.parametrize("method", ["predict", "transform", "nearest", "score"])
def test_the_bar_moves_within_a_single_block(monkeypatch, method):
    starts, move = [], _progress._Bar.move
    monkeypatch.setattr(_progress._Bar, "move", lambda *args: starts.append(args[1]) or move(*args))
    with xclust.config_context(progress=True, working_memory=0.1, fused_kernels=False):
        getattr(xclust.KMeans.from_centers(X[:100]), method)(X, *([2] if method == "nearest" else []))
    assert max(starts) > 0.5
