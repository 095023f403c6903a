"""The figures in a text, as whole values: 1.2万 is 12,000, 三成 is 30%, and 5 is not in 2025.

A claim is read narrowly and a source widely: "one of them" claims nothing, but vouches for 1.
Whatever a text claims, it also vouches for.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, pairwise
from typing import NamedTuple

from agency_agents.patterns import regex


class Figure(NamedTuple):
    value: Decimal
    percent: bool = False
    month: bool = False
    """5月 may stand for "May", and 5 may not."""


_DIGITS = {char: n for chars in ("零一二三四五六七八九", "〇壹两") for n, char in enumerate(chars)}
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_TEENS = "ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_WORDS = {word: n for n, word in enumerate(f"zero|{_UNITS}|{_TEENS}".split("|"))}
_WORDS |= {word: 20 + 10 * n for n, word in enumerate(_TENS.split("|"))}
_SCALES = {
    "十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8,
    "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12,
    "k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9,
}  # fmt: skip

_LARGE = r"[-\s](?:thousand|million|billion|trillion)(?![a-z])"
_TO_99 = rf"(?:(?:{_TENS})(?:[-\s](?:{_UNITS}))?|{_TEENS}|{_UNITS}|zero)(?![a-z])"
_HUNDRED = r"[-\s]hundred(?![a-z])"
_TO_999 = rf"(?:(?:a|{_TO_99}){_HUNDRED}(?:\s(?:and\s)?{_TO_99}(?!{_HUNDRED}))?|{_TO_99})"
_ENGLISH = rf"(?<![a-z])(?:{_TO_999}|(?:half\s)?a(?={_LARGE}))(?:{_LARGE}(?:\s{_TO_999})?){{0,4}}"
_ARABIC = r"(?:(?:\d{1,3}(?:[,，\u202f\u2009]\d{3}){1,9}(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_BIG = r"(?:[万萬亿億]|千(?![米克瓦卡赫帕焦伏])|百(?![分帕])){1,3}"  # 5千米 is five kilometres
_SCALED = (
    rf"[ ]?[多余]?{_BIG}(?:\d{{1,4}}{_BIG}){{0,3}}(?:\d{{1,4}}(?![\d.%a-z]))?"
    rf"|(?:{_HUNDRED}|{_LARGE}){{1,2}}|(?:(?<!\d{{4}})k|mn|bn|(?-i:[MB]))(?![a-z\d])"
)
_HAN = "[零〇一二两三四五六七八九十百千万萬亿億]"
_CHINESE = rf"{_HAN}{{1,30}}(?:[多余][万亿]|点[零一二三四五六七八九]{{1,9}}[万亿]?(?![十分刻]))?"
_NUMBER = rf"(?<=[$£€]){_ARABIC}[mb](?![a-z])|{_ARABIC}(?:{_SCALED})?|{_ENGLISH}|{_CHINESE}"
_FIGURE = regex(
    rf"(?=[-−\d.负]|{_HAN}|(?<![a-z])[a-z])"  # only to fail fast
    rf"(?P<of_100>百分之)?(?P<sign>[-−](?=\d)|零下|负(?=\d)|minus\s)?(?P<number>{_NUMBER})"
    r"(?P<unit>\s?%|\s?per\s?cent(?![a-z])"
    r"|(?<!\d\d)成(?![为本功员立长熟果都年品交绩效])(?:半|[一二三四五六七八九](?!线))?)?",
    re.IGNORECASE,
)
_TOKEN = regex(rf"{_ARABIC}|[a-z]+|.")
_DASH = regex(r"(?<=[\w%)])[-−]|(?<=\d )-")
_SEPARATOR = regex(r"[^\d.]")
_RANGE = regex(r"\s?(?:[-–—~至到]|to|and|or)\s?")
_LAST_SCALE = regex(r"[万萬亿億]+$|(?<=\d)[千kmb]n?$|(?:thousand|[a-z]+illion)$")
_MEASURE = regex(
    "(?!分[享析别类布配])[多余]?[个名位人户家台款种项次倍年月日天周岁元块角秒分小米克斤吨度件条层间套届座只枚公折"
    "辆张本部篇场所份盏瓦升亩美英平]"
)
_THE_TWO = regex(r"(?<=\bthe )two(?=[.,;:!?)](?!\w)|$| (?:are|were|have|differ|is|and|or|in)\b)", re.IGNORECASE)
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"}
_NO_FIGURES = regex(
    r"https?://[!-~]+|(?<=[^\s\d])\[\d{1,2}\]|(?<![A-Za-z\d])[A-Z]\d[A-Z](?![A-Za-z\d])"  # B2B
    rf"|[统唯同]一(?!{_HAN})|(?<!{_HAN})(?<!\d)(?:"
    "十分(?!钟|之)|千万(?=[不别要记])|四周(?![后前内]|的?时间)|一[些般起直定样切旦致系]|一点一[点滴]|"
    "万一|万分|万万|十足|一一|二手|十字|百度|百姓|一成不变|三五成群|千家万户|成千上万|千方百计|五花八门|"
    "一五一十|独一无二|乱七八糟|千千万万|十全十美|十万火急|三点一线|十有八九|四分五裂|五颜六色|"
    "[三四五六]角|第二天)"
)
_FORMAL = regex("[壹贰叁肆伍陆柒捌玖拾][零壹贰叁肆伍陆柒捌玖拾佰仟万亿]{1,29}(?=[元圆])")  # as contracts write a sum
_INFORMAL = str.maketrans("壹贰叁肆伍陆柒捌玖拾佰仟", "一二三四五六七八九十百千")
_DOTTED = regex(r"(?<![\d.])\d+(?:\.\d+){2,}")  # a date or a version: three numbers
_EITHER = regex(  # 两三天 is two or three days
    rf"(?<!{_HAN})([二三四五六七八九]?十|)(?=一两|[二两]三|三[四五]|四五|五六|六七|七八|八九)(.)"
    r"(?=.(?![零〇一二三四五六七八九]))"
)
_LIST_MARK = regex(r"^[ \t#]*\d{1,2}[.)、](?=\s|[^\d\W])", re.MULTILINE)
_ISO_MONTH = regex(r"(?<=\d{4}[-/])\d\d?(?!\d)")
_FIELD = regex(r"^(\w+): (\d{1,9}(?:\.\d{1,20})?)$", re.MULTILINE)

_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_MONTHS = "January February March April May June July August September October November December"
_IMPLIED = {
    **{word: Figure(Decimal(n)) for n, word in enumerate(_ORDINALS.split(), 1)},
    **{word: Figure(Decimal(2)) for word in ("twice", "double", "doubled", "both", "翻倍", "翻番")},
    **{word: Figure(Decimal(50), percent=True) for word in ("half", "一半", "半数")},
    **{
        name: Figure(Decimal(n), month=True)
        for n, word in enumerate(_MONTHS.lower().split(), 1)
        for name in (word, word[:3])
    },
    "dozen": Figure(Decimal(12)),
}
_IMPLYING = regex("[a-z]+|翻[倍番]|一半|半数")


def figures(text: str) -> Iterator[tuple[str, Figure]]:
    """Each figure that a text claims, as written and as a value."""
    for match, readings in _scan(_prepared(_LIST_MARK.sub("", text))):
        if _is_claim(match):
            start = match.start() if readings[0].value < 0 or match["of_100"] else match.start("number")
            yield match.string[start : match.end()], readings[0]


def known_figures(text: str) -> frozenset[Figure]:
    """Every value that a text vouches for."""
    known = {figure for _, readings in _scan(_prepared(text)) for figure in readings}
    known |= {f._replace(month=True) for f in known if not f.percent and f.value <= 12}
    known |= {_IMPLIED[word] for word in _IMPLYING.findall(text.lower()) if word in _IMPLIED}
    for name, number in _FIELD.findall(text):  # `cpu_percent: 93` and `share: 0.3`
        if re.search("percent|pct|百分", name, re.IGNORECASE):
            known.add(Figure(Decimal(number), percent=True))
        elif Decimal(number) < 1:
            known.add(Figure(Decimal(number) * 100, percent=True))
    return frozenset(known)


def _prepared(text: str) -> str:
    text = _NO_FIGURES.sub(" ", text.translate(_NARROW))
    text = _FORMAL.sub(lambda m: m[0].translate(_INFORMAL), text)
    return _EITHER.sub(r"\1\2至\1", _DOTTED.sub(lambda m: m[0].replace(".", "/"), text))


def _scan(text: str) -> Iterator[tuple[re.Match[str], list[Figure]]]:
    """Each number, with the ways to read it: the likeliest first."""
    for match, following in pairwise(chain(_FIGURE.finditer(text), [None])):
        assert match
        number, unit, end = match["number"].lower(), match["unit"] or "", match.end()
        value = _value(number)
        if unit.startswith("成"):
            value = value * 10 + {"半": 5, **_DIGITS}.get(unit[1:], 0)
        is_month = text.startswith("月", end) or _ISO_MONTH.match(text, match.start("number"))
        plain = Figure(value, bool(unit or match["of_100"]))
        readings = [plain._replace(month=True)] if is_month and not plain.percent else []
        if following and not unit and _RANGE.fullmatch(text, end, following.start("number")):
            readings += _start_of_range(value, following)
        readings.append(plain)
        if match["sign"]:  # "fell 3%" is a fair account of -3%
            is_dash = _DASH.match(text, match.start())
            readings.insert(len(readings) if is_dash else 0, readings[0]._replace(value=-value))
        if "，" in number:  # between thousands, or between two clauses
            readings += [Figure(_value(part)) for part in number.split("，")]
        yield match, readings


def _start_of_range(value: Decimal, end: re.Match[str]) -> list[Figure]:
    """10-20% starts at 10%, and 3到5万 at 3万. "In 2019 to 20%" is no range."""
    number, percent = end["number"].lower(), bool(end["unit"]) and "成" not in end["unit"]
    scale = _value(last[0]) if (last := _LAST_SCALE.search(number[-20:])) else 1
    is_range = (percent or scale > 1) and _value(number) / 20 <= value * scale < _value(number)
    return [Figure(value * scale, percent)] if is_range else []


def _is_claim(match: re.Match[str]) -> bool:
    """一种, 四处, 数十 and "one of them" claim no figure."""
    number, text, (start, end) = match["number"], match.string, match.span()
    if match["unit"] or match["of_100"]:
        return True
    if number.lower() in ("one", "一", "零", "百", "千", "万", "萬", "亿", "億"):
        return False
    if _THE_TWO.match(text, start):  # with no noun after it, it only points back
        return False
    if number[0] in _SCALES and text[start - 1 : start] in ("数", "几", "上"):
        return False
    if len(number) > 1 and all(char in _DIGITS for char in number):  # 二〇二五年, not 五一
        return text.startswith("年", end)
    return len(number) > 1 or number.isdecimal() or bool(_MEASURE.match(text, end))


def _value(number: str) -> Decimal:
    if number.isdecimal():
        return Decimal(number[:1000])
    whole, point, fraction = number.partition("点")
    if point:
        digits = "".join(str(_DIGITS[char]) for char in fraction if char in _DIGITS)
        return (_value(whole) + Decimal(f"0.{digits}")) * _SCALES.get(fraction[-1], 1)
    if all(char in _DIGITS for char in number):  # 二〇二五
        return Decimal("".join(str(_DIGITS[char]) for char in number))
    return _total(_TOKEN.findall(number))


def _total(tokens: list[str]) -> Decimal:
    """A scale multiplies the smaller parts before it: 三千五百万."""
    parts: list[Decimal] = []
    for before, token in pairwise(["", *tokens]):
        if token == "十" and before in ("零", "百", "千", "万"):  # 一千零十
            parts.append(Decimal(10))
        elif scale := _SCALES.get(token):
            count = parts.pop() if parts else Decimal(1)
            while parts and parts[-1] < scale:
                count += parts.pop()
            parts.append(count * scale)
        elif token[-1].isdecimal():
            parts.append(Decimal(_SEPARATOR.sub("", token)[:100]))
        elif (n := _DIGITS.get(token, _WORDS.get(token, 0.5 if token == "half" else 0))) > 0:
            parts.append(Decimal(n))
    if tokens[1:] and len(tokens[-1]) == 1 and tokens[-1] not in _SCALES and parts:
        parts[-1] *= max(_SCALES.get(tokens[-2], 1) // 10, 1)  # 一万二 is 12,000
    return sum(parts, Decimal(0))
