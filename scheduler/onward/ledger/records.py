"""The stored form of records: MessagePack for those that the scripts read and write too, and JSON for the others."""

from collections.abc import Mapping
from typing import Any

import msgspec

from onward.coordinator.state import Answer, Entry, Head, Letter, Move, Question, StepState, Tally

pack = msgspec.msgpack.Encoder().encode
to_json = msgspec.json.Encoder().encode

unpack_head = msgspec.msgpack.Decoder(Head).decode
unpack_tally = msgspec.msgpack.Decoder(Tally).decode
read_entry = msgspec.json.Decoder(Entry).decode
read_question = msgspec.json.Decoder(Question).decode
read_letter = msgspec.json.Decoder(Letter).decode
_unpack_state = msgspec.msgpack.Decoder(StepState).decode
_EMPTY_TABLE = b"\x90"  # Lua cannot tell an empty record from an empty array


def unpack_state(packed: bytes | None) -> StepState:
    """A unit that has no record yet is pending."""
    return _unpack_state(packed) if packed and packed != _EMPTY_TABLE else StepState()


def read_answer(stored: bytes) -> Answer:
    """Release 0.1.0 stored the value alone."""
    try:
        return msgspec.json.decode(stored, type=Answer)
    except msgspec.ValidationError:
        return Answer(msgspec.json.decode(stored), None)


def pack_set(fields: Mapping[str, Any]) -> bytes:
    """Only the fields that hold something, since Lua takes 0, "" and {} for true."""
    return pack({name: value for name, value in fields.items() if value})


def delay_of(move: Move) -> int:
    """A move's delay in ms, never shorter than it asks."""
    return int(move.delay * 1000) + 1 if move.delay else 0


def move_arguments(move: Move) -> tuple[bytes, int, bytes, bytes]:
    """A move as the scripts take it: state, delay in ms, value and history entry."""
    return pack(move.state), delay_of(move), move.value or b"", to_json(move.entry) if move.entry else b""
