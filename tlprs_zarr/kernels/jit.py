"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):
    """Numba's cache, without loading all of its compiler first, which takes 0.2 s."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        # Numba holds its compiler's lock, so no other thread meets this stand-in.
        target_context.refresh = lambda: None
        try:
            return super().load_overload(sig, target_context)
        finally:
            del target_context.refresh


def _compile(function: Function, nogil: bool = True, **options: Any) -> Function:
    compiled: Any = numba.njit(nogil=nogil, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL."""
    return _compile(function)


def brief_kernel(function: Function) -> Function:
    """A kernel that keeps the GIL, since getting it back would take longer than its work."""
    return _compile(function, nogil=False)


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, so that they vectorise. NaN keeps its meaning."""
    # A call to another would reach one of two differently ordered copies: whichever loaded first.
    return _compile(function, fastmath={"reassoc", "contract", "nsz"}, forceinline=True)


def borrowing_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so need not count references in its inner loops."""
    return _compile(function, _nrt=False)


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """LLVM code for kernels to inline. They call it without the definition's first argument."""
    return intrinsic(definition)
