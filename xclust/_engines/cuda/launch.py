"""Launching a kernel, and giving up a variant of it that turns out not to compile."""

from collections.abc import Callable, Hashable
from typing import Any

from xclust._runtime.errors import KernelError


def is_passing(error: Exception) -> bool:
    """Whether memory or the driver failed, which may work the next time, and not the compiler.

    Triton reports either as a plain RuntimeError, so only the text can tell.
    """
    signs = ("out of memory", "cannot allocate memory", "cuda error", "triton error [cuda]")
    text = str(error).lower()
    return isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__ or any(map(text.__contains__, signs))


class Kernel:
    """Wraps a Triton function that the host launches, as `kernel[grid](...)`.

    Triton compiles each variant at its first launch, so a failure may come long after the probe. It costs one attempt.
    """

    def __init__(self, function: Any) -> None:
        self.function = function
        self.failures: dict[Hashable, str] = {}  # by variant

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        def launch(*args: Any, **options: Any) -> None:
            if self.failures and (failure := self.failures.get(self._variant(args, options))):
                raise KernelError(failure)
            try:
                # Triton 3.10 no longer fuses multiplies and adds unless it is asked to.
                self.function[grid](*args, enable_fp_fusion=True, **options)
            except Exception as error:
                failure = f"the kernel {self.function.fn.__name__} cannot run: {error}"
                if not is_passing(error):
                    self.failures[self._variant(args, options)] = failure
                raise KernelError(failure) from error

        return launch

    def _variant(self, args: tuple[Any, ...], options: dict[str, Any]) -> Hashable:
        """What a kernel is compiled for: its constants and options, and the type and device of each tensor."""
        constants = self.function.fn.__annotations__  # only `tl.constexpr` parameters are annotated

        def describe(name: str, value: Any) -> object:
            if hasattr(value, "device"):
                return value.dtype, value.device
            return value if name in constants else type(value)

        return *map(describe, self.function.arg_names, args), *options.items()
