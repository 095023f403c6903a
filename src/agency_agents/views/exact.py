"""Text that a person decides on, with nothing hidden in it."""

import re

from agency_agents.patterns import regex

_BLANK = "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef"
"""Python counts these as printable."""
_LIKE_LATIN = (
    "\u0131\u0251\u0261"  # from phonetics
    "\u0391\u0392\u0395-\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5\u03a7"  # Greek, but not units
    "\u03b9\u03bd\u03bf\u03c1\u03c5"
    "\u0400-\u058f\u13a0-\u13ff"  # Cyrillic, Armenian and Cherokee
    "\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d7ff"  # full-width and mathematical
)
_EMOJI = "\u203c-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff"
_IN_EMOJI = regex(f"(?<=[{_EMOJI}])\ufe0f|(?<=[{_EMOJI}\ufe0f])\u200d(?=[{_EMOJI}])")
_IS_BLANK, _IS_LIKE_LATIN = regex(f"[{_BLANK}]"), regex(f"[{_LIKE_LATIN}]")


def exact(text: str, form: str = "{}") -> str:
    """Writes out what cannot be seen, and letters that pass for Latin ones within a Latin word or address."""

    def shown(word: re.Match[str]) -> str:
        if word[0].isascii() and word[0].isprintable():
            return word[0]
        is_latin = re.search("[A-Za-z]", word[0])
        return "".join(
            form.format(f"\\u{ord(char):04x}" if char <= "\uffff" else f"\\U{ord(char):08x}")
            if (_is_hidden(char) and not _IN_EMOJI.match(word.string, at)) or (is_latin and _IS_LIKE_LATIN.match(char))
            else char
            for at, char in enumerate(word[0], word.start())
        )

    return re.sub(r"[\w.@]+|[^\t\n -~\u3000]", shown, text.replace("\r\n", "\n"))


def _is_hidden(char: str) -> bool:
    return not char.isprintable() or bool(_IS_BLANK.match(char))
