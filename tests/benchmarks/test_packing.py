"""The store's rows are compressed, and those of format 1 are not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agency_agents import AgencyError
from agency_agents.store import codec

VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(VALUES)
def test_any_json_reads_back_whether_or_not_it_was_packed(value):
    data = json.dumps(value, ensure_ascii=False).encode()
    assert codec.unpack(codec.pack(data)) == codec.unpack(data) == data


def test_a_row_that_was_written_once_can_always_be_read():
    assert (
        codec.unpack(bytes.fromhex("787d489665f34324602c919708741a00bc680abc")) == b'[{"type":"StepEnded","step":"a"}]'
    )


@pytest.mark.parametrize("damage", [lambda row: row[:-1], lambda row: row[:-1] + bytes([row[-1] ^ 1])])
def test_a_damaged_row_is_an_error(damage):
    with pytest.raises(AgencyError, match="restore a backup"):
        codec.unpack(damage(codec.pack(b"1234567890" * 9)))
