# agency run examples/support "I was charged twice this month."
description: Routes a support ticket to a team, and drafts a reply from the help pages.

input:
  ticket: string

tools:
  help: {use: knowledge.search, path: help, limit: 3}

flow:
  route: {role: router, reads: [input.ticket]}

  pages:
    tool: help
    when: route.team != 'other'
    with: {query: "{{ route.keywords }}"}

  # One of these two runs. A ticket for neither team gets no reply, and the run says why.
  billing:
    role: billing
    when: route.team == 'billing'
    reads: [input.ticket, pages]
    review: {by: person, when: route.urgent}
  tech:
    role: tech
    when: route.team == 'tech'
    reads: [input.ticket, pages]

output: {team: route.team, urgent: route.urgent, reply: billing or tech}
