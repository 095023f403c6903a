description: Watches a topic. Each morning a role decides what to look into, and emails what it found.

input:
  topic: {type: string, default: solid-state batteries, readOnly: true}

mission: >
  Keep us up to date on {{ input.topic }}: new products, new results and changes in the rules.
  Each day, look into one to three questions, beginning with those that the last report left open.
schedule: {cron: "0 9 * * *", timezone: UTC}
budget: {cost_usd: 0.25, model_calls: 60}
period_budget: {per: month, cost_usd: 5}

# Planning needs a larger model than the embedded one. Name it here, or with --model.
# models:
#   default: openai:gpt-4.1-mini

tools:
  search: {use: web.search, limit: 5}
  mail: {use: notify, url_env: WATCH_MAIL}

flow:
  report:
    role: watcher
    plan: {tasks: 3, depth: 1, replans: 1}
    on_failure: fail  # tomorrow is another try, and a question would hold it up

  mailed:
    tool: mail
    deadline: 20h
    with:
      title: "{{ input.topic }}, {{ run.date }}"
      body: |
        {% for finding in report.findings %}- {{ finding.claim }}
          {{ finding.source }}
        {% else %}Nothing new today.
        {% endfor %}
        {%- if report.open_questions %}
        Next: {{ report.open_questions | join(' ') }}
        {% endif %}

output: report
