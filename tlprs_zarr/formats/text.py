"""The bytes of a text file, plain or compressed, in pieces of whole lines."""

import bz2
import codecs
import glob
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar, cast

import zstandard
from isal import igzip, isal_zlib

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError

_Item = TypeVar("_Item")

_FIRST_PIECE_BYTES = 1 << 18
PIECE_BYTES = 1 << 24
_LONGEST_LINE = 1 << 26
# What the decompressors raise. isal's stubs call its error class an instance.
DAMAGE: tuple[type[Exception], ...] = (
    EOFError,
    igzip.BadGzipFile,
    cast(type[Exception], isal_zlib.error),
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    zstandard.ZstdError,
)


def expand(paths: files.Path | Sequence[files.Path]) -> list[str]:
    """The files that paths and glob patterns name; a pattern's files come in natural order."""
    found = []
    for path in files.as_list(paths):
        if not glob.has_magic(files.shown(path)) or files.exists(path):
            found.append(path)
            continue
        system, pattern = files.locate(path)
        names = [name for name in system.glob(pattern) if not name.endswith((".tbi", ".csi"))]
        if not names:
            raise TlprsError(f"{files.shown(path)}: no file matches. Check the pattern.")
        names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        found += names if files.is_local(path) else map(system.unstrip_protocol, names)
    if not found:
        raise TlprsError("No file was given. Name at least one.")
    return found


def pieces(path: files.Path, *, end_last_line: bool = True) -> Generator[bytes, None, None]:
    """Runs of whole lines, with line feeds for line ends. The first run is short."""
    rest, is_first = b"", True
    try:
        with files.open_binary(path) as raw:
            for block in _blocks(raw, files.shown(path)):
                if is_first:
                    block, is_first = block.removeprefix(codecs.BOM_UTF8), False
                # A final carriage return waits for the line feed that may follow it.
                end = (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1)
                if end:
                    is_whole = not rest and end == len(block)
                    run = block if is_whole else b"".join([rest, memoryview(block)[:end]])
                    yield _with_line_feeds(run)
                    rest = b""
                rest += block[end:]
                if len(rest) > _LONGEST_LINE:
                    raise TlprsError(
                        f"{files.shown(path)} has a line of over 64 MB, so it is not a text "
                        "table. Check the path."
                    )
    except Exception as error:
        if not isinstance(error, DAMAGE) and "Invalid data stream" not in str(error):  # bzip2
            raise
        raise TlprsError(
            f"{files.shown(path)} is cut short or damaged ({error}). Copy or download it again."
        ) from None
    if rest:
        yield _with_line_feeds(rest + b"\n" * end_last_line)


def read_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same items, each made in a thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _with_line_feeds(text: bytes) -> bytes:
    if b"\r" not in text:
        return text
    return text.replace(b"\r", b"" if b"\r\n" in text else b"\n")


def _blocks(raw: IO[bytes], name: str) -> Iterator[bytes]:
    magic = raw.read(6)
    raw.seek(0)
    if magic.startswith(b"\x28\xb5\x2f\xfd") or magic[1:4] == b"\x2a\x4d\x18":
        yield from _zstd_blocks(raw)
        return
    with _decompressed(raw, magic, name) as stream:
        is_on_disk = stream is raw and files.is_local(name)
        size = _FIRST_PIECE_BYTES
        while block := stream.read(_to_line_end(stream, size) if is_on_disk else size):
            yield block
            size = PIECE_BYTES


def _to_line_end(stream: IO[bytes], size: int) -> int:
    """The length of a block that need not be cut and copied."""
    start = stream.tell()
    stream.seek(start + size)
    length = size + len(stream.readline(_FIRST_PIECE_BYTES))
    stream.seek(start)
    return length


def _decompressed(raw: IO[bytes], magic: bytes, name: str) -> IO[bytes]:
    if magic.startswith(b"\x1f\x8b"):
        return igzip.open(raw)
    if re.match(rb"BZh\d", magic):
        return bz2.open(raw)
    if magic == b"\xfd7zXZ\0":
        return lzma.open(raw)
    if magic.startswith(b"PK\x03\x04"):
        return _only_member(zipfile.ZipFile(raw), name)
    return raw


def _only_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    if "[Content_Types].xml" in archive.namelist():
        raise TlprsError(f"{name} is a spreadsheet. Save it as CSV or tab-separated text.")
    aside = re.compile(r"/$|^__MACOSX/|(^|/)\.|read_?me|licen[cs]e|\.(pdf|md5)$", re.IGNORECASE)
    members = [member for member in archive.infolist() if not aside.search(member.filename)]
    if len(members) != 1 or members[0].flag_bits & 1:
        raise TlprsError(
            f"{name} is an archive with {len(members)} data files, where one with no password is "
            "expected. Unpack it, and name the file to read."
        )
    member = archive.open(members[0])
    return igzip.open(member) if members[0].filename.endswith("gz") else member


def _zstd_blocks(raw: IO[bytes]) -> Iterator[bytes]:
    """Frame by frame, because zstandard's own reader takes a cut file for a whole one."""
    frame = zstandard.ZstdDecompressor().decompressobj()
    block, wanted = bytearray(), _FIRST_PIECE_BYTES
    for packed in iter(lambda: raw.read(1 << 16), b""):
        while packed:
            if frame.eof:
                frame = zstandard.ZstdDecompressor().decompressobj()
            block += frame.decompress(packed)
            packed = frame.unused_data
        if len(block) >= wanted:
            yield bytes(block)
            block, wanted = bytearray(), PIECE_BYTES
    if not frame.eof:
        raise EOFError("it ends within a frame")
    yield bytes(block)
