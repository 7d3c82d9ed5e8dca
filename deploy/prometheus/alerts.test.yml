# For `promtool test rules`. In each test, job "a" must alert; the other series are near misses.
rule_files: [recording.yml, alerts.yml]
evaluation_interval: 1m
group_eval_order: [newsdesk-flow, newsdesk-quality, newsdesk-flow-alerts, newsdesk-quality-alerts]

tests:
  - name: a process is missed only after a restart's time
    interval: 1m
    input_series:
      - {series: 'up{job="newsdesk-worker", instance="1"}', values: 1x4 stale}
      - {series: 'up{job="newsdesk-worker", instance="2"}', values: 0x15}
      - {series: 'up{job="newsdesk-monitor"}', values: 1x4 0x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 6m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="NewsdeskNoWorker"}', value: 1}
          - {labels: '{alertname="NewsdeskMonitorDown"}', value: 1}

  - name: a worker is stalled when messages wait, not when it is idle or busy
    interval: 1m
    input_series:
      - {series: 'newsdesk_consumer_lag{job="a", instance="1"}', values: 5x10}
      - {series: 'newsdesk_articles_total{job="a", instance="1"}', values: 70x10}
      - {series: 'newsdesk_consumer_lag{job="idle", instance="1"}', values: 0x10}
      - {series: 'newsdesk_articles_total{job="idle", instance="1"}', values: 70x10}
      - {series: 'newsdesk_consumer_lag{job="busy", instance="1"}', values: 5x10}
      - {series: 'newsdesk_articles_total{job="busy", instance="1"}', values: 0+9x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskWorkerStalled"})
        eval_time: 10m
        exp_samples: &only_a [{labels: '{job="a"}', value: 1}]

  - name: silence matters in an hour that is busy on other days
    interval: 5m
    input_series:
      - {series: 'newsdesk_articles_total{job="a", traffic="live"}', values: 0+9x20 180x280}
      - {series: 'newsdesk_articles_total{job="night", traffic="live"}', values: 0+1x20 20x280}
      - {series: 'newsdesk_articles_total{job="busy", traffic="live"}', values: 0+9x301}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskSilence"})
        eval_time: 25h
        exp_samples: *only_a

  - name: lag is summed over partitions, each counted once
    interval: 1m
    input_series:
      - {series: 'newsdesk_consumer_lag{job="a", instance="1", partition="0"}', values: 600x20}
      - {series: 'newsdesk_consumer_lag{job="a", instance="2", partition="1"}', values: 600x20}
      - {series: 'newsdesk_consumer_lag{job="b", instance="1", partition="0"}', values: 600x20}
      - {series: 'newsdesk_consumer_lag{job="b", instance="2", partition="0"}', values: 600x20}
      - {series: 'newsdesk_monitor_consumer_lag{job="a"}', values: 20000x20}
      - {series: 'newsdesk_monitor_consumer_lag{job="b"}', values: 20000x9 0x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskLag"})
        eval_time: 20m
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskMonitorBehind"})
        eval_time: 20m
        exp_samples: *only_a

  - name: latency and dead letters count for live traffic alone
    interval: 1m
    input_series:
      - {series: 'newsdesk_latency_seconds_bucket{job="a", traffic="live", le="1"}', values: 0+90x15}
      - {series: 'newsdesk_latency_seconds_bucket{job="a", traffic="live", le="30"}', values: 0+99x15}
      - {series: 'newsdesk_latency_seconds_bucket{job="a", traffic="live", le="+Inf"}', values: 0+99x15}
      - {series: 'newsdesk_latency_seconds_bucket{job="b", traffic="live", le="1"}', values: 0+99x15}
      - {series: 'newsdesk_latency_seconds_bucket{job="b", traffic="live", le="+Inf"}', values: 0+99x15}
      - {series: 'newsdesk_latency_seconds_bucket{job="b", traffic="replay", le="30"}', values: 0x15}
      - {series: 'newsdesk_latency_seconds_bucket{job="b", traffic="replay", le="+Inf"}', values: 0+99x15}
      - {series: 'newsdesk_articles_total{job="a", traffic="live", outcome="labelled"}', values: 0+95x15}
      - {series: 'newsdesk_articles_total{job="a", traffic="live", outcome="dead_letter"}', values: 0+5x15}
      - {series: 'newsdesk_articles_total{job="b", traffic="live", outcome="labelled"}', values: 0+999x15}
      - {series: 'newsdesk_articles_total{job="b", traffic="live", outcome="dead_letter"}', values: 0+1x15}
      - {series: 'newsdesk_articles_total{job="b", traffic="replay", outcome="dead_letter"}', values: 0+99x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskLatency"})
        eval_time: 15m
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskDeadLetters"})
        eval_time: 15m
        exp_samples: *only_a

  - name: a failed swap is reported while it is recent
    interval: 1m
    input_series:
      - {series: 'newsdesk_model_swap_failures_total{job="a"}', values: 0x4 1x5}
      - {series: 'newsdesk_model_swap_failures_total{job="b"}', values: 3x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskModelSwapFailed"})
        eval_time: 10m
        exp_samples: *only_a

  - name: one good article refused, or one request failed, is reported
    interval: 1m
    input_series:
      - {series: 'newsdesk_dead_letters_total{job="a", traffic="live", cause="too_large"}', values: 0x4 1x5}
      - {series: 'newsdesk_dead_letters_total{job="b", traffic="live", cause="malformed"}', values: 0x4 1x5}
      - {series: 'newsdesk_dead_letters_total{job="b", traffic="live", cause="internal"}', values: 3x10}
      - {series: 'newsdesk_http_requests_total{job="a", status="500"}', values: _x5 1x5}
      - {series: 'newsdesk_http_requests_total{job="b", status="400"}', values: 0+9x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskArticlesRefused"})
        eval_time: 10m
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskServeErrors"})
        eval_time: 10m
        exp_samples: *only_a

  # promtool's clock starts at 0, so earlier timestamps are negative.
  - name: a model is old after 90 days, and a feed is failing or stale but not both
    interval: 1m
    input_series:
      - {series: 'newsdesk_model_trained_timestamp_seconds{job="a"}', values: -8000000x20}
      - {series: 'newsdesk_model_trained_timestamp_seconds{job="b"}', values: -7000000x20}
      - {series: 'newsdesk_feed_last_success_timestamp_seconds{feed="failing"}', values: -200000x20}
      - {series: 'newsdesk_feed_newest_item_timestamp_seconds{feed="failing"}', values: -200000x20}
      - {series: 'newsdesk_feed_last_success_timestamp_seconds{feed="stale"}', values: 0+60x20}
      - {series: 'newsdesk_feed_newest_item_timestamp_seconds{feed="stale"}', values: -200000x20}
      - {series: 'newsdesk_feed_last_success_timestamp_seconds{feed="restarted"}', values: 0x17 -200000x2}
      - {series: 'newsdesk_feed_newest_item_timestamp_seconds{feed="restarted"}', values: -90000x20}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskModelOld"})
        eval_time: 20m
        exp_samples: *only_a
      - expr: count by (feed) (ALERTS{alertstate="firing", alertname="NewsdeskFeedFailing"})
        eval_time: 20m
        exp_samples: [{labels: '{feed="failing"}', value: 1}]
      - expr: count by (feed) (ALERTS{alertstate="firing", alertname="NewsdeskFeedStale"})
        eval_time: 20m
        exp_samples: [{labels: '{feed="stale"}', value: 1}]

  - name: an optional service is missed when it is gone, not when it has moved
    interval: 1m
    input_series:
      - {series: 'up{job="newsdesk-feed", instance="1"}', values: 1x4 stale}
      - {series: 'up{job="newsdesk-serve", instance="1"}', values: 1x4 stale}
      - {series: 'up{job="newsdesk-serve", instance="2"}', values: _x5 1x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskServiceGone"})
        eval_time: 15m
        exp_samples: [{labels: '{job="newsdesk-feed"}', value: 1}]

  - name: the final topic is behind when its backlog never clears
    interval: 1m
    input_series:
      - {series: 'newsdesk_monitor_unpublished_stories{job="a"}', values: 200x20}
      - {series: 'newsdesk_monitor_unpublished_stories{job="b"}', values: 200x13 0 200x5}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskFinalLabelsBehind"})
        eval_time: 20m
        exp_samples: *only_a

  - name: accuracy falls from 90% to 60%, which is noise in a sample of a few articles
    interval: 5m
    input_series:
      - {series: 'newsdesk_checked_total{job="a", traffic="live", result="correct"}', values: 0+90x143 12960+60x36}
      - {series: 'newsdesk_checked_total{job="a", traffic="live", result="wrong"}', values: 0+10x143 1440+40x36}
      - {series: 'newsdesk_checked_total{job="few", traffic="live", result="correct"}', values: 0+90x143 12960+0.3x36}
      - {series: 'newsdesk_checked_total{job="few", traffic="live", result="wrong"}', values: 0+10x143 1440+0.2x36}
      - {series: 'newsdesk_confidence_sum{job="a", traffic="live"}', values: 0+90x143 12960+60x36}
      - {series: 'newsdesk_confidence_count{job="a", traffic="live"}', values: 0+100x180}
      - {series: 'newsdesk_typicality_total{job="a", traffic="live"}', values: 0+50x180}
      - {series: 'newsdesk_typicality_total{job="steady", traffic="live"}', values: 0+50x180}
      - {series: 'newsdesk_labels_total{job="a", traffic="live"}', values: 0+100x180}
      - {series: 'newsdesk_labels_total{job="steady", traffic="live"}', values: 0+100x180}
      - {series: 'newsdesk_confidence_sum{job="steady", traffic="live"}', values: 0+60x180}
      - {series: 'newsdesk_confidence_count{job="steady", traffic="live"}', values: 0+100x180}
      - {series: 'newsdesk_unknown_words_total{job="a", traffic="live"}', values: 0+50x143 7200+600x36}
      - {series: 'newsdesk_words_total{job="a", traffic="live"}', values: 0+1000x180}
      - {series: 'newsdesk_unknown_words_total{job="steady", traffic="live"}', values: 0+400x180}
      - {series: 'newsdesk_words_total{job="steady", traffic="live"}', values: 0+1000x180}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskAccuracyFalling"})
        eval_time: 15h
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskEstimatedAccuracyFalling"})
        eval_time: 15h
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskVocabularyDrift"})
        eval_time: 15h
        exp_samples: *only_a

  - name: stories that fit no class lower the estimate, and alert unless they are few
    interval: 1m
    input_series:
      - {series: 'newsdesk_confidence_count{job="a", traffic="live"}', values: 0+100x20}
      - {series: 'newsdesk_confidence_sum{job="a", traffic="live"}', values: 0+75x20}
      - {series: 'newsdesk_typicality_total{job="a", traffic="live"}', values: 0+36x20}
      - {series: 'newsdesk_confidence_count{job="usual", traffic="live"}', values: 0+100x20}
      - {series: 'newsdesk_typicality_total{job="usual", traffic="live"}', values: 0+48x20}
      - {series: 'newsdesk_confidence_count{job="few", traffic="live"}', values: 0+2x20}
      - {series: 'newsdesk_typicality_total{job="few", traffic="live"}', values: 0+0.5x20}
      - {series: 'newsdesk_confidence_count{job="now uncalibrated", traffic="live"}', values: 0+100x17 stale}
      - {series: 'newsdesk_confidence_sum{job="now uncalibrated", traffic="live"}', values: 0+75x17 stale}
      - {series: 'newsdesk_typicality_total{job="now uncalibrated", traffic="live"}', values: 0+36x17 stale}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskUnknownSection"})
        eval_time: 20m
        exp_samples: *only_a
      - expr: sum by (job) (round(1e4 * job:newsdesk_estimated_accuracy:ratio_3h))
        eval_time: 20m
        exp_samples: &estimate [{labels: '{job="a"}', value: 4350}]
      - expr: sum by (job) (round(1e4 * job:newsdesk_estimated_accuracy:ratio_7d))
        eval_time: 20m
        exp_samples: *estimate

  - name: an audit below the estimate matters for the model in use
    interval: 1m
    input_series:
      - {series: 'newsdesk_model_info{job="w", model="a"}', values: 1x20}
      - {series: 'newsdesk_model_info{job="w", model="good"}', values: 1x20}
      - {series: 'newsdesk_confidence_sum{job="w", traffic="live"}', values: 0+90x20}
      - {series: 'newsdesk_confidence_count{job="w", traffic="live"}', values: 0+100x20}
      - {series: 'newsdesk_typicality_total{job="w", traffic="live"}', values: 0+50x20}
      - {series: 'newsdesk_monitor_accuracy_bound_ratio{model="a", sample="audit", bound="upper"}', values: 0.8x20}
      - {series: 'newsdesk_monitor_accuracy_bound_ratio{model="retired", sample="audit", bound="upper"}', values: 0.8x20}
      - {series: 'newsdesk_monitor_accuracy_bound_ratio{model="good", sample="audit", bound="upper"}', values: 0.9x20}
      - {series: 'newsdesk_monitor_accuracy_bound_ratio{model="good", sample="all", bound="upper"}', values: 0.4x20}
    promql_expr_test:
      - expr: count by (model) (ALERTS{alertstate="firing", alertname="NewsdeskAuditBelowEstimate"})
        eval_time: 20m
        exp_samples: [{labels: '{model="a"}', value: 1}]

  - name: drift is judged over all workers, and not on a handful of articles
    interval: 1m
    input_series:
      - {series: 'newsdesk_labels_total{job="a", traffic="live", label="x"}', values: 0+90x20}
      - {series: 'newsdesk_labels_total{job="a", traffic="live", label="y"}', values: 0+10x20}
      - {series: 'newsdesk_expected_labels_total{job="a", traffic="live", label="x"}', values: 0+50x20}
      - {series: 'newsdesk_expected_labels_total{job="a", traffic="live", label="y"}', values: 0+50x20}
      - {series: 'newsdesk_labels_total{job="split", instance="1", traffic="live", label="x"}', values: 0+100x20}
      - {series: 'newsdesk_labels_total{job="split", instance="2", traffic="live", label="y"}', values: 0+100x20}
      - {series: 'newsdesk_expected_labels_total{job="split", instance="1", traffic="live", label="x"}', values: 0+50x20}
      - {series: 'newsdesk_expected_labels_total{job="split", instance="1", traffic="live", label="y"}', values: 0+50x20}
      - {series: 'newsdesk_expected_labels_total{job="split", instance="2", traffic="live", label="x"}', values: 0+50x20}
      - {series: 'newsdesk_expected_labels_total{job="split", instance="2", traffic="live", label="y"}', values: 0+50x20}
      - {series: 'newsdesk_labels_total{job="few", traffic="live", label="x"}', values: 0 9x19}
      - {series: 'newsdesk_expected_labels_total{job="few", traffic="live", label="x"}', values: 0 1x19}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskDrift"})
        eval_time: 20m
        exp_samples: *only_a

  - name: drift in the latest articles counts before it fills three hours, unless it is a burst
    interval: 1m
    input_series:
      - {series: 'newsdesk_labels_total{job="a", traffic="live"}', values: 0+900x20}
      - {series: 'newsdesk_label_drift_ratio{job="a", traffic="live"}', values: 0 0.5x19}
      - {series: 'newsdesk_labels_total{job="burst", traffic="live"}', values: 0+900x20}
      - {series: 'newsdesk_label_drift_ratio{job="burst", traffic="live"}', values: 0x14 0.5x5}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskDrift"})
        eval_time: 20m
        exp_samples: *only_a

  - name: facets are neither summed nor matched with each other
    interval: 1m
    input_series:
      - {series: 'newsdesk_confidence_count{job="w", traffic="live"}', values: 0+1000x20}
      - {series: 'newsdesk_confidence_sum{job="w", traffic="live"}', values: 0+900x20}
      - {series: 'newsdesk_typicality_total{job="w", traffic="live"}', values: 0+500x20}
      - {series: 'newsdesk_confidence_count{job="w", traffic="live", facet="tags"}', values: 0+100x20}
      - {series: 'newsdesk_confidence_sum{job="w", traffic="live", facet="tags"}', values: 0+50x20}
      - {series: 'newsdesk_typicality_total{job="w", traffic="live", facet="tags"}', values: 0+36x20}
      - {series: 'newsdesk_model_info{job="w", model="a"}', values: 1x20}
      - {series: 'newsdesk_model_info{job="w", model="b", facet="tags"}', values: 1x20}
      - {series: 'newsdesk_monitor_accuracy_bound_ratio{model="a", facet="section", sample="audit", bound="upper"}', values: 0.6x20}
      - {series: 'newsdesk_monitor_accuracy_bound_ratio{model="b", facet="tags", sample="audit", bound="upper"}', values: 0.6x20}
    promql_expr_test:
      - expr: count by (facet) (ALERTS{alertstate="firing", alertname="NewsdeskUnknownSection"})
        eval_time: 20m
        exp_samples: [{labels: '{facet="tags"}', value: 1}]
      - expr: count by (model) (ALERTS{alertstate="firing", alertname="NewsdeskAuditBelowEstimate"})
        eval_time: 20m
        exp_samples: [{labels: '{model="a"}', value: 1}]

  - name: the learner reports suspended updates, a failed retraining and lasting lag
    interval: 1m
    input_series:
      - {series: 'newsdesk_learner_suspended{job="a"}', values: 0x9 1x10}
      - {series: 'newsdesk_learner_suspended{job="b"}', values: 1x9 0x10}
      - {series: 'newsdesk_learner_retrainings_total{job="a", outcome="failed"}', values: 0x9 1x10}
      - {series: 'newsdesk_learner_retrainings_total{job="b", outcome="rejected"}', values: 0x9 1x10}
      - {series: 'newsdesk_learner_lag_messages{job="a"}', values: 20000x20}
      - {series: 'newsdesk_learner_lag_messages{job="b"}', values: 20000x9 0x10}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskLearningSuspended"})
        eval_time: 20m
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskRetrainingFailed"})
        eval_time: 20m
        exp_samples: *only_a
      - expr: count by (job) (ALERTS{alertstate="firing", alertname="NewsdeskLearnerBehind"})
        eval_time: 20m
        exp_samples: *only_a
