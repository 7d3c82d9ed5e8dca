"""The statistics of one facet that the page displays. They contain no story text."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

from ...models.labels.significance import compare_paired_counts
from ..policy.final_labels import FinalLabelResolver
from ..store import models
from ..store.review import activity, deployments, statistics
from ..store.review.statistics import Proportion
from ..store.sql import FIRST_FACET, Sql

Json = dict[str, Any]

_MAX_MIX_LABELS = 8
_MAX_STATUSES = 20
_MAX_UNUSABLE_CORRECTIONS = 10


def build_overview(sql: Sql, traffic: str, facet: str = FIRST_FACET) -> Json:
    serving, candidates, earlier = deployments.get_deployment(sql, traffic, facet)
    roles = dict.fromkeys(serving, "in service")
    for topic, model_ids in candidates.items():
        roles |= {model: f"candidate on {topic}" for model in model_ids if model not in roles}
    roles |= {model: "earlier" for model in earlier if model not in roles}
    estimated = statistics.estimate_recent_accuracy(sql, "served", traffic, serving, facet)
    cards = filter(None, (models.get_card(sql, model) for model in serving))
    is_multi_label = any(card.scheme.multi_label for card in cards)
    return {
        "serving": serving,
        **_compute_accuracies(sql, traffic, serving, facet),
        "micro_f1": statistics.compute_audit_micro_f1(sql, traffic, serving, facet)
        if is_multi_label
        else None,
        "calibrated": all(models.is_calibrated(sql, model) for model in serving),
        "estimated": estimated and {"ratio": estimated[0], "total": estimated[1]},
        "rates": activity.compute_rates(sql, traffic),
        "latency": activity.compute_latency(sql, traffic),
        "mix": _compute_mix(sql, traffic, facet),
        "confusions": [
            {"given": predicted, "truth": truth, "count": count}
            for predicted, truth, count in statistics.count_confusions(sql, traffic, serving, facet)
        ],
        "models": [
            {"model": model, "role": role, **_compute_accuracies(sql, traffic, [model], facet)}
            for model, role in roles.items()
        ],
        "comparisons": [*_compare_models(sql, traffic, serving, roles.keys() - {*serving}, facet)],
        "hidden": sort_by_count(statistics.count_hidden(sql, traffic))[:_MAX_STATUSES],
        "unscored": statistics.count_unscored(sql, traffic, facet),
        "unusable": statistics.list_unusable(sql, traffic, facet, _MAX_UNUSABLE_CORRECTIONS),
        "unknown": statistics.count_unknown_labels(sql, traffic, serving, facet),
    }


def _compute_mix(sql: Sql, traffic: str, facet: str) -> Json:
    """Count the latest records by label, under today's label names."""
    resolver, counts, total = FinalLabelResolver(sql), Counter[str](), 0
    for model, labels, count in statistics.count_predictions(sql, traffic, facet):
        for label in resolver.rename_labels(labels, model, facet) or [""]:
            counts[label] += count
        total += count
    return {
        "labels": sort_by_count(counts)[:_MAX_MIX_LABELS],
        "distinct": len(counts),
        "total": total,
    }


def _compare_models(
    sql: Sql, traffic: str, serving: Collection[str], other_models: Collection[str], facet: str
) -> Iterator[Json]:
    """Test significance on audited stories only: other reviews favour the served model's errors."""
    agreements = {
        pair[1:]: proportion
        for pair, proportion in statistics.compute_agreements(sql, traffic, facet).items()
    }
    for model in sorted(other_models):
        for baseline_model in serving:
            audit, all_reviews = (
                statistics.count_paired_results(sql, traffic, model, baseline_model, sample, facet)
                for sample in statistics.SAMPLES
            )
            agreement = agreements.get((model, baseline_model)) or agreements.get(
                (baseline_model, model)
            )
            if all_reviews.stories or agreement:
                verdict, p_value = compare_paired_counts(audit.gained, audit.lost)
                yield {
                    "model": model,
                    "against": baseline_model,
                    "verdict": verdict,
                    "p_value": p_value,
                    "audit": audit._asdict(),
                    "all": all_reviews._asdict(),
                    "agreement": agreement and describe_proportion(agreement),
                }


def sort_by_count(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _compute_accuracies(sql: Sql, traffic: str, model_ids: list[str], facet: str) -> Json:
    return {
        sample: describe_proportion(
            statistics.compute_accuracy(sql, traffic, model_ids, sample, facet)
        )
        for sample in statistics.SAMPLES
    }


def describe_proportion(proportion: Proportion) -> Json | None:
    if not proportion.total:
        return None
    return {"ratio": proportion.ratio, "total": proportion.total, "interval": proportion.interval}
