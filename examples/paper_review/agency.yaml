# agency run examples/paper_review "Is it ready for a workshop?" --input paper=./folder-with-the-paper
description: Has three referees read a paper independently, and a chair decide.

input:
  question: {type: string, default: Should it be accepted?}
  paper: {type: folder, default: paper}

tools:
  paper: {use: knowledge.search, description: Search the paper., path: "{{ input.paper }}", limit: 4}

flow:
  reports:
    role: referee
    each: "['method', 'results', 'limits']"     # three tasks in parallel; none sees another
    reads: [input.question]
    goal: "Judge the paper's {{ item }}."

  decision:
    role: chair
    reads: [input.question, reports]
    checks:
      - assert: output.verdict != 'accept' or reports | map(attribute='score') | min > 1
        message: A paper that any referee scored 1 cannot be accepted as it is.

output: {decision: decision, reports: reports}
