description: Turns a request into a cited article and a plan for publishing it.

input:
  request: string
  docs: {type: folder, default: knowledge}

# Roles use the tiers `strong` and `small`. With one model, it serves both.
# models:
#   strong: openai:gpt-4.1
#   small: openai:gpt-4.1-mini

tools:
  library: {use: knowledge.search, path: "{{ input.docs }}", limit: 4, cutoff: 0.35, passage_bytes: 450}
  past_articles:
    use: knowledge.search
    description: Search our earlier articles.
    path: published
    limit: 2
    cite: false
  # To use these, remove the # here and add them to a role's `tools`:
  # web and numbers for the researcher, publish for the operator.
  # web: {use: web.fetch, allowed_domains: [example.com]}
  # numbers: {use: sql.query, path: numbers.db}
  # publish:
  #   use: http
  #   description: Publish a post.
  #   method: POST
  #   url: https://example.com/api/posts
  #   auth: PUBLISH_TOKEN
  #   input_schema: {title: string, body: string}

flow:
  background:
    tool: library
    with: {query: "{{ input.request }}"}

  brief:
    role: strategist
    reads: [background, input.request]

  hits:
    tool: library
    each: brief.gaps
    with: {query: "{{ item }}"}
    on_failure: skip  # the researcher can search too

  leads:
    tool: share_out
    with: {gaps: "{{ brief.gaps }}", hits: "{{ hits }}"}

  facts:
    role: researcher
    each: leads
    reads: [brief.theme]
    goal: "Find facts that answer: {{ item.gap }}"

  draft:
    role: writer
    reads: [brief.audience, brief.theme, brief.style, brief.prohibitions]
    parts: {field: sections, each: "brief.outline | zip(facts)"}
    review: {by: reviewer, reads: [file:style.md], revisions: 2, may_reopen: [facts]}

  plan:
    role: operator
    reads: [brief.audience, draft]

output: {article: draft, plan: plan}
