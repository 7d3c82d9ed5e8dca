"""Evaluate a model on labelled articles."""

from .summary import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
