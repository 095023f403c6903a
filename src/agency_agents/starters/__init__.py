"""Where a new agency's files come from: a template, a CrewAI project, or a model's draft."""
