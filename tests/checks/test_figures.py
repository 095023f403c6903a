from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import needs_corpora, records

from agency_agents.core.figures import Figure, figures, known_figures

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def unsupported(claim, source):
    return [written for written, figure in figures(claim) if figure not in known_figures(source)]


@pytest.mark.parametrize(
    ("claim", "source"),
    [
        ("12,000 homes", "1.2万户"),
        ("一万二", "12000"),
        ("3万5000人", "35,000"),
        ("1亿2000万", "120 million"),
        ("20多万人", "20万余人"),
        ("3万米", "30000米"),
        ("5千米", "5 km"),
        ("一万一千", "11000"),
        ("五十分", "50 points"),
        ("三成", "30%"),
        ("四成五", "百分之四十五"),
        ("３０％", "30 per cent"),
        ("50%", "half of them"),
        ("from 10% to 20%", "10-20%"),
        ("10 to 20 percent", "10% to 20%"),
        ("3-5万", "3万到5万"),
        ("3 million", "between 3 and 5 million"),
        ("it rose in 2019 to 20%", "2019: 20%"),
        ("两三天", "2-3天"),
        ("$5M", "five million dollars"),
        ("£2.5m", "2,500,000"),
        ("half a million", "500,000"),
        ("one hundred and twenty-five", "125"),
        ("two hundred and three hundred", "200, 300"),
        ("three two-bedroom flats", "3 flats with 2 bedrooms"),
        ("2700K", "2700 kelvin"),
        ("it fell 3%", "growth was -3%"),
        ("零下5度", "-5°C"),
        ("2019-2021", "2019 to 2021"),
        ("2019年10月1日", "2019.10.1"),
        ("二〇二五年5月3日", "May 3, 2025"),
        ("the 3rd", "the third"),
        ("500人", "得分为12，500人参加"),
        ("93% CPU", "cpu_percent: 93"),
        ("30%", "share: 0.3"),
        (".5 kg", "0.50 kg"),
    ],
)
def test_another_way_to_write_it_is_supported(claim, source):
    assert list(figures(claim))
    assert unsupported(claim, source) == []


@pytest.mark.parametrize(
    ("claim", "source"),
    [
        ("5", "2025"),
        ("5", "in May 2025"),
        ("5", "1.5 and 5.5"),
        ("30%", "30 homes"),
        ("30", "30%"),
        ("5 million", "5 billion"),
        ("$5M", "$5"),
        ("1.2万", "1.2"),
        ("20多万", "20"),
        ("百万用户", "很多用户"),
        ("五成", "三成"),
        ("三年", "两年"),
        ("nine months", "six months"),
        ("the two outages", "three outages"),
        ("-5°C", "5°C"),
        ("1", "一些人"),
        ("10", "十分好用"),
        ("100", "百度"),
        ("2", "80 m²"),
        ("7", "It works.[7] See https://example.com/7"),
        ("1" * 70, "1" * 69 + "2"),
    ],
)
def test_an_invented_figure_is_not(claim, source):
    assert len(unsupported(claim, source)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "一些人十分喜欢，万一坏了千万不要拆，第三方零件也一样。",
        "这是一种统一的三角形设计，四周有数十个灯，一点一点走进千家万户。",
        "周三分享：五一假期，三星和百度都在成都。",
        "One of them is often a B2B choice for a few m².",
        "The two differ, so the choice is between the two. 两者都好。",
        "1. First\n2. Second\n## 3. Third",
    ],
)
def test_plain_words_are_no_figures(text):
    assert list(figures(text)) == []


def in_chinese(n):
    for size, name in ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if n >= size:
            count, rest = divmod(n, size)
            gap = "零" * (0 < rest < size // 10)
            return in_chinese(count) + name + gap + (in_chinese(rest) if rest else "")
    return "零一二三四五六七八九"[n]


def in_english(n):
    small = (
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
        "fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy "
        "eighty ninety"
    )
    for size, name in ((10**9, "billion"), (10**6, "million"), (1000, "thousand"), (100, "hundred")):
        if n >= size:
            return f"{in_english(n // size)} {name}" + (f" {in_english(n % size)}" if n % size else "")
    words = small.split()
    return words[n] if n < 20 else words[18 + n // 10] + f"-{words[n % 10]}" * bool(n % 10)


@seeded
@given(st.builds(lambda n, zeros: n * 10**zeros, st.integers(2, 999_999), st.integers(0, 5)))
def test_a_number_has_one_value_however_it_is_written(n):
    forms = (n, f"{n:,}", f"{Decimal(n) / 10000:f}万", in_chinese(n), in_english(n))
    for form in forms:
        assert [figure for _, figure in figures(f"共 {form}个")] == [Figure(Decimal(n))], form


PIECES = [*"0159.,，%-/ 一二三两十百千万亿成点半月年个到零多k\n", "百分之", "one ", "hundred ", "a ", "to "]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_a_text_supports_its_own_figures(text):
    assert unsupported(text, text) == []


@needs_corpora
def test_real_answers_are_supported_by_their_paragraphs():
    pairs = [
        (answer, record["context"])
        for record in records("qa/cmrc2018.jsonl")
        for qa in record["qas"]
        for answer in qa["answers"][:1]
    ]
    assert sum(bool(list(figures(str(answer)))) for answer, _ in pairs) > 40
    assert [(a, unsupported(str(a), text)) for a, text in pairs if unsupported(str(a), text)] == []


def test_a_sum_in_formal_numerals_is_a_figure():
    [(_, claimed)] = figures("合同金额为人民币叁拾万零伍佰元整，由大陆元件队伍圆满完成")
    assert claimed.value == 300_500 and claimed in known_figures("300,500元")
