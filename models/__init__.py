"""Text to features to labels: `train` or `load` a model, then `model.classify(articles)`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import train
    from .integrations.estimator import NewsClassifier
    from .model import Model, load
    from .settings import TrainingSettings

__all__ = ["Model", "NewsClassifier", "TrainingSettings", "load", "train"]
_MODULE_BY_NAME = {
    "Model": "model",
    "NewsClassifier": "integrations.estimator",
    "TrainingSettings": "settings",
    "load": "model",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    """Import `name` lazily, so that `--help` loads no numba and the worker no training code."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)
