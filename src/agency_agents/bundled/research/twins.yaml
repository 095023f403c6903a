# What the stand-ins say under --twin. Anything left out is invented to fit the contract.
roles:
  manager:
    - when: task == 'brief' and ('compar' in input.request | lower or '竞品' in input.request)
      reply: {kind: competitors}
tools:
  search:
    - when: not input.docs  # a folder is really searched
      reply:
        - {source: "https://one.example/pricing", title: Twin One, date: "2025-03-01", text: Twin One costs 12 dollars a month. It has a style checker.}
        - {source: "https://two.example/plans", title: Twin Two, text: Twin Two has a free plan. It writes in English only.}
