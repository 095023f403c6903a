description: An alert that is over changes nothing.
input:
  alert: {status: resolved, alerts: [{status: resolved, labels: {alertname: HighLatency, namespace: shop, deployment: search}}]}
checks:
  - assert: output.outcome == 'succeeded' and not output.change
  - assert: not assessment
