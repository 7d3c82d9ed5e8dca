"""The on-disk cache of compiled code. If it is corrupt or unwritable, the code is recompiled.

This module uses numba's private names, which is why numba's version is capped.
"""

import functools
import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import caching, config
from numba.core.runtime.nrt import rtsys
from platformdirs import user_cache_path

_CONFIG: Any = config


def hash_sources(package: Path) -> str:
    """Return a hash of every Python file in `package`, which names the cache directory.

    numba detects changes only in a function's own file, not in the functions or constants it uses.
    """
    sources = (path.read_bytes() for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


_ROOT = _CONFIG.CACHE_DIR or user_cache_path("newsdesk") / "compiled"
_CACHE_DIRECTORY = Path(_ROOT, hash_sources(Path(__file__).parents[1]))


class _Locator(caching.UserWideCacheLocator):
    """Accepts a read-only cache directory, which numba's own locators skip."""

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> _Locator:
        return cls(py_func, py_file)

    def get_cache_path(self) -> str:
        return str(_CACHE_DIRECTORY)

    def get_source_stamp(self) -> Any:
        return _CACHE_DIRECTORY.name


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_Locator,)

    def reduce(self, cres: Any) -> Any:
        """Keep only the environments that hold constants, which are all that compiled code needs.

        Loading imports the module of each environment, and numba's modules import scipy.
        """
        *parts, environments = super().reduce(cres)
        return (*parts, tuple(environment for environment in environments if environment.consts))


@functools.cache
def _announce_compilation() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("Compiling for this machine. It takes several seconds, once.", file=sys.stderr)


class Cache(caching.FunctionCache):
    _impl_class = _CacheImplementation

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # numba would first import all of its compiler and scipy, which loading does not need.
        rtsys.initialize(target_context)
        try:
            if (overload := self._load_overload(sig, target_context)) is not None:
                return overload
        except Exception:  # Unpickling a corrupt file can raise any exception.
            with suppress(OSError):
                self.flush()
        _announce_compilation()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # Saving also reads the index, which may be corrupt.
            super().save_overload(sig, data)
