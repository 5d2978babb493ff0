"""The decorators that compile functions with Numba, and every use of Numba's private cache API.

pyproject.toml caps Numba at the tested minor release. If the private classes are missing all the
same, kernels use Numba's public cache, which starts 0.4 s slower and needs a writable directory.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event

_COMPILER_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # it takes time to compile, and no kernel is passed as a value
    "fastmath": {"contract", "nsz", "arcp"},
}


def _create_cache_class() -> type | None:
    """Subclass Numba's function cache, or return None if its private API has changed."""
    try:
        from numba.core import caching
        from numba.core.runtime import rtsys

        class ReadOnlyCacheLocator(caching.UserProvidedCacheLocator):
            """Accepts `NUMBA_CACHE_DIR` even if it is read-only, as in a container."""

            def ensure_cache_path(self) -> None:
                if not Path(self.get_cache_path()).is_dir():
                    super().ensure_cache_path()

        class CacheImplementation(caching.CompileResultCacheImpl):
            _locator_classes = (
                ReadOnlyCacheLocator,
                *caching.CompileResultCacheImpl._locator_classes,
            )

        class KernelCache(caching.FunctionCache):
            _impl_class = CacheImplementation
            _load_overload = caching.FunctionCache._load_overload

            def load_overload(self, signature: Any, context: Any) -> Any:
                """Load compiled code without first importing the compiler's registries."""
                rtsys.initialize(context)
                return self._load_overload(signature, context)

            def save_overload(self, *arguments: Any) -> None:
                with suppress(OSError):  # a full or read-only disk only costs time
                    super().save_overload(*arguments)

    except ImportError, AttributeError:
        return None
    return KernelCache


_CACHE_CLASS = _create_cache_class()


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` with an on-disk cache, to run without the GIL.

    Indices are not bounds-checked, so callers validate their input.
    """
    dispatcher = numba.njit(**_COMPILER_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable
        if _CACHE_CLASS is None:
            dispatcher.enable_caching()
        else:
            dispatcher._cache = _CACHE_CLASS(function)
    return cast(Function, dispatcher)


def inline_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` to be inlined in a kernel's inner loop.

    It does no reference counting, so it cannot allocate arrays.
    """
    return cast(Function, numba.njit(_nrt=False, forceinline=True, **_COMPILER_OPTIONS)(function))


class _FirstCompilationListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback: Callable[[], None] | None = callback

    def on_start(self, event: event.Event) -> None:
        callback, self._callback = self._callback, None
        if callback:
            callback()

    def on_end(self, event: event.Event) -> None:
        pass


def notify_first_compilation(callback: Callable[[], None]) -> AbstractContextManager[object]:
    """Return a context that calls `callback` once, when a kernel is not in the cache."""
    return event.install_listener("numba:compile", _FirstCompilationListener(callback))
