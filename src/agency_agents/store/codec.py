"""Events as stored bytes. Large payloads are kept apart, once each, under their hash."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from agency_agents.core.events import AnyEvent, Payload

INLINE_BYTES = 128


def chain(previous: bytes, events: bytes) -> bytes:
    """An entry's hash covers every entry before it, and the hash of each of its payloads."""
    return hashlib.sha256(previous + events).digest()


def encode(events: Sequence[AnyEvent], payloads: dict[bytes, bytes]) -> bytes:
    """A payload is written as `[value]`, or as its hash with its value added to `payloads`."""

    def payload(part: Payload) -> Any:
        data = msgspec.json.encode(part.value)
        if len(data) <= INLINE_BYTES:
            return [msgspec.Raw(data)]
        hash = hashlib.sha256(data).digest()
        payloads[hash] = data
        return b64encode(hash).decode()

    return msgspec.json.encode(events, enc_hook=payload)


class _Deferred(Payload):
    """Read when its value is first wanted."""

    __slots__ = ("_read",)

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    def __getattr__(self, _: str) -> Any:
        self.value = self._read()
        return self.value


def decode(entries: Sequence[bytes], fetch: Callable[[bytes], bytes], defer: bool = False) -> list[AnyEvent]:
    def read(hash: str) -> Any:
        return msgspec.json.decode(fetch(b64decode(hash)))

    def payload(_: type, stored: Any) -> Payload:
        if isinstance(stored, list):
            return Payload(stored[0])
        return _Deferred(lambda: read(stored)) if defer else Payload(read(stored))

    decoder = msgspec.json.Decoder(list[AnyEvent], dec_hook=payload)
    return [event for entry in entries for event in decoder.decode(entry)]
