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


def decode(entries: Sequence[bytes], fetch: Callable[[bytes], bytes]) -> list[AnyEvent]:
    def payload(_: type, stored: Any) -> Payload:
        if isinstance(stored, list):
            return Payload(stored[0])
        return Payload(msgspec.json.decode(fetch(b64decode(stored))))

    decoder = msgspec.json.Decoder(list[AnyEvent], dec_hook=payload)
    return [event for entry in entries for event in decoder.decode(entry)]
