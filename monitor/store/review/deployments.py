"""Which models of a facet are in service, running as candidates, or were in service earlier."""

from typing import NamedTuple

from .. import models
from ..sql import Sql, get_time_ms

_CANDIDATE_TIMEOUT_MS = 60_000


class Deployment(NamedTuple):
    serving: list[str]
    candidates: dict[str, list[str]]
    """The models of each candidate topic whose worker is running."""
    earlier: list[str]
    """The latest first."""


def get_deployment(sql: Sql, traffic: str, facet: str) -> Deployment:
    row = sql.execute(
        """SELECT topic FROM (SELECT topic FROM labels WHERE role = 'served' AND traffic = ?
                              ORDER BY timestamp_ms DESC LIMIT 1)
           UNION ALL SELECT topic FROM cards WHERE role = 'served' LIMIT 1""",
        (traffic,),
    ).fetchone()
    if not row:
        return Deployment([], {}, [])
    (served_topic,) = row
    topics = [served_topic, *_list_running_topics(sql, served_topic, traffic)]
    candidates = models.get_serving_models(sql, topics, traffic, facet)
    serving = candidates.pop(served_topic)
    recent = sql.execute(
        """SELECT model FROM models WHERE topic = ? AND traffic = ? AND facet = ?
           ORDER BY last_seen_ms DESC LIMIT 6""",
        (served_topic, traffic, facet),
    )
    return Deployment(
        serving,
        {topic: model_ids for topic, model_ids in candidates.items() if model_ids},
        [model for (model,) in recent if model not in serving],
    )


def _list_running_topics(sql: Sql, served_topic: str, traffic: str) -> list[str]:
    """A candidate has stopped if it is silent after a served label that it had time to follow."""
    rows = sql.execute(
        f"""SELECT topic FROM (
                SELECT topic, max(active_ms) AS active_ms FROM (
                    SELECT topic, last_seen_ms AS active_ms FROM models WHERE traffic = :traffic
                    UNION ALL SELECT topic, timestamp_ms FROM cards WHERE :traffic = 'live')
                WHERE topic != :served_topic GROUP BY topic)
            WHERE NOT EXISTS (
                SELECT 1 FROM labels WHERE role = 'served' AND traffic = :traffic
                AND timestamp_ms BETWEEN active_ms + {_CANDIDATE_TIMEOUT_MS}
                                     AND :now_ms - {_CANDIDATE_TIMEOUT_MS})""",
        {"traffic": traffic, "served_topic": served_topic, "now_ms": get_time_ms()},
    )
    return [topic for (topic,) in rows]
