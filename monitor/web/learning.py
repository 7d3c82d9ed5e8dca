"""What the page displays from the model store: the learner's status and the promotion log."""

import orjson

from ...serving.store import ModelStore, StoreError
from .overview import Json

_MAX_LOG_ENTRIES = 100


def describe_store(store: ModelStore, facet_name: str) -> Json:
    """Return the learner's status for a facet and its log, newest first. May raise StoreError."""
    # Until a worker publishes its card, the first facet has no name.
    facet_name = facet_name or next(iter(store.list_facets()), "")
    entries = [
        {
            "at": entry.time.timestamp() * 1000,
            "model": entry.model_id,
            "action": entry.action,
            "author": entry.author,
            "reason": entry.reason,
        }
        for entry in reversed(store.read_log(facet_name)[-_MAX_LOG_ENTRIES:])
    ]
    return {"learning": _read_status(store, facet_name) if facet_name else None, "log": entries}


def _read_status(store: ModelStore, facet_name: str) -> Json | None:
    name = f"learning/{facet_name}.json"
    try:
        return orjson.loads(store.read_document(name) or b"null")
    except orjson.JSONDecodeError as error:
        raise StoreError(f"the model store's {name} is invalid: {error}") from None


def list_alerts(store: ModelStore) -> list[str]:
    """Return a message for each problem of the learner, or for an unreadable store."""
    try:
        statuses = {name: _read_status(store, name) or {} for name in store.list_facets()}
    except StoreError as error:
        return [f"The model store cannot be read: {error}"]
    alerts = []
    for name, status in statuses.items():
        if status.get("state") == "suspended":
            alerts.append(
                f"Learning is suspended for {name}: its updates lowered the accuracy, "
                "so the model labels without them."
            )
        if (retraining := status.get("last_retraining")) and retraining["outcome"] == "failed":
            alerts.append(f"The last retraining of {name} failed: {retraining['detail']}")
    return alerts
