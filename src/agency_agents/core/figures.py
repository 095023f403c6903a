"""The figures in a text, as whole values: 1.2万 is 12,000, 三成 is 30%, and 5 is not in 2025."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple


class Figure(NamedTuple):
    value: Decimal
    percent: bool


_DIGITS = {char: n for chars in ("零一二三四五六七八九", "〇壹两") for n, char in enumerate(chars)}
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_SMALL += " fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
_WORDS |= {word: 20 + 10 * n for n, word in enumerate(_TENS.split())}
_SCALES = {
    "十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8,
    "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12,
    "k": 10**3, "bn": 10**9,
}  # fmt: skip
_WORD = rf"(?:{'|'.join(sorted(_WORDS, key=len, reverse=True))})\b"
_SCALE = r"(?:hundred|thousand|million|billion|trillion)\b"
_ARABIC = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?"
_HAN = "[零〇一二两三四五六七八九十百千万萬亿億]"
_NOT_A_SCALE = "(?![米克瓦卡赫帕兆]|分|万不)"  # 5千米 is five kilometres
_NUMBER = (
    rf"{_ARABIC}(?:\s?(?:[百千万萬亿億]{_NOT_A_SCALE})+(?:\d[百千])?|(?:\s{_SCALE})+|(?:k|bn)\b)?"
    rf"|\b(?:{_WORD}|a\s{_SCALE})(?:(?:[-\s]|(?<=hundred)\sand\s)(?:{_WORD}|{_SCALE}))*"
    rf"|{_HAN}+(?:点[零一二三四五六七八九]+[万亿]?(?![十分刻]))?"
)
_FIGURE = re.compile(
    rf"(?P<of_100>百分之)?(?P<sign>(?<![\w%)）-])[-−](?=\d))?(?P<number>{_NUMBER})"
    r"(?P<unit>\s?%|\s?per\s?cent\b|成(?![为本功员立长熟果都年])[半一二三四五六七八九]?)?",
    re.IGNORECASE,
)
_TOKEN = re.compile(rf"{_ARABIC}|[a-z]+|.")
_RANGE = re.compile(r"\s?(?:[-–~至到]|to)\s?")
_MEASURES = "个名位人户家台款种项次倍年月日天周岁元块角秒分小米克斤吨度件条层间套届座只枚公"
_IDIOMS = re.compile(
    "十分(?!钟|之)|万一|千万(?=[不别要记])|一成不变|万分|十足|三五成群|千家万户|成千上万|千方百计|"
    "五花八门|一五一十|独一无二|乱七八糟|七七八八|千千万万|百分百|万万|一一|十全十美|二手|十字"
)
_LIST_MARK = re.compile(r"^\s*\d{1,2}[.)、](?=\s|[^\d\W])", re.MULTILINE)


def figures(text: str) -> Iterator[tuple[str, Figure]]:
    """Each figure that a text states, as written and as a value."""
    text = _LIST_MARK.sub("", unicodedata.normalize("NFKC", text))
    return _scan(_IDIOMS.sub(" ", text), strict=True)


@lru_cache(maxsize=512)
def known_figures(text: str) -> frozenset[Figure]:
    """Every value that a text can vouch for, counting 一 and "one"."""
    return frozenset(f for _, f in _scan(unicodedata.normalize("NFKC", text), strict=False))


def _scan(text: str, strict: bool) -> Iterator[tuple[str, Figure]]:
    matches = list(_FIGURE.finditer(text))
    for match, following in zip(matches, [*matches[1:], None], strict=False):
        number, unit = match["number"], match["unit"] or ""
        percent = bool(unit or match["of_100"])
        if len(number) > 60 or (
            strict and not percent and _is_plain_word(number, text, match.end())
        ):
            continue
        value = _value(number.lower())
        if unit.startswith("成"):
            value = value * 10 + {"半": 5, **_DIGITS}.get(unit[1:], 0)
        if following and _RANGE.fullmatch(text, match.end(), following.start()):
            percent = percent or "%" in (following["unit"] or "")  # 10-20%
        yield match[0], Figure(-value if match["sign"] else value, percent)


def _is_plain_word(number: str, text: str, end: int) -> bool:
    """一些, 四处 and "one of them" state no figure."""
    if number.lower() in ("one", "一") or number[0] in "百千万萬亿億":
        return True
    return len(number) == 1 and not number.isdigit() and text[end : end + 1] not in tuple(_MEASURES)


def _value(number: str) -> Decimal:
    whole, point, fraction = number.partition("点")
    if point:
        digits = "".join(str(_DIGITS[char]) for char in fraction if char in _DIGITS)
        return (_value(whole) + Decimal(f"0.{digits}")) * _SCALES.get(fraction[-1], 1)
    if all(char in _DIGITS for char in number):  # 二〇二五
        return Decimal("".join(str(_DIGITS[char]) for char in number))
    parts: list[Decimal] = []
    last_scale = 0
    for token in _TOKEN.findall(number):
        if scale := _SCALES.get(token):
            smaller = Decimal(0)
            while parts and parts[-1] < scale:
                smaller += parts.pop()
            parts.append((smaller or Decimal(1)) * scale)
            last_scale = scale
        elif token[0].isdigit():
            parts.append(Decimal(token.replace(",", "")))
        elif (n := _DIGITS.get(token, _WORDS.get(token))) is not None:
            parts.append(Decimal(n))
    if len(number) > 2 and number[-1] in _DIGITS and number[-2] in _SCALES:  # 一万二 is 12,000
        parts[-1] *= last_scale // 10
    return sum(parts, Decimal(0))
