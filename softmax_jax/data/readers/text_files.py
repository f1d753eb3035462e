"""Read the text of a file, which may be compressed."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from softmax_jax.data.readers.litter import is_litter
from softmax_jax.data.spelling import abridged
from softmax_jax.errors import InputError, opened, spelled
from softmax_jax.runtime.limits import require_memory

# Compression is recognised by a file's first bytes, as a browser may unpack it and keep `.gz`.
COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
ZIP_SIGNATURE = b"PK\x03\x04"
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
DOCUMENTATION = re.compile(
    r"(read.?me|licen[cs]e|copying|citation)(\.\w+)?|index|.*\.(names?|info|md|pdf|html?|docx?)",
    re.IGNORECASE,
)
# These are tried in order, on text that has no byte-order mark.
USUAL_ENCODINGS = ["utf-8", "windows-1252"]
CHUNK_BYTES = 1 << 24


def first_bytes(path: Path) -> bytes:
    """The start of a file, which identifies a binary format."""
    with opened(path), path.open("rb") as file:
        return file.read(16)


def unpacked_name(path: Path) -> str:
    """The name that a file has once it is unpacked."""
    if path.is_file() and first_bytes(path).startswith(ZIP_SIGNATURE):
        with opened(path), zipfile.ZipFile(path) as archive:
            return PurePosixPath(_data_member(archive, path).filename).name
    return path.stem if path.suffix.lower() in PACKED_SUFFIXES else path.name


def read_text(path: Path, encoding: str | None, copies: int) -> str:
    """A file's whole text. It is refused if `copies` times its size would not fit in memory."""
    raw = io.BytesIO()
    with unpacked(path) as file:
        while chunk := file.read(CHUNK_BYTES):
            raw.write(chunk)
            size = copies * raw.tell()
            require_memory(size, f"Reading {path}", "Save it as Parquet shards or .npy.")
    text = _decoded(raw.getvalue(), encoding)
    if text is None:
        tried = encoding or "UTF-8, UTF-16 with a byte-order mark, or Windows-1252"
        raise InputError(
            f"{path} is not text in {tried}. Name its encoding with {spelled('encoding')}, or its "
            f"format with {spelled('format')}."
        )
    if (nul := text.find("\0")) >= 0:
        line = text.count("\n", 0, nul) + 1
        raise InputError(
            f"Line {line} of {path} has a NUL character, which text does not. Remove it, or give "
            f"{spelled('format')} or an encoding, as in {spelled('encoding', 'utf-16-le')}."
        )
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    return text.replace("\n\ufeff", "\n")  # Concatenated files have several byte-order marks.


def first_lines(path: Path) -> list[str]:
    """The lines in a file's first 64 kB, which show its format. The last may be cut short."""
    if not path.is_file():  # Reading from a pipe would consume its lines.
        return []
    with unpacked(path) as file:
        raw = file.read(1 << 16)
    return (_decoded(raw, None) or "").splitlines()


def _decoded(raw: bytes, encoding: str | None) -> str | None:
    """The text, or None if the bytes are not in the named encoding or in a usual one."""
    if encoding is not None:
        try:
            return raw.decode(encoding).lstrip("\ufeff")
        except LookupError:
            raise InputError(
                f"There is no text encoding {encoding!r}. Give {spelled('encoding')} a name such "
                "as utf-8, cp1250, latin-1 or shift_jis."
            ) from None
        except UnicodeError:
            return None
    if not raw:
        return ""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(raw, user_encodings=USUAL_ENCODINGS)
    expected = decoded.original_encoding in (decoded.detector.sniffed_encoding, *USUAL_ENCODINGS)
    if decoded.unicode_markup is None or decoded.contains_replacement_characters or not expected:
        return None
    return decoded.unicode_markup.lstrip("\ufeff")


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, and decompress it if its first bytes show a compression."""
    with opened(path), contextlib.ExitStack() as stack:
        raw = stack.enter_context(path.open("rb"))
        start = raw.peek()  # A pipe can be opened only once.
        if start.startswith(ZIP_SIGNATURE):
            archive = stack.enter_context(zipfile.ZipFile(raw))
            member = _data_member(archive, path)
            try:
                file = archive.open(member.filename)
            except RuntimeError as error:  # It needs a password, or a method that Python lacks.
                raise InputError(f"Unpack {path} first: {error}.") from error
        else:
            unpack = next((f for mark, f in COMPRESSIONS.items() if re.match(mark, start)), None)
            file = unpack(raw) if unpack else raw
        yield stack.enter_context(file)


def _data_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    """The one file of a zip archive that is not hidden, litter or documentation."""
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir()
        and not re.search(r"(^|/)\.[^./]", member.filename)
        and not any(map(is_litter, PurePosixPath(member.filename).parts))
        and not DOCUMENTATION.fullmatch(PurePosixPath(member.filename).name)
    ]
    if not members:
        raise InputError(f"The archive {path} holds no data file.")
    if len(members) > 1:
        shown = abridged((member.filename for member in members), 20)
        raise InputError(f"{path} holds several files: {shown}. Unpack it and give one.")
    return members[0]
