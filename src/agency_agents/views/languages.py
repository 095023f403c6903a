"""The few words that code adds to a document, in the document's language."""

import re
from collections.abc import Iterable
from typing import NamedTuple

RATINGS = ("high", "medium", "low")
_SAMPLE = 5000


class Language(NamedTuple):
    tag: str
    sources: str
    retrieved: str
    ratings: str
    sign: str
    """Matches about as often in a text of this language as the others do in theirs."""

    def rated(self, rating: str) -> str:
        label, *words = self.ratings.split()
        return f"{label} {words[RATINGS.index(rating)]}"


# fmt: off
_LANGUAGES = (
    Language("en", "Sources", "retrieved", "credibility: high medium low",
             r"\b(?:the|and|of|is|are|with|for|to|that)\b"),
    Language("ja", "出典", "取得日", "信頼度 高 中 低",
             "[\u3040-\u30ff][\u4e00-\u9fff]*"),
    Language("zh", "来源", "获取于", "可信度 高 中 低",
             "[\u4e00-\u9fff]{2,8}(?![\u4e00-\u9fff]{0,8}[\u3040-\u30ff])"),
    Language("ko", "출처", "검색일", "신뢰도 높음 보통 낮음",
             "[\uac00-\ud7af]+"),
    Language("ru", "Источники", "получено", "надёжность: высокая средняя низкая",
             r"\b(?:и|что|это|как|или|его|с|от)\b"),
    Language("de", "Quellen", "abgerufen am", "Glaubwürdigkeit: hoch mittel gering",
             r"\b(?:der|das|und|ist|mit|für|nicht|eine?)\b"),
    Language("fr", "Sources", "consulté le", "crédibilité élevée moyenne faible",
             r"\b(?:les?|des|et|est|une|pour|dans|avec)\b"),
    Language("es", "Fuentes", "consultado el", "credibilidad: alta media baja",
             r"\b(?:el|los|las|y|es|una|del|con)\b"),
    Language("pt", "Fontes", "acessado em", "credibilidade: alta média baixa",
             r"\b(?:os|uma?|não|é|são|da|dos|em)\b"),
)
# fmt: on


def language_of(texts: Iterable[str]) -> Language:
    """English where there is no sign of another."""
    sample = " ".join(texts)[:_SAMPLE].lower()
    return max(_LANGUAGES, key=lambda language: len(re.findall(language.sign, sample)))
