description: Takes a production alert to one audited change of a Kubernetes deployment, to none, or to a person.

input:
  alert:
    description: Plain text, or JSON from Alertmanager or Grafana.
    examples:  # for `agency simulate`
      - checkout has stopped answering
      - {labels: {alertname: HighLatency, namespace: shop, deployment: search}}
      - {labels: {alertname: KubePodCrashLooping, namespace: shop, pod: payments-7d4b9c6f58-x2k9q}}
      - {labels: {alertname: CertificateExpiring, namespace: shop, service: checkout}}
  # Your kubectl context. While it is empty, kubectl is never started and every run is in shadow.
  context: {type: string, default: "", readOnly: true, pattern: '^(\S(.*\S)?)?$'}
  # The only deployments that it may read or change, as NAMESPACE/NAME. Replace these with yours.
  systems:
    type: array
    items: {type: string, pattern: '^[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*$'}
    default: [shop/checkout, shop/payments, shop/search]
    readOnly: true  # a caller of `agency serve` cannot set it

shadow: not input.context

webhook:
  each: body.alerts
  # Older versions of Alertmanager give only the group's status.
  with: {alert: "{{ dict(status=body.status, alerts=[item]) if body.alerts else item }}"}

budget: {cost_usd: 0.5, model_calls: 60, time: 1h}

tools:
  parse: {pinned: {systems: "{{ input.systems }}"}}
  inspect: {pinned: &scope {context: "{{ input.context }}", systems: "{{ input.systems }}"}}
  describe_pod: {pinned: *scope}
  describe_node: {pinned: *scope}
  apply: &write
    pinned: &cluster {context: "{{ input.context }}"}
    lease: {resource: "deployment {{ context }} {{ change.system }}", wait: 10m}
  revert: *write
  rollout: {pinned: *cluster}

flow:
  alert:
    tool: parse
    with: {alert: "{{ input.alert }}"}
    deadline: &patience 4h

  named:
    when: alert.firing and not alert.system
    ask: Which of these systems is this alert about? Skip it if none.
    reads: [alert.name, alert.summary, alert.where, input.systems]
    output: string
    checks:
      - {assert: output in input.systems, message: it must be one of the systems listed}
    deadline: *patience

  evidence:
    when: alert.firing and (alert.system or named)
    may_read: [named]
    tool: inspect
    with: {system: "{{ alert.system or named }}"}
    deadline: *patience

  assessment:
    role: assessor
    reads: [alert.name, alert.severity, alert.summary, evidence]
    checks:
      - assert: >-
          output.action.type != 'set_image' or not input.context
          or (output.action.container in evidence.images and output.action.image != evidence.images[output.action.container])
      - assert: output.action.type != 'scale' or output.action.replicas != evidence.replicas
    deadline: *patience

  # Made by code: no model chooses the system, says what an undo restores, or talks the risk down.
  proposal:
    when: assessment.action.type != 'none'
    value:
      change:
        system: "{{ evidence.system }}"
        action: "{{ assessment.action.type }}"
        container: "{{ assessment.action.container }}"
        before: >-
          {{ evidence.revision if assessment.action.type == 'restart'
          else evidence.replicas if assessment.action.type == 'scale'
          else evidence.images[assessment.action.container] }}
        after: "{{ assessment.action.image or assessment.action.replicas }}"
      high_risk: >-
        {{ assessment.risk == 'high' or assessment.action.type == 'set_image'
        or (assessment.action.type == 'scale'
            and not (evidence.replicas and evidence.replicas < assessment.action.replicas
                     and assessment.action.replicas <= [2 * evidence.replicas, 20] | min)) }}

  advice:
    when: proposal.high_risk
    panel: {roles: [reliability, security], field: decision, confidence: 0.7}
    reads: [alert.name, evidence, assessment.finding, proposal.change]
    deadline: *patience

  execute:
    when: not proposal.high_risk or advice.decision == 'proceed'
    reads: [alert.name, assessment.finding, proposal.high_risk]
    may_read: [advice]
    tool: apply
    with: {change: "{{ proposal.change }}"}
    approval:
      - {by: auditor, reads: [file:policy.md]}
      - {by: person, when: proposal.high_risk}
    # `output` is the change as it was made, which a person may have edited.
    verify: {tool: rollout, with: {change: "{{ output or proposal.change }}"}, assert: output.complete, within: 5m}
    undo: {tool: revert, with: {change: "{{ output or proposal.change }}"}}
    on_failure: skip  # the outcome says so
    deadline: *patience

output:
  operation: run.writes.execute.id or run.id
  outcome: >-
    'succeeded' if not run.skipped.execute or alert.firing == false or assessment.action.type == 'none'
    else 'failed' if run.writes.execute
    else 'escalated'
  alert: alert.name
  system: evidence.system or alert.system
  change: run.writes.execute.arguments.change or proposal.change
  report: >-
    [assessment.finding,
     'The alert is not firing, so nothing was changed.' if alert.firing == false
     else 'No action is proposed.' if assessment.action.type == 'none'
     else 'The change was approved, and only recorded: this run is in shadow.' if run.writes.execute.shadowed
     else 'The change was approved, made and verified.' if not run.skipped.execute
     else 'The change did not succeed: ' ~ run.skipped.execute if run.writes.execute
     else 'Nothing was changed, and a person must take over: ' ~ (
       run.skipped.alert
       or (not alert.system and not named and 'the system is unknown, and ' ~ run.skipped.named)
       or run.skipped.evidence or run.skipped.assessment
       or (advice.decision == 'stop' and 'the panel is against it. ' ~ advice.reason)
       or (proposal.high_risk and run.skipped.advice) or run.skipped.execute)
    ] | select | join('\n\n')
