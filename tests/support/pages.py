"""Changing an exported page, as its owner could: the checksum is no secret."""

import ctypes
import ctypes.util

CHECKSUM, HEADER = 16, 16 + 16 + 32  # bytes: the checksum, a magic string and the key


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def xxh128(data):
    function = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
    function.restype, function.argtypes = Hash, [ctypes.c_char_p, ctypes.c_size_t]
    result = function(data, len(data))
    return (result.high << 64 | result.low).to_bytes(16, "big")


def blanked(page):
    """The same key and a right checksum, over keys and values that are all zero."""
    body = page[CHECKSUM:HEADER].ljust(len(page) - CHECKSUM, b"\0")
    return xxh128(bytes(CHECKSUM) + xxh128(body)) + body


def tampered(pieces):
    return [{"page": blanked(piece["page"])} if "page" in piece else piece for piece in pieces]
