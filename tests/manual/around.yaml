# What the manual's fragments of YAML take for granted. Each is laid over this agency, and must pass `check`.
agency.yaml:
  input:
    request: any?
    goal: any?
    topic: any?
    ticket: any?
    docs: string?
    rivals: {type: array, default: []}
  mission: Keep watch.
  schedule: "0 8 * * *"
  period_budget: {per: day, tokens: 100000}
  tools:
    library: {use: knowledge.search}
    fetch_prices: {use: web.fetch}
  flow:
    brief: {ask: "?", output: {theme: string, audience: string, gaps: [string], keywords: [string]}}
    facts: {role: researcher, each: brief.gaps}
    claim: {ask: "?", output: {customer: string, amount: number}}
    risk: {ask: "?", output: {level: string}}
    review: {ask: "?", output: {note: string}}
    watch: {role: scout}
    refund: {ask: "?"}
    reply: {role: writer}
    label: {ask: "?", output: {team: string}}
    incident: {ask: "?"}
  output: {label: label}
knowledge/notes.md: Something to search.
roles:
  strategist: {output: {theme: string, gaps: [string]}}
  writer: {output: {title: string, risk: string, sections: [{text: string}]}}
  clerk: {output: {amounts: [number]}}
  triage: {output: {category: string}}
  manager: {delegates: [analyst]}
  scout: {autonomy: L3}
  sre: &member {output: {action: string}}
  dba: *member
  security: *member
  researcher: {}
  reviewer: {}
  editor: {}
  analyst: {}
  auditor: {}
  archivist: {}
  chair: {}
tools.py: |
  from agency_agents import tool

  @tool
  def pay(to: str, amount: float) -> str: ...
  @tool
  def send(text: str) -> str: ...
  @tool
  def scale(service: str, replicas: int) -> str: ...
  @tool
  def restart(host: str) -> str: ...
  @tool(effect="read")
  def healthy(service: str) -> bool: ...
  @tool(effect="read")
  def stock(sku: str) -> dict: ...
  @tool(effect="read")
  def convert(text: str) -> str: ...
  def names_the_audience(output): ...
