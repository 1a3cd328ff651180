"""Tiles of genotypes: packing, unpacking and counting.

A hard-call tile is uint8 (variants, ceil(people / 4)), coded as in a PLINK .bed. A dosage tile is
uint16 (variants, people), in steps of 1 / DOSAGE_ONE. Both count the effect allele.
"""

from typing import NamedTuple

import numpy as np

from tlprs_zarr.kernels.jit import kernel
from tlprs_zarr.kernels.runs import thin_calls

DOSAGE_ONE = 16384
DOSAGE_MISSING = 65535

# What the four calls of each byte hold.
_CODES = (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
_BYTE_COPIES = np.array([2, np.nan, 1, 0], np.float32)[_CODES]
_BYTE_STEPS = np.array([2 * DOSAGE_ONE, DOSAGE_MISSING, DOSAGE_ONE, 0], np.uint16)[_CODES]


class Rows(NamedTuple):
    """The rows of a tile, which may lie anywhere in a flat array of the tile's type."""

    content: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, tile: np.ndarray) -> "Rows":
        return cls(tile.reshape(-1), np.arange(len(tile)) * tile.shape[1])

    def pick(self, rows: np.ndarray) -> "Rows":
        return Rows(self.content, self.starts[rows])


def empty_tile(variants: int, people: int, has_dosages: bool) -> np.ndarray:
    """An unfilled tile of either kind."""
    if has_dosages:
        return np.empty((variants, people), np.uint16)
    return np.empty((variants, (people + 3) // 4), np.uint8)


def pack(copies: np.ndarray) -> np.ndarray:
    """The hard-call tile of (variants, people) copies. Anything but 0, 1 or 2 is missing."""
    tile = empty_tile(len(copies), copies.shape[1], has_dosages=False)
    if copies.dtype != np.int8:
        copies = np.where((copies == 0) | (copies == 1) | (copies == 2), copies, 3).astype(np.int8)
    _pack(np.ascontiguousarray(copies).view(np.uint8), np.uint8(1), tile)
    return tile


def to_call_tile(steps: np.ndarray) -> np.ndarray:
    """A dosage tile as a hard-call tile. A fraction becomes a missing call."""
    tile = empty_tile(len(steps), steps.shape[1], has_dosages=False)
    _pack(steps, np.uint16(DOSAGE_ONE), tile)
    return tile


def quantise(dosages: np.ndarray) -> np.ndarray:
    """The dosage tile of (variants, people) dosages from 0 to 2. NaN or negative is missing."""
    tile = empty_tile(len(dosages), dosages.shape[1], has_dosages=True)
    quantise_into(np.ascontiguousarray(dosages, np.float32), tile, np.arange(len(tile)))
    return tile


def unpack(tile: np.ndarray, people: int) -> np.ndarray:
    """Float32 (variants, people) dosages of either kind of tile, with NaN where missing."""
    dosages = np.empty((len(tile), people), np.float32)
    if tile.dtype == np.uint8:
        _expand(tile, _BYTE_COPIES, dosages)
    else:
        _scale(tile, dosages)
    return dosages


def to_dosage_tile(tile: np.ndarray, people: int) -> np.ndarray:
    """Either kind of tile as a dosage tile."""
    if tile.dtype == np.uint16:
        return tile
    steps = empty_tile(len(tile), people, has_dosages=True)
    _expand(tile, _BYTE_STEPS, steps)
    return steps


def to_allele_pairs(dosages: np.ndarray) -> np.ndarray:
    """sgkit's int8 (variants, people, 2) calls that are nearest to dosages, -1 where missing."""
    pairs = np.empty((*dosages.shape, 2), np.int8)
    _pair(np.ascontiguousarray(dosages, np.float32).reshape(-1), pairs.reshape(-1))
    return pairs


def count_alleles(tile: np.ndarray, people: int) -> tuple[np.ndarray, np.ndarray]:
    """Each variant's sum of dosages (float64, exact) and number of people called (int64)."""
    copies, called = np.empty(len(tile), np.float64), np.empty(len(tile), np.int64)
    count = _count_calls if tile.dtype == np.uint8 else _count_dosages
    count(np.ascontiguousarray(tile), people, copies, called)
    return copies, called


def copy_people(tile: np.ndarray, people: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    """Copy these people of a tile to those places in `out`, a tile of the same kind."""
    is_thinning = (np.diff(people) > 0).all() and (np.diff(places) == 1).all()
    # Where under one person in sixteen is wanted, they are quicker to take one by one.
    if tile.dtype == np.uint8 and is_thinning and 4 * len(people) >= max(tile.shape[1], 1):
        thin_calls(tile, people, out, int(places[0]))
        return
    copy = _copy_calls if tile.dtype == np.uint8 else _copy_dosages
    copy(tile, people.astype(np.uint64), out, places.astype(np.uint64))


@kernel
def _pack(values: np.ndarray, one: np.integer, tile: np.ndarray) -> None:
    # Spare bits are zero, as PLINK writes them.
    codes = np.zeros(4 * tile.shape[1], np.uint8)
    words = codes.view(np.uint32)
    for row in range(len(values)):
        source, packed = values[row], tile[row]
        for person in range(len(source)):
            value = source[person]
            codes[person] = 3 if value == 0 else 2 if value == one else 0 if value == 2 * one else 1
        for byte in range(len(packed)):
            # The product gathers the low two bits of four bytes in the highest one.
            packed[byte] = np.uint32(words[byte] * np.uint32(0x01041040)) >> 24


@kernel
def quantise_into(dosages: np.ndarray, tile: np.ndarray, rows: np.ndarray) -> None:
    """Make the first rows of float32 dosages these `rows` of a tile."""
    for number in range(len(rows)):
        source, steps = dosages[number], tile[rows[number]]
        for person in range(len(steps)):
            scaled = min(source[person], np.float32(2)) * np.float32(DOSAGE_ONE) + np.float32(0.5)
            steps[person] = np.int32(scaled if source[person] >= 0 else np.float32(DOSAGE_MISSING))


@kernel
def _pair(dosages: np.ndarray, alleles: np.ndarray) -> None:
    for index in range(len(dosages)):
        dosage = dosages[index]
        alleles[2 * index] = -1 if np.isnan(dosage) else np.int8(dosage >= 1.5)
        alleles[2 * index + 1] = -1 if np.isnan(dosage) else np.int8(dosage > 0.5)


@kernel
def _expand(tile: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    people = out.shape[1]
    for row in range(len(tile)):
        packed, values = tile[row], out[row]
        for byte in range(people // 4):
            four = table[packed[byte]]
            first, second, third, fourth = four[0], four[1], four[2], four[3]
            values[4 * byte], values[4 * byte + 1] = first, second
            values[4 * byte + 2], values[4 * byte + 3] = third, fourth
        for person in range(people // 4 * 4, people):
            values[person] = table[packed[person // 4], person % 4]


@kernel
def _scale(tile: np.ndarray, out: np.ndarray) -> None:
    step, missing = np.float32(1 / DOSAGE_ONE), np.float32(np.nan)
    for row in range(len(tile)):
        for person in range(out.shape[1]):
            steps = tile[row, person]
            out[row, person] = missing if steps == DOSAGE_MISSING else np.float32(steps) * step


@kernel
def _count_pairs(bits: np.uint64) -> np.uint64:
    """The sum of a word's 2-bit numbers."""
    nibbles, octets = np.uint64(0x3333333333333333), np.uint64(0x0F0F0F0F0F0F0F0F)
    bits = (bits & nibbles) + ((bits >> np.uint64(2)) & nibbles)
    bits = (bits + (bits >> np.uint64(4))) & octets
    return (bits * np.uint64(0x0101010101010101)) >> np.uint64(56)


@kernel
def _count_calls(tile: np.ndarray, people: int, copies: np.ndarray, called: np.ndarray) -> None:
    even = np.uint64(0x5555555555555555)
    for row in range(len(tile)):
        words = tile[row, : people // 32 * 8].view(np.uint64)
        # Read as a number, a call that is present has as many set bits as other alleles.
        others = missing = np.uint64(0)
        for index in range(len(words)):
            low, high = words[index] & even, (words[index] >> np.uint64(1)) & even
            others += _count_pairs(high + (low & high))
            missing += _count_pairs(low & ~high)
        for person in range(people // 32 * 32, people):
            code = (tile[row, person // 4] >> 2 * (person % 4)) & 3
            others += np.uint64(max(code - 1, 0))
            missing += np.uint64(code == 1)
        called[row] = people - np.int64(missing)
        copies[row] = 2 * called[row] - np.int64(others)


@kernel
def _count_dosages(tile: np.ndarray, people: int, copies: np.ndarray, called: np.ndarray) -> None:
    for row in range(len(tile)):
        total = missing = 0
        for person in range(people):
            total += tile[row, person]
            missing += tile[row, person] == DOSAGE_MISSING
        copies[row] = (total - missing * DOSAGE_MISSING) / DOSAGE_ONE
        called[row] = people - missing


@kernel
def _copy_calls(tile: np.ndarray, people: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for row in range(len(tile)):
        source, target = tile[row], out[row]
        for index in range(len(people)):
            person, place = people[index], places[index]
            code = (source[person >> two] >> ((person & three) << one)) & three
            shift = (place & three) << one
            target[place >> two] = (target[place >> two] & ~(three << shift)) | (code << shift)


@kernel
def _copy_dosages(
    tile: np.ndarray, people: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    for row in range(len(tile)):
        for index in range(len(people)):
            out[row, places[index]] = tile[row, people[index]]


@kernel
def imputation_quality(tile: np.ndarray) -> np.ndarray:
    """MaCH's r² of a dosage tile's rows: their variance over 2f(1-f). NaN where f is 0 or 1."""
    quality = np.empty(len(tile), np.float32)
    for row in range(len(tile)):
        total = squares = called = 0
        for person in range(tile.shape[1]):
            is_called = tile[row, person] != DOSAGE_MISSING
            steps = np.int64(tile[row, person]) * is_called
            total, squares, called = total + steps, squares + steps * steps, called + is_called
        mean = total / called
        quality[row] = (squares / called - mean * mean) / (mean * (DOSAGE_ONE - mean / 2))
    return quality
