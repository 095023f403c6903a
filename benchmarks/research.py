"""The research agency beside a single agent that has the same model and the same search tool.

Usage: research.py CORPORA OUT [--model M] [--language en|zh] [--first N] [--count N]

The paragraphs of CORPORA/qa are pooled into one folder for each language, and the questions are shuffled with a
fixed seed. Runs are named and kept in OUT, so a second command continues where the first stopped.
"""

import argparse
import asyncio
import json
import random
import re
from pathlib import Path

from ruamel.yaml import YAML

from agency_agents import Runner
from agency_agents.definition.load import BUNDLED
from agency_agents.views.document import citations

# One search: allowed more, a small model repeats its query until it is stopped, and delivers nothing.
ALONE = """---
temperature: 0
tools: [search]
never:
  - Add a fact that is not in your quotes.
output:
  quotes: {type: array, minItems: 1, maxItems: 3, items: quote}
  text: {type: string, minLength: 1, maxLength: 400, description: the answer in one short sentence}
limits: {tool_calls: 1, output_tokens: 1500}
---
Search, quote each fact that the answer rests on, then answer the request, in its language.
"""


def pooled(corpora, language, folder):
    """Writes the folder. Returns each question with its answers, and its supporting sentences if they are labelled."""
    name = {"en": "hotpotqa", "zh": "cmrc2018"}[language]
    records = [json.loads(line) for line in (corpora / f"qa/{name}.jsonl").read_text("utf-8").splitlines()]
    paragraphs, questions = {}, []
    for record in records:
        if language == "zh":
            paragraphs[record["title"]] = record["context"]
            questions += [(qa["question"], list(map(str, qa["answers"])), []) for qa in record["qas"]]
            continue
        context = dict(record["context"])
        paragraphs |= {title: "".join(sentences) for title, sentences in context.items()}
        support = [context[title][n] for title, n in record["supporting_facts"] if n < len(context[title])]
        questions.append((record["question"], [record["answer"]], support))
    folder.mkdir(parents=True, exist_ok=True)
    for n, (title, text) in enumerate(sorted(paragraphs.items())):
        if not (path := folder / f"{n:03}.md").exists():
            path.write_text(f"# {title}\n\n{text}\n", "utf-8")
    random.Random(5).shuffle(questions)
    return questions


def single_agent(folder):
    yaml = YAML(typ="safe")
    research = yaml.load(BUNDLED / "research/agency.yaml")
    flow = {"answer": {"role": "agent", "reads": ["input.request"]}}
    (folder / "roles").mkdir(parents=True, exist_ok=True)
    (folder / "roles/agent.md").write_text(ALONE, "utf-8")
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False
    yaml.dump({"input": research["input"], "tools": research["tools"], "flow": flow}, folder / "agency.yaml")
    return folder


def words(text):
    return " " + " ".join(re.findall(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+", text.lower())) + " "


def own_text(output):
    """What the model wrote, without its quotes."""
    return " ".join(part.get("text", "") for part in (output, *output.get("sections", ()), output.get("overview", {})))


def score(result, cited, answers, support, docs):
    """A run that did not deliver is wrong. An answer is right if its text contains a labelled one."""
    text = own_text(result.output) if result.status == "succeeded" else ""
    quotes, gold = [words(one["quote"]) for one in cited], list(map(words, support))
    files = [(docs / one["source"], one["quote"]) for one in cited]
    return {
        "delivered": result.status == "succeeded",
        "right": any(words(answer) in words(text) for answer in answers),
        "citations": len(cited),
        "resolve": sum(path.is_file() for path, _ in files),
        "verbatim": sum(path.is_file() and quote in path.read_text("utf-8") for path, quote in files),
        "supporting": sum(any(q in g or g in q for g in gold) for q in quotes),
        "labelled": len(gold),
        "recalled": sum(any(q in g or g in q for q in quotes) for g in gold),
        "tokens": result.usage.input_tokens + result.usage.output_tokens,
        "text": text[:200] or result.reason or result.questions[0].text[:200],
    }


async def main(options):
    docs = options.out / options.language
    questions = list(enumerate(pooled(options.corpora, options.language, docs)))[options.first :][: options.count]
    rivals = {"single": single_agent(options.out / "single"), "agency": "research"}
    rows = {name: [] for name in rivals}
    async with Runner(model=options.model, store=options.out / "store") as runner:
        for n, (question, answers, support) in questions:
            print(f"{n} {question} -> {answers[0]}", flush=True)
            for name, agency in rivals.items():
                given = {"request": question, "docs": str(docs)}
                result = await runner.run(agency, given, name=f"{name}-{options.language}-{n}")
                cited = citations(runner.store.state(result.run)) if result.status == "succeeded" else []
                rows[name].append(score(result, cited, answers, support, docs))
                print(f"  {name} {result.run} {result.seconds:.0f}s {rows[name][-1]}", flush=True)
    for name, scored in rows.items():
        t = {key: sum(row[key] for row in scored) for key in scored[0] if key != "text"}
        print(
            f"{name}: delivered {t['delivered']} and right {t['right']} of {len(scored)};"
            f" of {t['citations']} citations {t['resolve']} resolve and {t['verbatim']} are verbatim;"
            f" precision {t['supporting']}/{t['citations']}, recall {t['recalled']}/{t['labelled']};"
            f" {t['tokens'] // len(scored):,} tokens a question"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("out", type=lambda path: Path(path).resolve())
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--language", choices=["en", "zh"], default="en")
    parser.add_argument("--first", type=int, default=2, help="questions 0 and 1 were used to tune the agency")
    parser.add_argument("--count", type=int, default=12)
    asyncio.run(main(parser.parse_args()))
