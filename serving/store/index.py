"""The store's index: its models and each facet's promotions, which change in one atomic write."""

from datetime import datetime
from typing import Literal

import msgspec

from .backend import StoreError

FORMAT_VERSION = 1


class PromotionConflictError(StoreError):
    """Another promotion or rollback has replaced the expected one."""


class StoredModel(msgspec.Struct, frozen=True):
    id: str
    added: datetime
    method: str
    article_count: int
    class_count: int
    accuracy: float | None
    micro_f1: float | None = None
    """Set for a multi-label model, whose `accuracy` is that of exact label sets."""


class Promotion(msgspec.Struct, frozen=True):
    """An entry of a facet's log. The last entry points to the current model."""

    facet: str
    sequence: int
    """The position in the facet's log, from 1."""
    model_id: str
    action: Literal["promote", "rollback"]
    time: datetime
    author: str
    reason: str


class Index(msgspec.Struct):
    version: int = FORMAT_VERSION
    models: dict[str, StoredModel] = {}
    """In the order in which they were added."""
    logs: dict[str, list[Promotion]] = {}

    def get_current(self, facet: str) -> Promotion | None:
        return log[-1] if (log := self.logs.get(facet)) else None

    def get_rollback_stack(self, facet: str) -> list[str]:
        """Return the ids that successive rollbacks restore, last first, then the current id."""
        stack: list[str] = []
        for entry in self.logs.get(facet, ()):
            if entry.action == "rollback":
                del stack[-1:]
            if stack[-1:] != [entry.model_id]:
                stack.append(entry.model_id)
        return stack

    def remove_old_models(self, limit: int) -> list[str]:
        """Remove the entries of old models, and return their ids.

        Keep the top `limit` models of each facet's rollback stack, and the `limit` newest of the
        models on no stack. Rejected candidates therefore never evict a rollback target.
        """
        stacks = [self.get_rollback_stack(facet) for facet in self.logs]
        promoted_ids = {model_id for stack in stacks for model_id in stack}
        candidates = [model_id for model_id in self.models if model_id not in promoted_ids]
        kept_ids = {model_id for ids in (*stacks, candidates) for model_id in ids[-limit:]}
        kept_ids.update(list(self.models)[-1:])  # It may be an old model that was just added again.
        removed_ids = [model_id for model_id in self.models if model_id not in kept_ids]
        for model_id in removed_ids:
            del self.models[model_id]
        return removed_ids
