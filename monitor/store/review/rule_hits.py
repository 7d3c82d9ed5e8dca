"""The stories that each rule decided, and the editors' later decisions on them."""

from collections import defaultdict
from typing import NamedTuple

import orjson

from ....articles.records import AppliedRule
from ..sql import Sql


class RuleUsage(NamedTuple):
    rule: AppliedRule
    hit_count: int
    decisions: list[list[str]]
    """The labels of each decision that followed a hit."""


def record_hits(sql: Sql, first_seq: int, last_seq: int) -> None:
    """Record the rules that the live records from `first_seq` to `last_seq` name."""
    rows = sql.execute(
        """SELECT seq, story, timestamp_ms, record FROM labels
           WHERE seq BETWEEN ? AND ? AND traffic = 'live' AND instr(record, '"rules":')""",
        (first_seq, last_seq),
    )
    for seq, story, timestamp_ms, content in rows.fetchall():
        record = orjson.loads(content)
        for facet, facet_record in ({"": record} | record.get("facets", {})).items():
            for rule in facet_record.get("rules", ()):
                sql.execute(
                    "REPLACE INTO applied_rules VALUES (?, ?, ?, ?, ?)",
                    (facet, rule["id"], rule["when"], rule["action"], rule["label"]),
                )
                sql.execute(
                    "INSERT OR IGNORE INTO rule_hits VALUES (?, ?, ?, ?, ?)",
                    (facet, rule["id"], story, seq, timestamp_ms),
                )


def list_usages(sql: Sql, facet: str) -> list[RuleUsage]:
    """Return the rules of `facet` that decided a kept story, most hits first."""
    decisions = defaultdict(list)
    for rule_id, labels in sql.execute(
        """SELECT rule, labels FROM decisions CROSS JOIN rule_hits USING (story, facet)
           WHERE facet = ? AND decisions.timestamp_ms >= rule_hits.timestamp_ms""",
        (facet,),
    ):
        decisions[rule_id].append(orjson.loads(labels))
    rows = sql.execute(
        """SELECT rule, query, action, label, hit_count FROM applied_rules JOIN (
               SELECT rule, count(*) AS hit_count FROM rule_hits WHERE facet = ?1 GROUP BY rule
           ) USING (rule) WHERE facet = ?1 ORDER BY hit_count DESC""",
        (facet,),
    )
    return [
        RuleUsage(
            AppliedRule(id=rule_id, when=when, action=action, label=label),
            hit_count,
            decisions[rule_id],
        )
        for rule_id, when, action, label, hit_count in rows
    ]
