# Sums over the workers of a job. A ratio is a quotient of summed counters, never a mean of
# ratios, and `> 0` on its denominator leaves it absent until there is data.
groups:
  - name: newsdesk-flow
    rules:
      - record: job_outcome:newsdesk_articles:rate5m
        expr: sum by (job, traffic, outcome) (rate(newsdesk_articles_total[5m]))

      - record: job_le:newsdesk_latency_seconds_bucket:rate5m
        expr: sum by (job, traffic, le) (rate(newsdesk_latency_seconds_bucket[5m]))

      - record: job:newsdesk_latency_seconds:p99_5m
        expr: histogram_quantile(0.99, job_le:newsdesk_latency_seconds_bucket:rate5m) >= 0

      # During a rebalance, two workers can report the same partition.
      - record: job_topic:newsdesk_consumer_lag:sum
        expr: sum by (job, topic) (max by (job, topic, partition) (newsdesk_consumer_lag))

      - record: job:newsdesk_dead_letters:ratio_15m
        expr: |
          sum by (job, traffic) (increase(newsdesk_articles_total{outcome="dead_letter"}[15m]))
          / (sum by (job, traffic) (increase(newsdesk_articles_total[15m])) > 0)

      - record: job_cause:newsdesk_dead_letters:increase15m
        expr: sum by (job, traffic, cause) (increase(newsdesk_dead_letters_total[15m]))

  # Each facet has its own series. Those of the first facet have no label `facet`.
  - name: newsdesk-quality
    interval: 1m
    rules:
      - record: job:newsdesk_checked:increase3h
        expr: sum by (job, facet, traffic) (increase(newsdesk_checked_total[3h]))

      - record: job:newsdesk_accuracy:ratio_3h
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_checked_total{result="correct"}[3h]))
          / (job:newsdesk_checked:increase3h > 0)

      - record: job:newsdesk_accuracy:ratio_7d
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_checked_total{result="correct"}[7d]))
          / (sum by (job, facet, traffic) (increase(newsdesk_checked_total[7d])) > 0)

      - record: job_label:newsdesk_class_accuracy:ratio_3h
        expr: |
          sum by (job, facet, traffic, label) (increase(newsdesk_class_checked_total{result="correct"}[3h]))
          / (sum by (job, facet, traffic, label) (increase(newsdesk_class_checked_total[3h])) > 0)

      - record: job_level:newsdesk_level_accuracy:ratio_3h
        expr: |
          sum by (job, facet, traffic, level) (increase(newsdesk_level_checked_total{result="correct"}[3h]))
          / (sum by (job, facet, traffic, level) (increase(newsdesk_level_checked_total[3h])) > 0)

      # An uncalibrated model exports no confidence. `and` drops the estimate once one is loaded.
      - record: job:newsdesk_confidence_count:increase3h
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_confidence_count[3h]))
          and on (job, facet) newsdesk_confidence_count

      # The next three rules apply the formulas of models/labels/estimate.py across all workers.
      - record: job:newsdesk_known_stories:ratio_3h
        expr: |
          clamp(
            3 * sum by (job, facet, traffic) (increase(newsdesk_typicality_total[3h]))
            / (job:newsdesk_confidence_count:increase3h > 0) - 0.5, 0, 1)

      - record: job:newsdesk_estimated_accuracy:ratio_3h
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_confidence_sum[3h]))
          / job:newsdesk_confidence_count:increase3h * job:newsdesk_known_stories:ratio_3h

      - record: job:newsdesk_estimated_accuracy:ratio_7d
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_confidence_sum[7d]))
          / (sum by (job, facet, traffic) (increase(newsdesk_confidence_count[7d])) > 0)
          * clamp(
            3 * sum by (job, facet, traffic) (increase(newsdesk_typicality_total[7d]))
            / sum by (job, facet, traffic) (increase(newsdesk_confidence_count[7d])) - 0.5, 0, 1)
          and on (job, facet) newsdesk_confidence_count

      - record: job:newsdesk_unknown_words:ratio_3h
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_unknown_words_total[3h]))
          / (sum by (job, facet, traffic) (increase(newsdesk_words_total[3h])) > 0)

      - record: job:newsdesk_unknown_words:ratio_7d
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_unknown_words_total[7d]))
          / (sum by (job, facet, traffic) (increase(newsdesk_words_total[7d])) > 0)

      # Messages are counted once for all facets.
      - record: job:newsdesk_rule_decisions:ratio_3h
        expr: |
          sum by (job, facet, traffic) (increase(newsdesk_rule_decisions_total[3h]))
          / on (job, traffic) group_left () (
            sum by (job, traffic) (increase(newsdesk_articles_total{outcome=~"(un)?labelled"}[3h])) > 0)

      - record: job_label:newsdesk_labels:increase3h
        expr: sum by (job, facet, traffic, label) (increase(newsdesk_labels_total[3h]))

      - record: job_label:newsdesk_expected_labels:increase3h
        expr: sum by (job, facet, traffic, label) (increase(newsdesk_expected_labels_total[3h]))

      # Same formula as newsdesk_label_drift_ratio: the fraction of labels in excess of the expected
      # count plus two standard deviations of sampling noise.
      - record: job:newsdesk_label_drift:ratio_3h
        expr: |
          sum by (job, facet, traffic) (clamp_min(
            job_label:newsdesk_labels:increase3h
            - job_label:newsdesk_expected_labels:increase3h
            - 2 * sqrt(job_label:newsdesk_expected_labels:increase3h + 1), 0))
          / (sum by (job, facet, traffic) (job_label:newsdesk_labels:increase3h) > 0)
