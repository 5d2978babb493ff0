"""Importing a package's public names on first use, which keeps start-up fast."""

from collections.abc import Callable

import lazy_loader

from pathseg.utils.process_state import preserve_process_state


def attach_lazy_exports(
    package_name: str, init_path: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """Return `__getattr__`, `__dir__` and `__all__` for the names in a package's `__init__.pyi`.

    `init_path` is the package's `__file__`. The warning filters and environment variables that a
    name's dependencies add on import are removed again.
    """
    import_name, list_names, public_names = lazy_loader.attach_stub(package_name, init_path)
    return preserve_process_state()(import_name), list_names, public_names
