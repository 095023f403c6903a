"""The text of HTML, PDF, DOCX and CSV, with Markdown's headings. All of it blocks."""

import csv
import io
import logging
import re
import statistics
import threading
import zipfile
from collections.abc import Iterable
from contextlib import closing
from itertools import groupby, islice, zip_longest
from typing import Any

MAX_DOCUMENT_BYTES = 100_000_000
WEB_CHARSETS = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "shift_jis": "cp932", "iso-8859-1": "cp1252"}
"""Browsers read each of these labels as a larger encoding, and pages rely on that."""
_PDFIUM = threading.Lock()
"""PDFium may not be called from two threads at once, even on different documents."""
_CHINESE_WRAP = re.compile(r"(?<=[\u3400-\u9fff，、]) ?\n(?=[\u3400-\u9fff])")
_BLOCK = re.compile(
    "address|article|aside|blockquote|caption|details|div|d[dlt]|figcaption|figure|footer|form|"
    "h[1-6r]|header|li|main|ol|p|pre|section|summary|table|ul"
)
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_RAISED_DIGITS = re.compile(r"(?i)(?<=\d)(?=<sup\b[^<>]*>\d)")
_STRUCK = re.compile(r"(?i)<(del|s|strike)(?:\s[^<>]*)?>(\s*</\1>)?|</(?:del|s|strike)>")
_MARKS = {"br": "\n", "td": " | ", "th": " | ", "option": " ", "button": " "}
# Otherwise a page with one broken byte prints a warning.
logging.getLogger("bs4").addHandler(logging.NullHandler())


class Unreadable(Exception):
    """What is wrong with a document, worded to follow its name."""


def decoded(markup: bytes, charset: str | None = None) -> str:
    """HTML or XML, which may state its own encoding, and may be wrong about it."""
    from bs4 import UnicodeDammit

    class AsBrowsersDo(UnicodeDammit):
        CHARSET_ALIASES = UnicodeDammit.CHARSET_ALIASES | WEB_CHARSETS

    if not markup:
        return ""
    stated = [charset.lower()] if charset else []
    return AsBrowsersDo(markup, stated, is_html=True, user_encodings=["utf-8"]).unicode_markup or ""


def marked(html: str) -> str:
    """Keeps what would mislead once its tags go: 10^6 is not 106, and ~~$30~~ is no longer the price."""
    return _STRUCK.sub(lambda tag: "" if tag[2] else "~~", _RAISED_DIGITS.sub("^", html))


def literal(text: str) -> str:
    """Text in which no line can be taken for a heading."""
    return re.sub(r"(?m)^#", " #", text)


def html_text(html: str, headings: bool = False, main: bool = False) -> str:
    """All the text of a page or fragment but its menus and code, or what it marks as `main`."""
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    html = re.sub(r"(?i)</(html|body)>", "", marked(html))  # lxml drops what follows; browsers show it
    if (root := etree.fromstring(html.encode(errors="replace"), parser)) is None:
        return ""
    if parser.error_log.filter_types([etree.ErrorTypes.ERR_RESOURCE_LIMIT]):
        raise Unreadable("has HTML nested over 2,048 deep; close its tags")
    etree.strip_elements(root, "title", "script", "style", "template", "nav", with_tail=False)
    if main:
        etree.strip_elements(root, "aside", "footer", with_tail=False)
        root = next(root.iter("main"), root)
        root.tail = None
    # A cell that holds one block stays in its row; with more, the table is only there for layout.
    cells = {cell for cell in root.iter("td", "th") if len(cell) == 1}
    parts: list[str] = []
    lines, in_pre = [], 0
    for event, node in etree.iterwalk(root, events=("start", "end")):
        start = event == "start"
        in_pre += (node.tag == "pre") * (1 if start else -1)
        text = (node.text if start else node.tail) or ""
        if node.tag == "tr" or (_BLOCK.fullmatch(node.tag) and node.getparent() not in cells):
            is_heading = headings and not start and re.fullmatch("h[1-6]", node.tag)
            lines.append(_line("".join(parts), bool(is_heading)))
            parts = []
        mark = _MARKS.get(node.tag, "") if start else ""
        parts.append(mark + (text if in_pre else re.sub(r"\s+", " ", text)))
    return _joined([*lines, _line("".join(parts), False)])


def _line(text: str, is_heading: bool) -> str:
    if is_heading and text.strip():
        return "# " + " ".join(text.split())
    return literal(re.sub(r" +", " ", text).strip())


def _joined(blocks: Iterable[str]) -> str:
    """Paragraphs apart, and the rows of a table together."""
    text = "\n\n".join(block for block in blocks if block.strip("| "))
    return text.replace("\n\n| ", "\n| ")


def pdf(data: bytes) -> tuple[list[str], str, str]:
    """The text of each page, the title, and the date of creation."""
    import pypdfium2

    pages, size = [], 0
    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(data)) as document:
            for page in document:
                with closing(page):
                    text = page.get_textpage().get_text_bounded().replace("\r\n", "\n")
                # PDFium puts \x02 or \ufffe for a hyphen that ends a line.
                pages.append(_CHINESE_WRAP.sub("", re.sub("[\x02\ufffe]", "-", text)).strip())
                if (size := size + len(text)) > MAX_DOCUMENT_BYTES:
                    raise Unreadable(f"has over {MAX_DOCUMENT_BYTES:,} characters; split it")
            metadata = document.get_metadata_dict()
    except (pypdfium2.PdfiumError, UnicodeError) as error:
        raise Unreadable(f"is damaged or needs a password ({error}); save it again") from None
    if not any(pages):
        raise Unreadable("has no text, only pictures; if it is a scan, run OCR on it first")
    made = re.match(r"(?:D:)?([12]\d{3})(\d\d)(\d\d)", metadata["CreationDate"])
    return pages, metadata["Title"], "-".join(made.groups()) if made else ""


def docx_text(data: bytes) -> str:
    """The body as it reads with tracked changes accepted, tables and text boxes included."""
    import docx

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > 2 * MAX_DOCUMENT_BYTES:
            raise Unreadable(f"unpacks to over {2 * MAX_DOCUMENT_BYTES:,} bytes; split it")
        document = docx.Document(io.BytesIO(data))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise Unreadable("is damaged, needs a password or is no DOCX; save it again") from None
    titles = {s.style_id for s in document.styles if (s.name or "").startswith(("Heading", "Title"))}
    # Word stores each text box twice: the second is a fallback for its older versions.
    paragraphs = document.element.body.xpath(".//w:p[not(ancestor::*[local-name()='Fallback'])]")
    blocks = []
    for row, group in groupby(paragraphs, lambda p: _enclosing(p, "tr")):
        if row is None:
            blocks += [_line(_words(p), p.style in titles) for p in group]
        else:
            cells = groupby(group, lambda p: _enclosing(p, "tc"))
            blocks.append(" ".join("| " + " ".join(map(_words, cell)) for _, cell in cells))
    return _joined(blocks)


def _enclosing(node: Any, *tags: str) -> Any:
    return next(node.iterancestors(*(_WORD + tag for tag in tags)), None)


def _words(paragraph: Any) -> str:
    runs = paragraph.iter(_WORD + "r")
    return "".join(r.text for r in runs if _enclosing(r, "p", "del", "moveFrom") is paragraph)


def csv_text(text: str) -> str:
    """A paragraph for each row, with each value beside its column's name."""
    text = re.sub(r"\Asep=.\n", "", text)
    delimiter = max("\t;,|", key=lambda one: _regularity(text[:100_000], one))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [[" ".join(cell.split()) for cell in row] for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise Unreadable(f"is not CSV at line {reader.line_num} ({error}); check its quotes") from None
    widths = [max(n for n, cell in enumerate(row) if cell) for row in rows[:100]]
    # Titles and notes may stand above the header, which is the first row as wide as the table.
    usual = statistics.median_high(widths or [0])
    header = next((n for n, width in enumerate(widths) if width >= usual), 0)
    lines = [", ".join(filter(None, row)) for row in rows[: header + 1]]
    for row in rows[header + 1 :]:
        named = zip_longest(rows[header][: len(row)], row)
        lines.append("; ".join(f"{name}: {cell}" if name else cell for name, cell in named if cell))
    return literal("\n\n".join(lines))


def _regularity(sample: str, delimiter: str) -> tuple[float, int]:
    """The share of the first rows that this splits into one number of columns, and that number."""
    reader = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    widths = [len(row) for row in islice(reader, 100) if row]
    return max(((widths.count(n) / len(widths), n) for n in widths if n > 1), default=(0, 0))
