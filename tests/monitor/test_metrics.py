from newsdesk.models.labels.estimate import estimate_accuracy
from newsdesk.monitor.metrics import MonitorCollector


def collect_samples(store):
    families = MonitorCollector(
        store.database, store.settings, list(store.ingesters.values())[:3]
    ).collect()
    return [sample for family in families for sample in family.samples]


def test_counts_start_at_zero_and_ratios_are_absent_without_data(store):
    store.add_label("a")
    ratios = {
        sample.name: sample.value
        for sample in collect_samples(store)
        if sample.name.endswith("_ratio")
    }
    assert ratios == {"newsdesk_monitor_estimated_accuracy_ratio": 0.9}
    counts = [
        sample.value
        for sample in collect_samples(store)
        if sample.name.endswith(("reviewed_stories", "_total"))
    ]
    assert sorted(counts) == [0] * 12 + [1]


def test_only_the_ten_latest_models_have_series(store):
    for number in range(50):
        store.add_label(f"story {number}", model=f"{number}")
    models = {
        sample.labels["model"] for sample in collect_samples(store) if "model" in sample.labels
    }
    assert models == {f"{number}" for number in range(40, 50)}


def test_estimated_accuracy_depends_on_typicality_and_requires_calibration(store):
    store.ingest(store.make_label("a", typicality=0.5), store.make_label("b", typicality=0.0))
    assert store.get_overview()["estimated"]["ratio"] == estimate_accuracy(0.9, 0.25) < 0.6
    store.add_model_card("old", ["sport"], calibrated=False)
    assert (store.get_overview()["estimated"], store.get_overview()["calibrated"]) == (None, False)
    assert not [sample for sample in collect_samples(store) if "estimated" in sample.name]
    assert sorted(store.refill_queue("unsure")) == ["a", "b"]


def test_each_facet_has_its_own_series(store):
    tags = {"label": "oil", "confidence": 0.8, "alternatives": [], "model": "tagger"}
    store.add_model_card("old", ["sport"], facet="section", facets=("section", "tags"))
    store.add_label("a", facets={"tags": tags})
    store.ingest(
        store.make_correction("a", "sport"), store.make_correction("a", "gas", facet="tags")
    )
    accuracies = {
        (sample.labels["facet"], sample.labels["model"]): sample.value
        for sample in collect_samples(store)
        if sample.name == "newsdesk_monitor_accuracy_ratio"
    }
    assert accuracies == {("section", "old"): 1, ("tags", "tagger"): 0}
