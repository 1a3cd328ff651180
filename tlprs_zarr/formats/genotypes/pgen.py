"""PLINK 2 filesets: .pgen, .pvar and .psam, through pgenlib. The effect allele is ALT."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tlprs_zarr import files
from tlprs_zarr.errors import TlprsError, import_extra
from tlprs_zarr.formats.genotypes.listings import public_columns
from tlprs_zarr.formats.genotypes.reader import Genotypes
from tlprs_zarr.formats.genotypes.sidecars import read_plink_people, read_sites
from tlprs_zarr.formats.genotypes.temporary import local_path
from tlprs_zarr.kernels.genotypes import copy_people, empty_tile, pack, quantise_into

_BUFFER_BYTES = 1 << 20
_SITES_PER_BLOCK = 1 << 16
_BED_MODE, _HARD_CALL_MODE, _USUAL_MODE = 0x01, 0x02, 0x10
_DOSAGE_BITS = 0x60


@dataclass(frozen=True)
class _File:
    path: str
    name: str
    sites: int
    people: int
    has_dosages: bool
    # The sites with more than two alleles, and how many more.
    wide_sites: np.ndarray
    further_alleles: np.ndarray

    @contextmanager
    def open(self, people: np.ndarray | None) -> Iterator[Any]:
        pgenlib = import_extra("pgenlib", "pgen", f"Reading {self.name}")
        offsets = None
        if len(self.wide_sites):
            alleles = np.full(self.sites + 1, 2, np.uintp)
            alleles[0] = 0
            alleles[self.wide_sites + 1] += self.further_alleles
            offsets = np.cumsum(alleles)
        try:
            with pgenlib.PgenReader(
                os.fsencode(self.path), self.people, self.sites, people, offsets
            ) as reader:
                yield reader
        except RuntimeError as error:
            raise TlprsError(
                f"{self.name} is truncated or damaged, or does not go with its .pvar and .psam "
                f"({' '.join(str(error).split())}). Copy all three again."
            ) from None


@dataclass(frozen=True)
class PgenReader:
    file: _File
    sites: np.ndarray
    alleles: np.ndarray

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._read(np.arange(start, stop))

    def pick(self, people: np.ndarray) -> np.ndarray:
        ascending, order = np.unique(people, return_inverse=True)
        tile = empty_tile(len(self.sites), len(people), self.file.has_dosages)
        tile[:, -1] = 0
        copy_people(self._read(ascending), order, tile, np.arange(len(people)))
        return tile

    def _read(self, people: np.ndarray) -> np.ndarray:
        has_dosages = self.file.has_dosages
        tile = empty_tile(len(self.sites), len(people), has_dosages)
        if not tile.size:
            return tile
        dtype = np.dtype(np.float32 if has_dosages else np.int8)
        step = max(1, _BUFFER_BYTES // (dtype.itemsize * len(people)))
        buffer = np.empty((min(step, len(tile)), len(people)), dtype)
        subset = None if len(people) == self.file.people else people.astype(np.uint32)
        with self.file.open(subset) as reader:
            read = reader.read_dosages_list if has_dosages else reader.read_list
            for allele in np.unique(self.alleles):
                wanted = np.flatnonzero(self.alleles == allele)
                for rows in np.split(wanted, range(step, len(wanted), step)):
                    read(self.sites[rows], buffer, allele)
                    if has_dosages:
                        quantise_into(buffer, tile, rows)
                    else:
                        tile[rows] = pack(buffer[: len(rows)])
        return tile


def open_pgen(pgen: str, pvar: str, psam: str) -> Genotypes:
    """Open a fileset. pgenlib reads only local files, so a remote .pgen is copied whole."""
    name = files.shown(pgen)
    identity = [files.identity(path) for path in (pgen, pvar, psam)]
    import_extra("pgenlib", "pgen", f"Reading {name}")
    (rows, build), people = read_sites(pvar), read_plink_people(psam)
    sites, alleles = rows["site"].to_numpy(), rows["allele"].to_numpy()
    wide = rows.filter(allele=2)
    path = local_path(pgen)
    file = _File(
        path=path,
        name=name,
        sites=int(sites[-1]) + 1,
        people=len(people),
        has_dosages=_has_dosages(path, name, int(sites[-1]) + 1, len(people)),
        wide_sites=wide["site"].to_numpy(),
        further_alleles=(wide["alleles"].to_numpy() - 2).astype(np.uintp),
    )

    def reader(chosen: np.ndarray) -> PgenReader:
        return PgenReader(file, sites[chosen].astype(np.uint32), alleles[chosen])

    # The last variant shows whether the file is whole.
    reader(np.array([len(rows) - 1])).read(0, 1)
    return Genotypes(
        name=name,
        variants=public_columns(rows),
        people=people,
        has_dosages=file.has_dosages,
        rows=reader,
        files=[path] if files.is_local(pgen) else [],
        identity=identity,
        build=build,
        people_step=None,
        working_bytes_per_person=40,
    )


def _has_dosages(path: str, name: str, sites: int, people: int) -> bool:
    """Check the header, and look for a dosage in its record types, which pgenlib does not tell."""
    with open(path, "rb") as stream:
        magic, mode, *found, control = struct.unpack("<2sBIIB", stream.read(12).ljust(12, b"\0"))
        if magic != b"\x6c\x1b":
            raise TlprsError(f"{name} does not start as a .pgen does. Check that it is one.")
        if mode != _BED_MODE and found != [sites, people]:
            raise TlprsError(
                f"{name} holds {found[0]:,} variants of {found[1]:,} people, but its .pvar lists "
                f"{sites:,} and its .psam {people:,}. Copy all three again, from one fileset."
            )
        if mode != _USUAL_MODE:
            return mode not in (_BED_MODE, _HARD_CALL_MODE)
        # Only record types of a whole byte have room for dosages.
        if not 4 <= control & 15 < 8:
            return False
        stream.seek(8 * -(-sites // _SITES_PER_BLOCK), os.SEEK_CUR)
        for start in range(0, sites, _SITES_PER_BLOCK):
            count = min(_SITES_PER_BLOCK, sites - start)
            if (np.frombuffer(stream.read(count), np.uint8) & _DOSAGE_BITS).any():
                return True
            lengths_and_alleles = count * ((control & 3) + 1 + (control >> 4 & 3))
            flags = (count + 7) // 8 if control >> 6 == 3 else 0
            stream.seek(lengths_and_alleles + flags, os.SEEK_CUR)
    return False
