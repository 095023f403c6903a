import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import needs_corpora, records

from agency_agents.core.evidence import Evidence
from agency_agents.core.sources import Source, fold
from agency_agents.definition.shorthand import TYPES


def source(text):
    return Source("id", "a.md", text)


@pytest.mark.parametrize(
    ("text", "quote", "wide"),
    [
        ("很便宜。它不支持离线。很小。", "支持离线", "它不支持离线。"),
        ("他不喜欢《你好！世界》这本书。好。", "这本书", "他不喜欢《你好！世界》这本书。"),
        ("Yes. It is not Dr. Li's 3.5 W lamp. No.", "Li's 3.5", "It is not Dr. Li's 3.5 W lamp."),
        ("It is not\nsafe indoors. Ask.", "safe indoors", "It is not\nsafe indoors."),
        ("One ends. Two starts. Three.", "ends. Two", "One ends. Two starts."),
        ("It’s **very**  Cheap.", "it's very cheap", "It’s **very**  Cheap."),
        ("It saves power in winter.", "“It saves power.”", "It saves power in winter."),
        ("# Lamps\nThey dim.\n- red\n- blue", "dim", "They dim."),
        ("It works badly.\n\nIt works", "It works", "It works"),
        ("pod ok\n" * 200 + "pod crashed\n" + "pod ok\n" * 9, "crashed", "pod crashed"),
        ("It saves power.", "It saves money.", None),
        ("It saves power.", "It ... power", None),
        ("It saves power.", " . ", None),
    ],
)
def test_a_quote_is_widened_to_whole_sentences(text, quote, wide):
    assert source(text).widen(quote) == wide


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.lists(st.sampled_from(["Ab", "ab", "c", "不", "行", ". ", "。", " ", "\n", "*", "!"]), max_size=16),
    st.integers(0, 20),
    st.integers(1, 12),
)
def test_any_excerpt_widens_to_real_text_that_holds_it_and_stays_so(pieces, start, length):
    whole = source("".join(pieces))
    excerpt = whole.text[start : start + length]
    wide = whole.widen(excerpt)
    if any(char.isalnum() for char in excerpt):
        assert wide in whole.text and fold(excerpt) in fold(wide)
        assert whole.widen(wide) == wide
    else:
        assert wide is None


@needs_corpora
def test_english_sentences_end_where_the_data_set_says():
    cuts = wrong = labelled = 0
    for _, sentences in (pair for r in records("qa/hotpotqa.jsonl") for pair in r["context"]):
        text = "".join(sentences)
        ends = {len("".join(sentences[:n]).rstrip()) for n in range(1, len(sentences))}
        ours = {len(text[:end].rstrip()) for _, end in source(text).spans[:-1]}
        cuts, wrong, labelled = cuts + len(ours), wrong + len(ours - ends), labelled + len(ends)
    assert wrong < 0.02 * cuts and cuts - wrong > 0.96 * labelled


@pytest.mark.parametrize("unit", ["Lamp {} dims. ", "第{}盏灯很亮。", "log {}\n", ".", "\n ", "1,", "一"])
def test_a_large_source_takes_linear_time(unit):
    def seconds(size):
        text = "".join(unit.format(n) for n in range(size // len(unit))) + "\n\nIt has 7.5 W."
        whole, start = source(text), time.process_time()
        shape = {"properties": {"quote": TYPES["quote"]}}
        assert Evidence({"text": "7.5", "quote": "has 7.5"}, shape, [whole], "").problems == []
        assert whole.sentences_in(text) == whole.sentences
        return time.process_time() - start

    assert seconds(300_000) < 35 * seconds(30_000) + 0.5
