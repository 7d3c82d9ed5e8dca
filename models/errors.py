"""Errors of training and of model files."""

from ..articles.errors import NewsdeskError


class ModelError(NewsdeskError):
    """A model file cannot be read or written, or its content is invalid."""


class TrainingError(NewsdeskError):
    """A model cannot be trained from this corpus, taxonomy or settings."""
