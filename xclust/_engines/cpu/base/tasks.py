"""Cutting a pass into tasks for the threads."""

from collections.abc import Callable
from typing import TypeVar

from xclust._arrays.libraries import Array, memory_budget
from xclust._runtime.progress import steps
from xclust._runtime.threads import share_out, team_size

R = TypeVar("R")

# Durations are in nanoseconds, roughly guessed. They decide only how work is cut, never a result.
_SHORTEST_TASK = 100e3  # a shorter one would not repay waking a thread and waiting for it
_AMPLE_TASK = 500e3  # beyond this, cutting finer costs little and evens out the threads' loads
_LONGEST_TASK = 30e6  # Ctrl-C and the progress bar wait for a task to end
_TASKS_PER_THREAD = 8
_AMPLE_SCRATCH = 2**22  # bytes


def threads_for(time: float) -> int:
    """How many threads gain by sharing work of this duration."""
    return min(team_size(), int(time / _SHORTEST_TASK)) if time >= 2 * _SHORTEST_TASK else 1


def in_parallel(
    function: Callable[[int, int], R], n_items: int, item_time: float, *, most: int | None = None, tracked: bool = False
) -> list[R]:
    """Call `function(start, stop)` on stretches of at `most` so many items, each item taking about `item_time` ns.

    The cuts depend on the number of threads, so an item's result must not depend on its stretch. `tracked` stretches
    move the progress bar.
    """
    total = n_items * item_time
    if total < 2 * _SHORTEST_TASK and n_items <= (most or n_items):
        return [function(0, n_items)]
    n_threads = threads_for(total)
    each = min(total / (n_threads * _AMPLE_TASK), _TASKS_PER_THREAD) if n_threads > 1 else 1
    each = max(each, total / (n_threads * _LONGEST_TASK), 1)
    n_tasks = max(min(n_threads * int(each), n_items), -(-n_items // (most or n_items)))

    def run(task: int) -> R:
        return function(task * n_items // n_tasks, (task + 1) * n_items // n_tasks)

    return share_out(run, range(n_tasks), report=steps(n_tasks) if tracked else None)


def scratch_bytes(like: Array) -> int:
    """The size that each of a thread's few scratch arrays may have. More threads get less each."""
    return min(_AMPLE_SCRATCH, memory_budget(like) // (8 * team_size()))
