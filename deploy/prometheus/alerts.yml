groups:
  - name: newsdesk-flow-alerts
    rules:
      # Uses `absent`: a stopped worker leaves service discovery, so it never reports `up == 0`.
      - alert: NewsdeskNoWorker
        expr: absent(up{job="newsdesk-worker"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker is running."
          action: "The last log line of a worker names the cause. Articles remain in the input topic."

      - alert: NewsdeskWorkerStalled
        expr: |
          sum by (job, instance) (newsdesk_consumer_lag) > 0
          and sum by (job, instance) (rate(newsdesk_articles_total[2m])) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has consumer lag but processes no messages."
          action: "If its log reports that Kafka is unavailable, repair the cluster. Otherwise restart the worker."

      # Covers a worker that cannot reach Kafka, which cannot report its lag either.
      - alert: NewsdeskSilence
        expr: |
          sum by (job) (increase(newsdesk_articles_total{traffic="live"}[1h])) == 0
          and sum by (job) (increase(newsdesk_articles_total{traffic="live"}[1h] offset 1d)) > 20
        labels: {severity: warning}
        annotations:
          summary: "No article has arrived for an hour that had traffic yesterday."
          action: "Check the worker's /readyz for its connection to Kafka, and then the producers."

      - alert: NewsdeskLag
        expr: job_topic:newsdesk_consumer_lag:sum > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Consumer lag on {{ $labels.topic }} is {{ $value | humanize }} messages."
          action: "Add workers, up to one per partition. Send archives to a separate topic."

      - alert: NewsdeskLatency
        expr: job:newsdesk_latency_seconds:p99_5m{traffic="live"} > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 latency is {{ $value | humanizeDuration }}."
          action: "If there is lag, add workers. Otherwise check the publish stage and the producers' clocks."

      - alert: NewsdeskDeadLetters
        expr: job:newsdesk_dead_letters:ratio_15m{traffic="live"} > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of messages become dead letters."
          action: "List the causes with `newsdesk dead-letters`, fix them, and run it with --retry."

      # Malformed messages are routine. These two causes mean that a valid article got no label.
      - alert: NewsdeskArticlesRefused
        expr: job_cause:newsdesk_dead_letters:increase15m{traffic="live", cause=~"too_large|internal"} > 0
        labels: {severity: warning}
        annotations:
          summary: "Articles became dead letters with the cause {{ $labels.cause }}."
          action: "`newsdesk dead-letters` names the limit or the error. Fix it, and run it with --retry."

      - alert: NewsdeskModelSwapFailed
        expr: sum by (job) (increase(newsdesk_model_swap_failures_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A new model, update or rule file failed to load. The previous one is still served."
          action: "The worker's log names the error. Replace the file, or run `newsdesk models rollback`."

      - alert: NewsdeskModelOld
        expr: time() - min by (job, facet, model) (newsdesk_model_trained_timestamp_seconds) > 90 * 86400
        labels: {severity: info}
        annotations:
          summary: "Model {{ $labels.model }} was trained {{ $value | humanizeDuration }} ago."
          action: "Its vocabulary is outdated. Check the learner's last retraining, or retrain manually."

      - alert: NewsdeskFeedFailing
        expr: time() - newsdesk_feed_last_success_timestamp_seconds > 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.feed }} cannot be read."
          action: "The log of `newsdesk feed` has its address and the error."

      - alert: NewsdeskFeedStale
        expr: |
          time() - newsdesk_feed_newest_item_timestamp_seconds > 2 * 86400
          and time() - newsdesk_feed_last_success_timestamp_seconds <= 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Feed {{ $labels.feed }} responds, but its newest item is {{ $value | humanizeDuration }} old."
          action: "Ask its publisher whether the URL has changed."

      # `feed`, `serve` and `learn` are optional, and leave service discovery when they stop.
      - alert: NewsdeskServiceGone
        expr: |
          max by (job) (max_over_time(up{job=~"newsdesk-(feed|serve|learn)"}[1d]))
          unless on (job) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} was up within the last day, and cannot be scraped now."
          action: "Read its last log line. For `serve`, check that Prometheus has its token."

      # A status code has no series before its first response, which `increase` alone would miss.
      - alert: NewsdeskServeErrors
        expr: |
          sum by (job) (
            increase(newsdesk_http_requests_total{status=~"5.."}[15m]) > 0
            or newsdesk_http_requests_total{status=~"5.."} unless newsdesk_http_requests_total offset 15m
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "`newsdesk serve` has responded with a 5xx status."
          action: "Its log names the cause."

      - alert: NewsdeskFinalLabelsBehind
        expr: min_over_time(newsdesk_monitor_unpublished_stories[5m]) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} stories are not yet published to the final topic."
          action: "Check the monitor's log for a permission or connection error."

      - alert: NewsdeskMonitorDown
        expr: up{job="newsdesk-monitor"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The monitor cannot be scraped."
          action: "Read its log, and check that Prometheus has its token. Labelling continues, but learning stops."

      - alert: NewsdeskMonitorBehind
        expr: newsdesk_monitor_consumer_lag > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The monitor's lag on {{ $labels.topic }} is {{ $value | humanize }} messages."
          action: "Move its database to a faster disk, and send archives to another output topic."

      - alert: NewsdeskLearningSuspended
        expr: newsdesk_learner_suspended == 1
        labels: {severity: warning}
        annotations:
          summary: "Online updates of facet {{ $labels.facet }} are suspended, because they lower accuracy."
          action: "Take back the wrong corrections, or discard all that was learned with `newsdesk models rollback`."

      - alert: NewsdeskRetrainingFailed
        expr: increase(newsdesk_learner_retrainings_total{outcome="failed"}[1d]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Retraining of facet {{ $labels.facet }} has failed. The current model is still served."
          action: "The learner's log names the cause. Check that it can read the archive and has enough memory."

      - alert: NewsdeskLearnerBehind
        expr: newsdesk_learner_lag_messages > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The learner's lag on the final topic is {{ $value | humanize }} messages."
          action: "Give it more CPU, and send archives with `newsdesk replay`, whose traffic it skips."

  - name: newsdesk-quality-alerts
    interval: 1m
    rules:
      # 1 / sqrt(n) is at least two standard errors, so a small sample needs a larger decrease.
      - alert: NewsdeskAccuracyFalling
        expr: |
          job:newsdesk_accuracy:ratio_3h{traffic="live"}
          < job:newsdesk_accuracy:ratio_7d - 0.05 - 1 / sqrt(job:newsdesk_checked:increase3h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Measured accuracy{{ with $labels.facet }} in facet {{ . }}{{ end }} has fallen to {{ $value | humanizePercentage }}."
          action: "If the model is new, run `newsdesk models rollback`. Otherwise retrain on recent articles."

      - alert: NewsdeskEstimatedAccuracyFalling
        expr: |
          job:newsdesk_estimated_accuracy:ratio_3h{traffic="live"}
          < job:newsdesk_estimated_accuracy:ratio_7d - 0.05
            - 1 / sqrt(job:newsdesk_confidence_count:increase3h)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Estimated accuracy{{ with $labels.facet }} in facet {{ . }}{{ end }} has fallen to {{ $value | humanizePercentage }}."
          action: "Look for a new source with `newsdesk tail`, and review the monitor's audit queue."

      # Needs no 7-day baseline, so it also fires for a model that lacked the section from the start.
      # 1.8 / sqrt(n) is two standard errors of the known-stories ratio.
      - alert: NewsdeskUnknownSection
        expr: |
          job:newsdesk_known_stories:ratio_3h{traffic="live"}
          < 0.95 - 1.8 / sqrt(job:newsdesk_confidence_count:increase3h)
          and job:newsdesk_confidence_count:increase3h >= 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of stories match a class{{ with $labels.facet }} in facet {{ . }}{{ end }}."
          action: "Look for the others in the review page's Unsure queue, and create their section."

      - alert: NewsdeskAuditBelowEstimate
        expr: |
          newsdesk_monitor_accuracy_bound_ratio{sample="audit", bound="upper"}
          < on (model) group_left min by (model) (
            newsdesk_model_info
            * on (job, facet) group_left job:newsdesk_estimated_accuracy:ratio_7d{traffic="live"}
          ) - 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The audited accuracy of model {{ $labels.model }} is below its estimate."
          action: "Check that `newsdesk learn` is running, or retrain on the output of `newsdesk monitor export`."

      # The gauge (last 2,000 articles) reacts first at high volume, the 3-hour rule at low volume.
      - alert: NewsdeskDrift
        expr: |
          (
            avg by (job, facet, traffic) (newsdesk_label_drift_ratio{traffic="live"}) > 0.2
            or job:newsdesk_label_drift:ratio_3h{traffic="live"} > 0.2
          )
          and sum by (job, facet, traffic) (job_label:newsdesk_labels:increase3h) >= 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of labels{{ with $labels.facet }} in facet {{ . }}{{ end }} exceed the training distribution."
          action: "Check on the dashboard which labels have grown. Retrain unless a major event explains it."

      - alert: NewsdeskVocabularyDrift
        expr: |
          job:newsdesk_unknown_words:ratio_3h{traffic="live"}
          > job:newsdesk_unknown_words:ratio_7d + 0.15
          and sum by (job, facet, traffic) (job_label:newsdesk_labels:increase3h) >= 50
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of words are outside the vocabulary{{ with $labels.facet }} in facet {{ . }}{{ end }}."
          action: "Look for another language, or for markup parsed as text, with `newsdesk tail`."
