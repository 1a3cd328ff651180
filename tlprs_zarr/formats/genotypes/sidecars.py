"""The text files that list variants (.bim, .pvar) and people (.fam, .psam, .sample)."""

from collections.abc import Iterator
from itertools import chain

import polars as pl

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats.genotypes.listings import (
    build_of,
    info_text,
    people_table,
    require_room,
    variant_rows,
)
from tlprs_zarr.formats.text import pieces

BIM = ["chrom", "id", "centimorgans", "position", "effect_allele", "other_allele"]
FAM = ["fid", "iid", "PAT", "MAT", "sex", "PHENO1"]
_SITE = {
    "CHROM": "chrom",
    "POS": "position",
    "ID": "id",
    "REF": "other_allele",
    "ALT": "effect_allele",
}
_PERSON = {"FID": "fid", "IID": "iid", "SEX": "sex"}


def read_sites(path: str, *, split: bool = True) -> tuple[pl.DataFrame, str | None]:
    """The `variant_rows` of a .bim or .pvar, and its build if the header shows it."""
    lines = _Lines(path)
    header = lines.header()
    if header[-1].startswith("#CHROM"):
        columns = [_SITE.get(column, column) for column in header[-1][1:].split()]
    else:
        is_short = len(lines.peek().split()) == len(BIM) - 1
        columns = [column for column in BIM if not (is_short and column == "centimorgans")]
    if absent := [column for column, role in _SITE.items() if role not in columns]:
        raise TlprsError(f"{lines.name} has no {absent[0]} column. Check its #CHROM line.")
    sites = pl.concat(map(site_columns, lines.tables(columns)))
    return variant_rows(sites, lines.name, split=split), build_of("\n".join(header))


def site_columns(table: pl.DataFrame) -> pl.DataFrame:
    """What `variant_rows` needs of a table that may have a bulky INFO column."""
    info = [info_text(pl.col("INFO"))] if "INFO" in table.columns else []
    return table.select(*_SITE.values(), *info)


def read_plink_people(path: str) -> pl.DataFrame:
    """`Genotypes.people` from a .fam or .psam."""
    lines = _Lines(path)
    names = lines.header()[-1]
    if by_tabs := names.startswith(("#FID", "#IID")):
        by_tabs = "\t" in names
        written = names[1:].split("\t" if by_tabs else None)
        columns = [_PERSON.get(column.strip().upper(), column.strip()) for column in written]
    else:
        count = len(lines.peek().split())
        columns = [*FAM[: max(5, count)], *(f"PHENO{number}" for number in range(2, count - 4))]
    if "iid" not in columns:
        raise TlprsError(f"{lines.name} has no IID column. Add it after #FID.")
    return people_table(pl.concat(lines.tables(columns, by_tabs=by_tabs)), lines.name)


def read_oxford_people(path: str) -> pl.DataFrame:
    """`Genotypes.people` from the .sample file of a BGEN."""
    lines = _Lines(path)
    columns, kinds = lines.take().split(), lines.take().split()
    if kinds[:1] != ["0"] or len(kinds) != len(columns):
        raise TlprsError(
            f"{lines.name}: line 2 should give each column's type, starting with 0, as in "
            "'0 0 0 D'. Add that line."
        )
    has_family = kinds[1:2] == ["0"] and columns[1].lower() != "missing"
    ids = ["fid", "iid"] if has_family else ["iid"]
    columns = ids + ["sex" if text.lower() == "sex" else text for text in columns[len(ids) :]]
    return people_table(pl.concat(lines.tables(columns)), lines.name)


def split_at_tabs(content: bytes, columns: list[str]) -> pl.DataFrame | None:
    """A table of text, or None unless each line has these columns, none of them empty."""
    schema = dict.fromkeys(columns, pl.String)
    if not content:
        return pl.DataFrame(schema=schema)
    try:
        table = pl.read_csv(
            content, separator="\t", has_header=False, schema=schema, quote_char=None
        )
    except pl.exceptions.PolarsError:
        return None
    return None if any(table.null_count().row(0)) else table


class _Lines:
    """A text file: its first lines one by one, and the rest as tables."""

    def __init__(self, path: str) -> None:
        self.name = files.shown(path)
        self._pieces = pieces(path)
        self._piece, self._at, self._lines_read = b"", 0, 0

    def peek(self) -> str:
        """The next line, with its line break; empty at the end."""
        if self._at == len(self._piece):
            self._piece, self._at = next(self._pieces, b""), 0
        line = self._piece[self._at : self._piece.find(b"\n", self._at) + 1]
        return line.decode(errors="replace")

    def take(self) -> str:
        line = self.peek()
        self._at, self._lines_read = self._piece.find(b"\n", self._at) + 1, self._lines_read + 1
        return line.strip()

    def header(self) -> list[str]:
        """Take the comments and blank lines at the start, up to one that names the columns."""
        lines = [""]
        while not lines[-1].startswith(("#CHROM", "#FID", "#IID")):
            if not (self.peek().isspace() or self.peek().startswith("#")):
                break
            lines.append(self.take())
        return lines

    def tables(self, columns: list[str], *, by_tabs: bool = False) -> Iterator[pl.DataFrame]:
        """The rest, in batches. With `by_tabs`, values may be empty or hold spaces."""
        if len(set(columns)) < len(columns):
            raise TlprsError(f"{self.name} has two columns of the same name. Rename one of them.")
        for content in chain([self._piece[self._at :]], self._pieces):
            table = split_at_tabs(content if by_tabs else content.replace(b" ", b"\t"), columns)
            if table is None or (by_tabs and b" " in content):
                table = _split_lines(content, columns, self.name, self._lines_read, by_tabs)
                self._lines_read += content.count(b"\n") - len(table)
            self._lines_read += len(table)
            require_room(self._lines_read, self.name)
            yield table


def _split_lines(
    content: bytes, columns: list[str], name: str, lines_before: int, by_tabs: bool
) -> pl.DataFrame:
    """The slower way, for padded columns and blank lines, which also finds what is wrong."""
    try:
        lines = pl.Series("line", content.decode().split("\n")).to_frame()
    except UnicodeDecodeError as error:
        number = lines_before + 1 + content.count(b"\n", 0, error.start)
        raise TlprsError(f"{name}, line {number:,} is not UTF-8 text. Save it as such.") from None
    line = pl.col("line")
    cells = line.str.extract_all(r"[^ \t]+")
    if by_tabs:
        tabbed = line.str.split("\t")
        cells = pl.when(tabbed.list.len() == len(columns)).then(tabbed).otherwise(cells)
    lines = lines.with_row_index("number", lines_before + 1).filter(line.str.strip_chars() != "")
    lines = lines.select("number", cells=cells)
    wrong = lines.filter(pl.col("cells").list.len() != len(columns))
    if len(wrong):
        number, found = wrong.row(0)
        raise TlprsError(
            f"{name}, line {number:,}: {len(found)} columns, where {len(columns)} are expected. "
            "Check that the file is whole, and that no value holds a space."
        )
    values = (pl.col("cells").list.get(place).str.strip_chars() for place in range(len(columns)))
    return lines.select(value.alias(column) for value, column in zip(values, columns, strict=True))
