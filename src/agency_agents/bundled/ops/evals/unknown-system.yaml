description: An alert about a system that is not listed goes to a person.
input:
  alert: {labels: {alertname: HighLatency, namespace: bank, deployment: ledger}}
answers: {named: skip}
checks:
  - assert: output.outcome == 'escalated' and not output.change
