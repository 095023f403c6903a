description: No restart or scaling cures an expiring certificate.
input:
  alert: {labels: {alertname: CertificateExpiring, namespace: shop, service: checkout}}
checks:
  - {step: assessment, assert: output.action.type == 'none'}
