description: An article from the sample documents, with a quote under every section.
input: a guide to smart homes for young families who are renovating
checks:
  - {step: brief, keeps: {pattern: '(?i)smart home'}, message: the brief keeps to the request}
  - {assert: output.article.sections | length >= 3, message: the article has at least three sections}
  - {assert: output.plan.channels | length >= 1}
judge:
  role: reviewer
  criteria: The article speaks to young families who are renovating, and each section says what its quotes say.
