"""How inputs and state changes are stored: MessagePack inside Zstandard."""

import msgspec
import zstandard

from stallhorn.engine.inputs import Input
from stallhorn.engine.state import Changes

# Raise it with any change that an older program would misread, and migrate what older ones stored.
FORMAT_VERSION = 1
# What unpacking raises.
DAMAGE = (msgspec.DecodeError, zstandard.ZstdError)

_encoder = msgspec.msgpack.Encoder()
_inputs: "msgspec.msgpack.Decoder[Input]" = msgspec.msgpack.Decoder(Input)
_changes = msgspec.msgpack.Decoder(Changes)
_compressor = zstandard.ZstdCompressor(level=1)
_decompressor = zstandard.ZstdDecompressor()


def pack(value: Input | Changes) -> bytes:
    return _compressor.compress(_encoder.encode(value))


def unpack_input(packed: bytes) -> Input:
    return _inputs.decode(_decompressor.decompress(packed))


def unpack_changes(packed: bytes) -> Changes:
    return _changes.decode(_decompressor.decompress(packed))
