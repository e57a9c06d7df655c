# Tests of alerts.yaml. Each check lists all the alerts that fire at that time.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: an outage counts once it lasts
    interval: 1m
    input_series:
      - {series: 'pulsar_server_connecting{pulsar_server="down"}', values: 1x10 0x10}
      - {series: 'pulsar_server_connecting{pulsar_server="restarted"}', values: 1x3 0x17}
    promql_expr_test:
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PulsarUnreachable", pulsar_server="down"}', value: 1}
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples: []

  - name: a backlog that ages and fills
    interval: 1m
    input_series:
      - {series: 'pulsar_server_backlog_age_seconds{pulsar_server="stuck"}', values: 0+60x20}
      - {series: 'pulsar_server_backlog_ratio{pulsar_server="stuck"}', values: 0+0.06x20}
      - {series: 'pulsar_server_backlog_age_seconds{pulsar_server="busy"}', values: 200x20}
      - {series: 'pulsar_server_backlog_ratio{pulsar_server="busy"}', values: 0.7x20}
    promql_expr_test:
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="PulsarBacklogOld", pulsar_server="stuck"}', value: 1}
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PulsarBacklogOld", pulsar_server="stuck"}', value: 1}
          - {labels: '{alertname="PulsarBacklogNearlyFull", pulsar_server="stuck"}', value: 1}

  - name: the mean time of delivery
    interval: 1m
    input_series:
      - {series: 'pulsar_server_messages_sent_total{pulsar_server="slow"}', values: 0+10x20}
      - {series: 'pulsar_server_delivery_seconds_total{pulsar_server="slow"}', values: 0+400x20}
      - {series: 'pulsar_server_messages_sent_total{pulsar_server="busy"}', values: 0+60000x20}
      - {series: 'pulsar_server_delivery_seconds_total{pulsar_server="busy"}', values: 0+6000x20}
      - {series: 'pulsar_server_messages_sent_total{pulsar_server="idle"}', values: 10x20}
      - {series: 'pulsar_server_delivery_seconds_total{pulsar_server="idle"}', values: 9000x20}
    promql_expr_test:
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="PulsarDeliverySlow", pulsar_server="slow"}', value: 1}

  - name: an unverified delivery counts for an hour, and a restart does not
    interval: 1m
    input_series:
      - {series: 'pulsar_server_unverified_deliveries_total{pulsar_server="moved"}', values: 0x4 1x70}
      - {series: 'pulsar_server_unverified_deliveries_total{pulsar_server="restarted"}', values: 3x4 0x70}
    promql_expr_test:
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PulsarDeliveryUnverified", pulsar_server="moved"}', value: 1}
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples: []

  - name: what waits for an operator
    interval: 1m
    input_series:
      - {series: 'pulsar_backlog_blocked{pulsar_server="refused"}', values: 2x10}
      - {series: 'pulsar_backlog_in_doubt{pulsar_server="moved"}', values: 1x10}
      - {series: 'pulsar_server_superseded{pulsar_server="old"}', values: 1x10}
      - {series: 'pulsar_backlog_blocked{pulsar_server="well"}', values: 0x10}
      - {series: 'pulsar_backlog_in_doubt{pulsar_server="well"}', values: 0x10}
      - {series: 'pulsar_server_superseded{pulsar_server="well"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PulsarInDoubt", pulsar_server="moved"}', value: 1}
          - {labels: '{alertname="PulsarSuperseded", pulsar_server="old"}', value: 1}
      - expr: count by (alertname, pulsar_server) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PulsarInDoubt", pulsar_server="moved"}', value: 1}
          - {labels: '{alertname="PulsarSuperseded", pulsar_server="old"}', value: 1}
          - {labels: '{alertname="PulsarBlocked", pulsar_server="refused"}', value: 1}

  - name: a subscription that fails or lacks workers, but not one that takes turns
    interval: 1m
    input_series:
      - {series: 'pulsar_subscription_failed{subscription="broken"}', values: 1x10}
      - {series: 'pulsar_subscription_missing_workers{subscription="broken"}', values: 0x10}
      - {series: 'pulsar_subscription_failed{subscription="starved"}', values: 0x10}
      - {series: 'pulsar_subscription_missing_workers{subscription="starved"}', values: 2x10}
      - {series: 'pulsar_subscription_failed{subscription="sharing"}', values: 0x10}
      - {series: 'pulsar_subscription_missing_workers{subscription="sharing"}', values: 1 1 0 1 1 1 0 1 1 0 1}
    promql_expr_test:
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PulsarSubscriptionFailed", subscription="broken"}', value: 1}
          - {labels: '{alertname="PulsarSubscriptionFailed", subscription="starved"}', value: 1}

  - name: lag, which is unknown on a standby without that being a fault
    interval: 1m
    input_series:
      - {series: 'pulsar_subscription_lag_seconds{subscription="behind"}', values: 0+60x19 0}
      - {series: 'pulsar_subscription_lag_seconds{subscription="standby"}', values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
      - {series: 'pulsar_subscription_lag_unknown{subscription="standby"}', values: 0x20}
      - {series: 'pulsar_subscription_lag_unknown{subscription="unmeasured"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PulsarSubscriptionLagging", subscription="behind"}', value: 1}
          - {labels: '{alertname="PulsarLagUnknown", subscription="unmeasured"}', value: 1}
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PulsarLagUnknown", subscription="unmeasured"}', value: 1}

  - name: a message that fails, is skipped, and is dropped
    interval: 1m
    input_series:
      - {series: 'pulsar_subscription_failing{subscription="billing"}', values: 1x19 0x10}
      - {series: 'pulsar_subscription_dead_letters{subscription="billing"}', values: 0x19 1x4 0x5}
      - {series: 'pulsar_subscription_failing{subscription="retried"}', values: 1x5 0x24}
    promql_expr_test:
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PulsarMessageFailing", subscription="billing"}', value: 1}
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="PulsarDeadLetters", subscription="billing"}', value: 1}
      - expr: count by (alertname, subscription) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: a published table
    interval: 1m
    input_series:
      - {series: 'pulsar_publication_failed{relation="orders"}', values: 1x10}
      - {series: 'pulsar_publication_failed{relation="customers"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, relation) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, relation) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PulsarPublicationFailed", relation="orders"}', value: 1}
