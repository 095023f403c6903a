description: Watches competitors' pages and feeds, and emails what has changed and what to do about it.

# Give `profile` a default, fill in those of `pages` and `feeds`, and set MONITOR_MAIL in the environment:
#   MONITOR_MAIL=mailtos://USER:PASSWORD@HOST?from=ADDRESS&to=ADDRESS,ADDRESS
# `readOnly` keeps callers of the server from changing them.
input:
  profile:
    type: string
    # default: We sell …      (write it in Chinese for a report in Chinese)
    description: (your company, in two or three sentences), and `pages` or `feeds` (lists of addresses)
    examples: [We sell a notes app to small teams at $12 a month.]
    readOnly: true
  # Price lists, feature lists and the like, such as [https://example.com/pricing]
  pages: {type: array, items: string, default: [], readOnly: true}
  # RSS, Atom or JSON feeds, such as [https://example.com/blog/feed.xml]
  feeds: {type: array, items: string, default: [], readOnly: true}
  # To post each report on a board too, make this true and give the tool `board` its address.
  board: {type: boolean, default: false, readOnly: true}

# `agency serve` keeps this. Name your own time zone, such as Asia/Shanghai.
schedule: {cron: "0 10 * * *", timezone: UTC}

tools:
  # A host on a private network is reached only if `allowed_domains` lists it.
  fetch: {use: web.fetch, whole: true, timeout: 30s, cite: false}
  feed: {use: web.feed, timeout: 30s, cite: false}
  mail: {use: notify, url_env: MONITOR_MAIL}
  board:
    use: http
    method: POST
    url: https://board.example.com/api/entries
    # auth: BOARD_TOKEN
    input_schema: {title: string, text: string}
    accepts_outside: [title, text]
    approval: none

flow:
  watched:
    tool: settings
    with: {pages: "{{ input.pages }}", feeds: "{{ input.feeds }}"}
    on_failure: fail

  # A source that is down becomes null, and the report names it.
  pages: {tool: fetch, each: watched.pages, with: {url: "{{ item }}"}, on_failure: skip}
  feeds: {tool: feed, each: watched.feeds, with: {url: "{{ item }}"}, on_failure: skip}

  compared:
    tool: compare
    with:
      watched: "{{ watched }}"
      pages: "{{ pages }}"
      feeds: "{{ feeds }}"
      baseline: "{{ memory.baseline }}"
      today: "{{ run.date }}"
    on_failure: fail

  news:
    tool: notable
    with: {items: "{{ compared.findings.items }}"}
    on_failure: fail

  # With no change these have no tasks. If a model fails, the report goes out without its part.
  meanings:
    role: analyst
    each: news
    reads: [input.profile]
    on_failure: skip

  suggestions:
    role: adviser
    # Given all the news, a small model makes the same suggestion three times.
    each: (news + news + news) | zip(['sales', 'marketing', 'product']) | list
    reads: [input.profile, "item[0]"]
    goal: Suggest one action for our {{ item[1] }} team.
    on_failure: skip

  report:
    tool: write_report
    with:
      findings: "{{ compared.findings }}"
      meanings: "{{ meanings }}"
      suggestions: "{{ suggestions }}"
      profile: "{{ input.profile }}"
    on_failure: fail

  mailed:
    tool: mail
    with: {title: "{{ report.title }}", body: "{{ report.text }}"}
    deadline: 20h  # tomorrow's report then has today's changes

  # These read `mailed`, so they are skipped if it is: tomorrow's report then has today's changes.
  posted:
    tool: board
    when: input.board
    reads: [mailed]
    with: {title: "{{ report.title }}", text: "{{ report.text }}"}
    on_failure: skip

  baseline:
    value: "{{ compared.baseline }}"
    reads: [mailed]
    remember: baseline

output: report
