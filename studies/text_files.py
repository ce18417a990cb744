"""Decoding of user-supplied text files."""

import io
import logging
from pathlib import Path

# Without a handler, an empty file prints a spurious warning about undecodable characters.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def read_text_file(path: Path) -> str:
    """Read a UTF-8, UTF-16 (with byte-order mark) or Windows-1252 file, with universal newlines."""
    # UnicodeDammit tries the encodings in order. Statistical detectors misread short UTF-8 files.
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text or "", final=True)
