"""Events as stored bytes. Large payloads are kept apart, once each, under their hash.

Both are JSON, and hashes are of the JSON. Only in the database are they compressed.
"""

import hashlib
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from agency_agents.core.events import AnyEvent, Payload
from agency_agents.errors import StoreError

INLINE_BYTES = 2048
"""A reply, the output made of it and the next prompt say much the same. In one entry, that is compressed away."""
_KEPT_BYTES = 100_000
_ZLIB = b"x"
"""The first byte of a zlib stream, and of no JSON."""
# What most entries say. It is part of the format, so it never changes.
_PHRASES = (
    b'[{"type":"RunStarted","agency":"","input":[{"":"date":"20{"type":"RunMoved","status":"succeeded","output":'
    b'{"type":"Decided","key":"","task":"","kind":"choice","text":"chose \' among : it succeeded","data":{"intent":"'
    b'","candidates":[""],"choice":"","evaluation":"it succeeded"},"kind":"read","usage":{"tool_calls":1},'
    b'[[{"role":"tool","text":"","call_id":"call_","calls":[{"id":"call_","name":"","arguments":"{\\"","follows":"'
    b'[{"type":"CallEnded","key":"/turn-1","result":[{"text":"{\\"_status\\":\\"done\\",\\"_note\\":\\"\\",\\"'
    b'"}],"usage":{"model_calls":1,"input_tokens":,"output_tokens":,"cached_tokens":,"cost_usd":0.0000999999999'
    b'},{"type":"TaskMoved","task":"","state":"done","output":[{"},{"type":"StepEnded","step":"'
    b'},{"type":"StepStarted","step":"","tasks":[""],"read":{"},{"type":"TaskCreated","task":"","step":"","to":"'
    b'},{"type":"TaskMoved","task":"","state":"running","at":1},{"type":"CallStarted","key":"/turn-1","task":"'
    b'","kind":"model","target":"openai:","hash":"","input":[[{"role":"user","text":"<>"}]],"frame":"'
    b'=","reserved":{"model_calls":1,"input_tokens":,"output_tokens":4096,"cost_usd":0.00,"estimated_calls":1},"at":1'
)


def pack(data: bytes) -> bytes:
    packer = zlib.compressobj(3, memLevel=5, zdict=_PHRASES)
    return packer.compress(data) + packer.flush()


_pack_often = lru_cache(maxsize=64)(pack)


def pack_payload(data: bytes) -> bytes:
    """Most are an agency or a frame, which come again in every run."""
    return _pack_often(data) if len(data) < _KEPT_BYTES else pack(data)


def unpack(stored: bytes) -> bytes:
    """Format 1 compressed nothing."""
    if stored[:1] != _ZLIB:
        return stored
    with suppress(zlib.error):
        data = (unpacker := zlib.decompressobj(zdict=_PHRASES)).decompress(stored)
        if unpacker.eof:
            return data
    raise StoreError("damaged-store", "a row of the store cannot be unpacked", "restore a backup")


def chain(previous: bytes, events: bytes) -> bytes:
    """An entry's hash covers every entry before it, and the hash of each of its payloads."""
    return hashlib.sha256(previous + events).digest()


def encode(events: Sequence[AnyEvent], payloads: dict[bytes, bytes]) -> bytes:
    """A payload is written as `[value]`, or as its hash with its value added to `payloads`."""

    def payload(part: Payload) -> Any:
        data = msgspec.json.encode(part.value)
        # A frame comes ready encoded, and is the same in run after run.
        if len(data) <= INLINE_BYTES and not isinstance(part.value, msgspec.Raw):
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
