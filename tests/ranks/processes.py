"""Three real processes under Gloo on the loopback address. They live for a whole test run, since they start slowly."""

import functools
import importlib
import inspect
import multiprocessing
import os
import sys
import traceback
import warnings
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from unittest import mock

import pytest

N_RANKS = 3
PATIENCE = 300  # seconds, after which a rank counts as hanging


def on_ranks(body):
    """Makes a test of `body(rank, ...)`, which runs on every rank. What it returns must be equal on all."""

    @functools.wraps(body)
    def test(ranks, **arguments):
        results = ranks.run(body, arguments)
        assert results[1:] == results[:-1]

    rank, *others = inspect.signature(body).parameters.values()
    test.__signature__ = inspect.Signature([rank.replace(name="ranks"), *others])
    return test


class Ranks:
    def __init__(self, make_folder, on_stand_ins, count=N_RANKS):
        self.count = count
        self.make_folder = make_folder
        self.on_stand_ins = on_stand_ins
        self.pipes = []
        self.processes = []

    def run(self, body, arguments):
        if not self.processes:
            self.start()
        for pipe in self.pipes:
            pipe.send((body.__module__, body.__name__, arguments))
        results = []
        for rank, pipe in enumerate(self.pipes):
            failure, result = pipe.recv() if pipe.poll(PATIENCE) else ("It hangs.", None)
            if failure:
                self.stop()  # the others may be waiting for it
                pytest.fail(f"Rank {rank}: {failure}", pytrace=False)
            results.append(result)
        return results

    def start(self):
        context = multiprocessing.get_context("spawn")
        store = self.make_folder("ranks") / "store"
        for rank in range(self.count):
            ours, theirs = context.Pipe()
            self.pipes.append(ours)
            arguments = rank, self.count, store, theirs, self.on_stand_ins
            self.processes.append(context.Process(target=_serve, args=arguments))
            self.processes[-1].start()

    def stop(self):
        for process in self.processes:
            process.kill()
            process.join()
        self.pipes = []
        self.processes = []


def _serve(rank, count, store, pipe, on_stand_ins):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    import torch.distributed

    torch.distributed.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=PATIENCE), world_size=count, rank=rank
    )
    if on_stand_ins:
        from tests import stand_ins
        from tests.stand_ins import nccl

        stand_ins.install()
        nccl.install()
        torch.cuda.device(rank % 2).__enter__()
    while True:
        module, name, arguments = pipe.recv()
        try:
            body = getattr(importlib.import_module(module), name).__wrapped__
            with _using(arguments.get("backend")), warnings.catch_warnings(action="error"):
                pipe.send((None, body(rank, **arguments)))
        except BaseException:
            pipe.send((traceback.format_exc(), None))


@contextmanager
def _using(backend):
    from tests.conftest import _using

    with ExitStack() as stack:
        if backend is not None:
            stack.enter_context(_using(backend, stack.enter_context(pytest.MonkeyPatch.context())))
        yield


@contextmanager
def collectives():
    """Lists the bytes that this rank puts into each collective."""
    import torch.distributed

    sizes = []

    def counted(name, position):
        def call(*args, **options):
            sizes.append(args[position].nbytes)
            return original(*args, **options)

        original = getattr(torch.distributed, name)
        return mock.patch.object(torch.distributed, name, call)

    with counted("all_gather", 1), counted("all_reduce", 0), counted("broadcast", 0):
        yield sizes
