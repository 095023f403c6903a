"""The embedded model on one step with four tasks: how much of their prompts it reuses, and what threads give.

Usage: embedded.py [THREADS ...]
"""

import sys
import tempfile
import time

from agency_agents import Agency, Role, Step

BRIEF = (
    "The guide is for families who visit a rocky shore for the first time. They come in summer, stay for an hour "
    "or two, and bring no equipment. The children are between six and ten years old. The guide says where to look "
    "for each animal, how to tell it from others, and how to leave it unharmed. It uses short, friendly sentences."
)
ANIMALS = ["crab", "limpet", "starfish", "anemone"]


def measure(threads):
    entry = {"text": {"type": "string", "minLength": 150, "maxLength": 200}}
    writer = Role("writer", "Write the guide's entry for one animal.", output=entry, temperature=0)
    flow = {"entries": Step(writer, each="input.animals", reads=["input.brief"])}
    model = {"use": "local:HuggingFaceTB/SmolLM2-1.7B-Instruct", "profile": {"threads": threads}}
    keys = {"input": {"brief": str, "animals": list[str]}, "models": {"default": model}}
    with tempfile.TemporaryDirectory() as store, Agency(flow, store=store, **keys) as agency:
        wall, cpu = time.perf_counter(), time.process_time()
        result = agency.run({"brief": BRIEF, "animals": ANIMALS})
        wall, cpu, used = time.perf_counter() - wall, time.process_time() - cpu, result.usage
    print(
        f"{threads} threads: {result.status} in {wall:.1f} s with loading, {cpu:.1f} s of CPU;",
        f"{used.cached_tokens} of {used.input_tokens} prompt tokens reused, {used.output_tokens} written",
    )


if __name__ == "__main__":
    for threads in sys.argv[1:] or (1, 2):
        measure(int(threads))
