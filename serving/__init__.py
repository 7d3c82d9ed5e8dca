"""The prediction pipeline, the sources of its models, reloading and label metrics.

`load(model_or_project_file).classify(articles)` gives the records that a worker would publish.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .loader import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` does not load numba."""
    if name not in __all__:
        raise AttributeError(name)
    from .loader import load

    return load
