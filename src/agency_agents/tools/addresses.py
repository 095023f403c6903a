"""Which addresses a tool may reach. Nothing here opens a connection."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from yarl import URL

from agency_agents.errors import CallError, UsageError
from agency_agents.values import shorten

_GLOBAL_UNICAST, _NAT64 = IPv6Network("2000::/3"), IPv6Network("64:ff9b::/96")


def is_public(address: str) -> bool:
    """False for private, loopback, link-local and reserved addresses, however they are wrapped."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        return is_public(str(inner)) if inner else ip in _GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast


def web_address(text: str, base: URL | None = None) -> URL | None:
    """The address, if it is an http or https one with no password in it."""
    try:
        url = (base or URL()).join(URL(text.strip()))
        usable = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        return None
    return url if usable and url.raw_user is None and url.raw_password is None else None


def not_a_web_address(text: str) -> CallError:
    cause = f"'{shorten(text)}' is not an http or https address, or has a user name in it"
    return CallError("bad-address", cause, unsent=True)


def own_address(text: str) -> URL:
    """An address that the author wrote. Its host is trusted, so no template may choose it."""
    if "{" in text or not (url := web_address(text)):
        fix = "write the scheme and host out, as in https://api.example.com; use `auth` for a key"
        raise UsageError("bad-url", "`url` does not start with a fixed http or https host", fix)
    return url


class Domains:
    """A list of hosts, each with or without a port."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.hosts = [_entry(entry) for entry in entries]

    def name(self, url: URL) -> bool:
        """Whether this very host is listed."""
        return any(host_of(url) == host and port in (None, url.port) for host, port in self.hosts)

    def cover(self, url: URL) -> bool:
        """Whether this host is listed, or is a subdomain of one that is."""
        return any(f".{host_of(url)}".endswith(f".{host}") and port in (None, url.port) for host, port in self.hosts)


def host_of(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")


def _entry(entry: str) -> tuple[str, int | None]:
    bare_ipv6 = entry.count(":") > 1 and "[" not in entry
    url = web_address(f"http://[{entry}]" if bare_ipv6 else f"http://{entry}")
    if not url or re.search(r"^\.|[/*?#{,\s]", entry):
        fix = "write a host, such as example.com or localhost:8080; its subdomains are included"
        raise UsageError("bad-domain", f"'{entry}' in allowed_domains is not a host", fix)
    return host_of(url), url.explicit_port
