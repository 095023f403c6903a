description: Researches a question in your documents, on sites that you name, or on the web, and writes a cited report.

input:
  request: string
  docs: folder?
  sites:
    type: string
    default: ""
    pattern: '^\s*(https?://\S+(\s+|$))*$'
    description: more addresses to read, each with its https://
  web: {type: boolean, default: false, description: search the web even though a folder or a site is named}

# Roles use the tiers `strong` and `small`. With one model, it serves both.
# models:
#   strong: openai:gpt-4.1
#   small: openai:gpt-4.1-mini

tools:
  search:
    use: sources.search
    path: "{{ input.docs or '' }}"
    pinned: {sites: "{{ input.request }} {{ input.sites }}", web: "{{ input.web }}"}
    limit: 4
    passage_bytes: 600
    timeout: 3m
    # embeddings: local                 # search a folder by meaning too
    # url: http://localhost:8080        # your own SearXNG server, instead of public search engines
    # allowed_domains: [example.com]    # read no other site

flow:
  background:
    tool: search
    with: {query: "{{ input.request }}"}
    on_failure: fail

  brief:
    role: manager
    reads: [input.request]
    goal: >-
      Say what kind of request this is. A question has a short, factual answer. Competitors compares rival products
      or companies. A topic is anything else that needs a report.
    plan: {depth: 0}  # it answers this itself

  findings:
    role: manager
    reads: [background, input.request]
    goal: >-
      {% if brief.kind == 'question' %}The first task's goal is the whole request, word for word.
      {% elif brief.kind == 'competitors' %}Give each product a task that asks for its features, prices and weaknesses.
      {% endif %}Each goal is one question, with every name spelt out.
    # Code checks each quote, and the reviewer judges the whole, so no model accepts each task.
    plan: {collect: true, accepted_by: [], tasks: 6, replans: 1}

  evidence:
    tool: pool
    with: {findings: "{{ findings or [] }}"}
    may_read: [findings]

  # Empty until the reviewer names a gap. That one question then goes to one researcher.
  follow_up:
    role: researcher
    each: "[]"

  answer:
    role: answerer
    when: evidence.facts and brief.kind == 'question'
    reads: &material [evidence, follow_up, input.request]
    review: &review {by: reviewer, revisions: 2, may_reopen: [follow_up]}

  comparison:
    role: analyst
    when: evidence.facts and brief.kind == 'competitors'
    reads: *material
    review: *review

  competitors:
    tool: tidy
    when: comparison
    with: {report: "{{ comparison }}"}

  report:
    role: writer
    when: evidence.facts and brief.kind == 'topic'
    reads: *material
    review: *review

  # Researchers also find nothing when the search has stopped working. That is a failure, not a lack of evidence.
  recheck:
    tool: search
    when: not evidence.facts
    with: {query: "{{ input.request }}?"}  # the very same query would be answered from the run's cache
    on_failure: fail

  nothing:
    tool: no_evidence
    after: recheck
    when: not evidence.facts
    with: {request: "{{ input.request }}"}

output: answer or competitors or report or nothing
