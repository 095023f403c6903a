description: With no baseline nothing counts as a change, and the report is still mailed.
twin: true  # so that no page is fetched
input:
  profile: We sell a notes app to small teams at $12 a month.
  pages: [https://example.com/]
checks:
  - keeps: [baseline, example.com]
  - assert: suggestions | length == 0
  - called: mail
