from benchmarks.speed.rounds import CPU, RATE, Results, run_interleaved


def test_alternate_rounds_run_in_reverse_order():
    order = []
    run_interleaved({name: lambda name=name: order.append(name) or {} for name in "abc"}, 3)
    assert "".join(order) == "abccbaabc"


def test_ratios_are_computed_per_round_and_higher_is_better():
    def build_rounds(*costs):
        return [{CPU: cost, RATE: 1e6 / cost} for cost in costs]

    results = Results({"ours": build_rounds(10, 40, 20), "theirs": build_rounds(50, 80, 60)})
    for metric in CPU, RATE:
        assert results.compare("Work", metric, "ours", "theirs").ratio == "3× (2–5)"
    assert results.compare("Work", CPU, "ours", "theirs", 3).target == "3×, met"
    assert results.compare("Work", CPU, "ours", "theirs", 4).target == "4×, **missed**"
    assert results.summarise("Work", CPU, "ours", 15).target == "15 µs, **missed**"
