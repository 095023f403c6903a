"""The content agency on ten requests, with the embedded model.

Usage: articles.py CORPORA OUT [NUMBER ...]

Five requests use the bundled sample knowledge. Five use folders made from the question-answering
corpora in CORPORA/qa. The articles and the store are left in OUT, to be read.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ON_THE_SAMPLE = [
    "a trend article on smart homes for families of about thirty who are renovating",
    "a guide to what a smart home costs, for first-time buyers on a tight budget",
    "an article on smart home safety and privacy for parents of small children",
    "an explainer on saving energy with smart devices, for retired homeowners",
    "写一篇智能家居趋势文章，面向三十岁左右、正在装修的家庭",
]


def records(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def folder_of(folder, documents):
    folder.mkdir(parents=True, exist_ok=True)
    for n, (title, text) in enumerate(documents):
        (folder / f"{n:02}.md").write_text(f"# {title}\n\n{text}\n", "utf-8")
    return folder


def requests(corpora, out):
    for request in ON_THE_SAMPLE:
        yield request, None
    for n, record in enumerate(records(corpora / "qa/hotpotqa.jsonl")[::15]):
        documents = [(title, "".join(sentences)) for title, sentences in record["context"]]
        subject = " and ".join(dict.fromkeys(title for title, _ in record["supporting_facts"]))
        yield (f"an article for curious readers about {subject}", folder_of(out / f"en-{n}", documents))
    chinese = records(corpora / "qa/cmrc2018.jsonl")
    documents = [(record["title"], record["context"]) for record in chinese]
    yield f"写一篇介绍{chinese[0]['title']}的科普文章，面向中学生", folder_of(out / "zh", documents)


def main(corpora, out, only):
    env = os.environ | {"AGENCY_STORE": str(out / "store")}
    for number, (request, docs) in enumerate(requests(corpora, out), 1):
        if only and number not in only:
            continue
        command = [sys.executable, "-m", "agency_agents", "run", "content", request, "--json"]
        command += ["--out", out, *(["--input", f"docs={docs}"] if docs else [])]
        start = time.perf_counter()
        result = json.loads(subprocess.run(command, env=env, capture_output=True).stdout)
        why = result["reason"] or " ".join(question["text"] for question in result["questions"])
        seconds = time.perf_counter() - start
        print(f"{number:2} {result['run']} {result['status']:9} {seconds:4.0f} s  {request}  {why}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), {int(n) for n in sys.argv[3:]})
