# Prometheus rules for the metrics of queries.yaml. Test them with: promtool test rules alerts_test.yaml
groups:
  - name: pg_pulsar
    rules:
      - alert: PulsarUnreachable
        expr: pulsar_server_connecting > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The relay cannot work with the broker
          runbook: docs/operations.md#nothing-works
      - alert: PulsarBacklogOld
        expr: pulsar_server_backlog_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Commits have waited over five minutes for delivery
          runbook: docs/operations.md#the-backlog-grows
      - alert: PulsarBacklogNearlyFull
        expr: pulsar_server_backlog_ratio > 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Sends will fail once the backlog reaches pulsar.max_backlog
          runbook: docs/operations.md#the-backlog-grows
      - alert: PulsarDeliverySlow
        expr: rate(pulsar_server_delivery_seconds_total[5m]) / rate(pulsar_server_messages_sent_total[5m]) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Messages take over half a minute on average from commit to delivery
          runbook: docs/operations.md#the-backlog-grows
      - alert: PulsarDeliveryUnverified
        expr: increase(pulsar_server_unverified_deliveries_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: An interrupted commit counts as delivered, but could not be read back
          runbook: docs/operations.md#a-delivery-could-not-be-verified
      - alert: PulsarBlocked
        expr: pulsar_backlog_blocked > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A topic refuses committed transactions
          runbook: docs/operations.md#transactions-are-blocked
      - alert: PulsarInDoubt
        expr: pulsar_backlog_in_doubt > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Transactions wait for someone to decide whether they were delivered
          runbook: docs/operations.md#transactions-are-in-doubt
      - alert: PulsarSuperseded
        expr: pulsar_server_superseded > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Another database delivers in the place of this one
          runbook: docs/operations.md#the-server-is-superseded
      - alert: PulsarSubscriptionFailed
        expr: pulsar_subscription_failed > 0 or pulsar_subscription_missing_workers > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A subscription or its consumer cannot run
          runbook: docs/operations.md#a-subscription-falls-behind
      - alert: PulsarSubscriptionLagging
        expr: pulsar_subscription_lag_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A message has waited over ten minutes
          runbook: docs/operations.md#a-subscription-falls-behind
      - alert: PulsarLagUnknown
        expr: pulsar_subscription_lag_unknown > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A subscription could fall behind unnoticed
          runbook: docs/operations.md#the-lag-is-unknown
      - alert: PulsarMessageFailing
        expr: pulsar_subscription_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A message keeps failing, or cannot be read
          runbook: docs/operations.md#a-message-keeps-failing
      - alert: PulsarDeadLetters
        expr: pulsar_subscription_dead_letters > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Messages were skipped or have used up their attempts
          runbook: docs/operations.md#there-are-dead-letters
      - alert: PulsarPublicationFailed
        expr: pulsar_publication_failed > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A published table's changes do not reach its topic
          runbook: docs/operations.md#a-published-table-has-failed
