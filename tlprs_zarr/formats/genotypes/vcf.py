"""VCF and BCF, plain or compressed. Opening finds each record, but decodes no genotypes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any

import numpy as np
import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes import listings, records
from tlprs_zarr.formats.genotypes.bgzf import BlockedFile
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.genotypes.sidecars import site_columns, split_at_tabs
from tlprs_zarr.kernels import bcf, vcf

_COLUMNS = [
    *("chrom", "position", "id", "other_allele", "effect_allele"),
    *("QUAL", "FILTER", "INFO", "FORMAT"),
]
_LINE_BREAK = np.frombuffer(b"\n", np.uint8)
_PARSED_BYTES = 1 << 23
# No record's head is this long, so a walk that waits for more of one has lost its way.
_LONGEST_HEAD = 1 << 27


@dataclass(frozen=True)
class _Header:
    text: str
    size: int
    is_binary: bool

    @property
    def has_probabilities(self) -> bool:
        """Whether GP can be used: before VCF 4.3, some callers wrote it Phred-scaled."""
        return not re.search(r"^##FORMAT=<ID=GP,.*phred", self.text, re.MULTILINE | re.IGNORECASE)

    def keys(self, kinds: str, first: dict[str, int]) -> dict[str, int]:
        """The numbers by which BCF records name these kinds of header line."""
        keys = dict(first)
        for line in re.findall(rf"^##(?:{kinds})=<(.*)", self.text, re.MULTILINE):
            name, number = re.search(r"\bID=([^,>]+)", line), re.search(r"IDX=(\d+)>\s*$", line)
            if name:
                keys.setdefault(name[1], int(number[1]) if number else len(keys))
        return keys


@dataclass(frozen=True)
class _Listing:
    rows: pl.DataFrame
    # Each record's start, and then the last one's end.
    bounds: np.ndarray
    has_dosages: bool
    decode: records.Decoder


def open_vcf(path: str) -> Genotypes:
    """Open a VCF or BCF file. The effect allele is ALT."""
    source = BlockedFile(path)
    with source.stream() as stream:
        header = _read_header(stream, source.name)
    names = header.text.rstrip().rpartition("\n")[2].split("\t")[len(_COLUMNS) :]
    if any("\ufffd" in name for name in names):
        raise TlprsError(f"{source.name}: the people's IDs are not UTF-8 text. Save them as such.")
    people = listings.named_people(names, source.name)
    listing = (_list_binary if header.is_binary else _list_text)(source, header)
    file = records.RecordFile(
        source.path,
        source.name,
        len(people),
        listing.has_dosages,
        source.is_gzipped,
        listing.decode,
    )
    table = records.row_table(listing.rows)
    index = records.RecordIndex(file, table, listing.bounds, source.block_bounds())
    if not (source.is_gzipped or header.is_binary):
        # Only its last line can show that plain text was cut short.
        index.reader(np.array([len(table) - 1])).read(0, 0)
    return Genotypes(
        name=source.name,
        variants=listings.public_columns(listing.rows),
        people=people,
        has_dosages=listing.has_dosages,
        rows=index.reader,
        files=[] if source.is_copied else [source.path],
        identity=[files.identity(path)],
        build=listings.build_of(header.text),
        people_step=None,
        working_bytes_per_person=48 + 3 * np.diff(listing.bounds).max() / len(people),
    )


def _read_header(stream: IO[bytes], name: str) -> _Header:
    start = stream.read(4)
    if is_binary := start == b"BCF\x02":
        content = stream.read(int.from_bytes(stream.read(5)[1:], "little"))
    elif start.removeprefix(b"\xef\xbb\xbf").startswith(b"#"):
        lines = [start + stream.readline()]
        while b"#CHROM" not in lines[-1][:9] and lines[-1].lstrip(b"\xef\xbb\xbf")[:1] == b"#":
            lines.append(stream.readline())
        content = b"".join(lines)
    else:
        raise TlprsError(
            f"{name} is not a genotype file that can be read. Give PLINK (.bed or .pgen), BGEN, "
            "VCF Zarr, or VCF or BCF that is plain or gzipped."
        )
    text = content.rstrip(b"\0").decode("utf-8-sig", errors="replace")
    if not text.rstrip().rpartition("\n")[2].startswith("#CHROM\tPOS\tID\tREF\tALT"):
        raise TlprsError(
            f"{name}: the header does not end in a line that starts #CHROM, POS, ID, REF, ALT, "
            "with tabs between them. Check that the file is a whole VCF."
        )
    return _Header(text, len(content) + 9 * is_binary, is_binary)


def _walk(
    source: BlockedFile, pieces: Iterator[np.ndarray], at: int, walk: Callable[[np.ndarray], tuple]
) -> Iterator[tuple]:
    """Run a kernel that finds records over a file, from byte `at`, with starts in the file.

    The kernel says where to go on from: before the end of its window, if a record's head is cut
    off, or beyond, to skip the genotypes.
    """
    kept, seen, count = np.empty(0, np.uint8), 0, 0
    for piece in pieces:
        window = np.concatenate([kept, piece]) if len(kept) else piece[max(at - seen, 0) :]
        seen += len(piece)
        starts, *found, onward = walk(records.read_only(window))
        if onward < 0 or len(window) - onward > _LONGEST_HEAD:
            raise TlprsError(f"{source.name} is damaged after byte {at:,}. Copy it again.")
        listings.require_room(count := count + len(starts), source.name)
        yield starts + at, *found
        kept, at = window[onward:], at + onward
    if at != source.plain_size:
        raise TlprsError(f"{source.name} is truncated: it ends within a variant. Copy it again.")


def _list_text(source: BlockedFile, header: _Header) -> _Listing:
    starts = []
    sites: list[pl.DataFrame] = []
    formats: set[str] = set()
    pieces = chain(source.pieces(), [_LINE_BREAK])
    heads = bytearray()

    def parse() -> None:
        table = split_at_tabs(bytes(heads), _COLUMNS)
        if table is None:
            raise _bad_line(bytes(heads), sum(map(len, sites)), source.name)
        sites.append(site_columns(table))
        formats.update(table["FORMAT"].unique())
        heads.clear()

    for found, text in _walk(source, pieces, header.size - 1, vcf.walk_lines):
        starts.append(found)
        heads += text.data
        if len(heads) > _PARSED_BYTES:
            parse()
    parse()
    fields = {field for text in formats for field in text.split(":")}
    return _Listing(
        rows=listings.variant_rows(pl.concat(sites), source.name),
        bounds=np.concatenate([*starts, [source.plain_size]]),
        has_dosages="DS" in fields or ("GP" in fields and header.has_probabilities),
        decode=partial(_decode_text, header.has_probabilities),
    )


def _bad_line(heads: bytes, before: int, name: str) -> TlprsError:
    for number, line in enumerate(heads.splitlines(), before + 1):
        if sum(map(bool, line.split(b"\t"))) != len(_COLUMNS):
            return TlprsError(
                f"{name}, variant {number:,}: one of the nine columns before the genotypes is "
                "absent or empty. Check that the file is whole, with tabs between its columns."
            )
    return TlprsError(f"{name} is not UTF-8 text. Save it as such.")


def _decode_text(
    use_chances: bool, text: np.ndarray, offsets: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> tuple[int, int, int]:
    # The file's last line may lack its line break.
    if text[offsets[-1] + rows["stop"][-1] - rows["start"][-1] - 1] != _LINE_BREAK[0]:
        text, rows = np.append(text, _LINE_BREAK), rows.copy()
        rows["stop"][rows["site"] == rows["site"][-1]] += 1
    return vcf.decode_lines(records.read_only(text), offsets, rows, use_chances, out)


def _list_binary(source: BlockedFile, header: _Header) -> _Listing:
    keys = header.keys("FILTER|INFO|FORMAT", {"PASS": 0})
    info_keys = np.array([keys.get(name, -1) for name in listings.INFO_FIELDS])
    walk = partial(bcf.walk_records, info_keys=info_keys)
    found: Any = zip(*_walk(source, source.pieces(), header.size, walk), strict=True)
    starts, places, text, info = map(np.concatenate, found)
    contigs = {number: name for name, number in header.keys("contig", {}).items()}
    sites = split_at_tabs(text.tobytes(), ["id", "other_allele", "effect_allele"])
    if sites is None or not set(np.unique(places[:, 0])) <= set(contigs):
        raise TlprsError(f"{source.name} is damaged: its variants do not parse. Copy it again.")
    chrom = pl.Series(places[:, 0]).replace_strict(contigs, return_dtype=pl.String)
    sites = sites.with_columns(chrom=chrom, position=places[:, 1])
    declared = header.keys("FORMAT", {})
    usable = ["GT", "DS", "GP" if header.has_probabilities else ""]
    fields = np.array([keys[name] if name in declared else -1 for name in usable])
    return _Listing(
        rows=listings.with_info(listings.variant_rows(sites, source.name), pl.Series(info)),
        bounds=np.append(starts, source.plain_size),
        has_dosages=bool(fields[1:].max() >= 0),
        decode=partial(_decode_binary, fields),
    )


def _decode_binary(
    fields: np.ndarray, content: np.ndarray, offsets: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> tuple[int, int, int]:
    return bcf.decode_records(records.read_only(content), offsets, rows, fields, out)
