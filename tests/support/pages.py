"""Forges exported KV pages, as any client could, because their checksum is not keyed."""

import ctypes
import ctypes.util

CHECKSUM, HEADER = 16, 16 + 16 + 32  # The header is a checksum, a magic string and a key.


class Hash(ctypes.Structure):
    _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]


def xxh128(data):
    function = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_128bits
    function.restype, function.argtypes = Hash, [ctypes.c_char_p, ctypes.c_size_t]
    result = function(data, len(data))
    return (result.high << 64 | result.low).to_bytes(16, "big")


def blanked(page):
    """The page with its KV data zeroed, under the same page key and a valid checksum."""
    body = page[CHECKSUM:HEADER].ljust(len(page) - CHECKSUM, b"\0")
    return xxh128(bytes(CHECKSUM) + xxh128(body)) + body


def tampered(pieces):
    return [{"page": blanked(piece["page"])} if "page" in piece else piece for piece in pieces]
