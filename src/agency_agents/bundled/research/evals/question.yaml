description: A factual question is answered from the documents.
input: {request: "What does Inkfold cost a month?", docs: evals/docs}
checks:
  - {step: background, keeps: [8 dollars], message: the search finds the price}
  - {assert: not nothing, message: it found evidence}
judge: It says that Inkfold costs 8 dollars a month for each user, and gives no other price for it.
