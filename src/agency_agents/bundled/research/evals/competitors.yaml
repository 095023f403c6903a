description: A comparison covers both products.
input: {request: Compare the competitors Inkfold and Leafnote on features and prices., docs: evals/docs}
checks:
  - {step: brief, assert: output.kind == 'competitors'}
  - {assert: not nothing, message: it found evidence}
judge: It gives both prices, 8 and 12 dollars, and says that only Inkfold works offline.
