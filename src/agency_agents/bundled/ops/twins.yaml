# What the stand-ins say under --twin. Anything left out is invented to fit the contract.
roles:
  assessor:
    - when: "'CrashLoop' in prompt"
      reply:
        finding: The pods have crashed since the last release.
        action: {type: set_image, container: app, image: registry.example/app:1.0}
        risk: medium
    - when: "'Latency' in prompt"
      reply: {finding: It has more traffic than it can serve., action: {type: scale, replicas: 4}, risk: low}
    - when: "'answering' in prompt"
      reply: {finding: Its workers hang., action: {type: restart}, risk: low}
    - reply: {finding: Nothing that a restart or more replicas would cure., action: {type: none}, risk: low}
  auditor:
    reply:
      decision: APPROVED
      reason: The policy allows it.
      evidence_id: "{{ 'P3' if '\"set_image\"' in prompt else 'P2' if '\"scale\"' in prompt else 'P1' }}"
  reliability: {reply: {decision: proceed, reason: The earlier image worked., confidence: 0.9}}
  security: {reply: {decision: proceed, reason: It ran this image before., confidence: 0.9}}
tools:
  inspect:
    reply:
      system: "{{ arguments.system }}"
      replicas: 3
      revision: 7
      images: {app: registry.example/app:1.1}
      earlier_images: [registry.example/app:1.0]
      status: 1 of 3 replicas are available.
      events: Readiness probe failed.
      logs: GET /health timed out.
  apply: {reply: "{{ arguments.change }}"}
  rollout: {reply: {complete: true, status: All replicas are available.}}
