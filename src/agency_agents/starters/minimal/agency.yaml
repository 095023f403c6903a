description: Writes a short text on request, and has it reviewed.

# What a run is given. Text on the command line fills the first field.
input:
  request: string

# With no model here and no --model, a small one is downloaded and runs on this machine.
# models:
#   default: openai:gpt-4.1-mini    # or anthropic:NAME, ollama:NAME

# Each role is a file in roles/. A step starts once what it reads exists, and sees nothing else.
flow:
  draft:
    role: writer
    reads: [input.request]
    checks:                         # code, run before the review
      - forbids: [lorem ipsum]
    review: reviewer                # write `person` to decide yourself
