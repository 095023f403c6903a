"""What a failed request means: whether to try again, and whether it may have had its effect."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
from yarl import URL

from agency_agents.core.retry_after import seconds_asked
from agency_agents.errors import CallError
from agency_agents.tools.addresses import not_a_web_address
from agency_agents.values import shorten

PRIVATE = "is a private, loopback or link-local address"


@contextmanager
def failures(url: URL) -> Iterator[None]:
    try:
        yield
    except aiohttp.InvalidURL:
        raise not_a_web_address(str(url.origin())) from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        reason = str(getattr(error, "os_error", "no answer in time"))
        if PRIVATE in reason:
            cause = f"{url.host} {PRIVATE}; to allow it, list it in allowed_domains"
            raise CallError("private-address", cause, unsent=True) from None
        transient = not isinstance(error, aiohttp.ClientSSLError)
        cause = f"cannot connect to {url.authority}: {reason}"
        raise CallError("connection", cause, transient=transient, unsent=True) from None
    except (aiohttp.ClientError, OSError) as error:
        cause = f"no whole reply from {url.authority}: {type(error).__name__}: {error}"
        raise CallError("connection", cause, transient=True, unknown=True) from None


def refusal(url: URL, reply: aiohttp.ClientResponse, said: str) -> CallError:
    status = reply.status
    detail = "" if reply.content_type == "text/html" else shorten(" ".join(said.split()), 500)
    broke = status >= 500 and status not in (501, 505)  # perhaps after doing the work
    return CallError(
        f"http-{status}",
        f"{url.host} answered {status} {reply.reason}: {detail}".rstrip(": "),
        # To an idempotency key, 409 means that the first try is still being worked on.
        transient=broke
        or status in (408, 425, 429)
        or (status == 409 and "Idempotency-Key" in reply.request_info.headers),
        unknown=broke,
        unsent=status >= 400 and status != 409 and not broke,
        retry_after=seconds_asked(reply.headers, time.time()),
    )
