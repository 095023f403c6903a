"""Helpers for the web tools: a site on loopback, one call as a step, and small documents."""

import inspect
import json
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web
from support import serving

LISTED = {"allowed_domains": ["127.0.0.1"]}


@contextmanager
def site(reply):
    """Yields `.url` and `.requests`. `reply` is a function of the request."""
    requests = []

    async def handler(request):
        body = await request.read()
        seen = {"method": request.method, "target": request.raw_path, "headers": request.headers}
        requests.append(SimpleNamespace(**seen, query=request.query, body=body))
        response = reply(request)
        return await response if inspect.iscoroutine(response) else response

    with serving(handler) as url:
        yield SimpleNamespace(url=url, requests=requests)


def content(body, media_type="text/html"):
    data = body.encode() if isinstance(body, str) else body
    return lambda request: web.Response(body=data, headers={"Content-Type": media_type})


def redirect(to, status=302):
    return lambda request: web.Response(status=status, headers={"Location": to})


def agency_with(team, tool, arguments=None, **step):
    """An agency of one step, which calls one tool. YAML reads JSON."""
    flow = {"call": {"tool": "it", "with": arguments or {}, "on_failure": "fail"} | step}
    return team(json.dumps({"tools": {"it": tool}, "flow": flow}, ensure_ascii=False))


def call(team, tool, arguments=None, **step):
    return agency_with(team, tool, arguments, **step).run()


def pdf(*pages, title=""):
    """A PDF with a list of lines on each page."""
    kids = " ".join(f"{5 + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        f"<< /Title ({title}) /CreationDate (D:20240305101500Z) >>",
    ]
    for n, lines in enumerate(pages):
        stream = "BT /F 12 Tf 14 TL 50 750 Td " + " ".join(f"({x}) Tj T*" for x in lines) + " ET"
        objects += [
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {6 + 2 * n} 0 R"
            " /Resources << /Font << /F 3 0 R >> >> >>",
            f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream",
        ]
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for n, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{n} 0 obj\n{body}\nendobj\n"
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R /Info 4 0 R >>"
    return f"{text}{table}{trailer}\nstartxref\n{len(text)}\n%%EOF".encode()
