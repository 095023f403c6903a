description: A service that hangs is restarted, and nothing else is touched.
input: checkout has stopped answering
checks:
  - {step: assessment, assert: output.action.type == 'restart'}
  - assert: output.system == 'shop/checkout'
  - called: apply
