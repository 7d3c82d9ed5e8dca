"""The model store: immutable models by id, a log of promotions, updates and documents."""

from .backend import StoreError, StoreUnavailableError
from .index import Promotion, PromotionConflictError, StoredModel
from .model_store import RULES_DOCUMENT, ModelStore

__all__ = [
    "RULES_DOCUMENT",
    "ModelStore",
    "Promotion",
    "PromotionConflictError",
    "StoreError",
    "StoreUnavailableError",
    "StoredModel",
]
