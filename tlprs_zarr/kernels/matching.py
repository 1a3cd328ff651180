"""Look-up of integer keys, and comparison of coded alleles."""

import numpy as np

from tlprs_zarr.kernels.jit import kernel

# Key 0 and allele 0 mean unknown. A, C, G and T are 1 to 4, so complements add up to 5.
NO_FIT, DIRECT, SWAPPED = 0, 1, 2
# A key that more variants share (a placeholder ID) names none of them.
MOST_PER_KEY = 100


@kernel
def _mixed(key: int) -> int:
    return (key * 0x2545F4914F6CDD1D) >> 30


@kernel
def _slot(slots: np.ndarray, keys: np.ndarray, key: int) -> int:
    mask = len(slots) - 1
    slot = (_mixed(key) >> 3) & mask
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@kernel
def build_table(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A hash table of int64 keys.

    Returns each slot's last entry; each entry's predecessor and rank among those with its key;
    and a bit for each hash in use, which stays in cache and turns most absent keys away.
    """
    size = 16
    while size < 2 * len(keys):
        size *= 2
    slots, bits = np.full(size, -1, np.int32), np.zeros(size, np.uint8)
    earlier = np.full(len(keys), -1, np.int32)
    rank = np.ones(len(keys), np.int32)
    for entry in range(len(keys)):
        if keys[entry] != 0:
            mixed, slot = _mixed(keys[entry]), _slot(slots, keys, keys[entry])
            bits[(mixed >> 3) & (size - 1)] |= 1 << (mixed & 7)
            if slots[slot] >= 0:
                earlier[entry] = slots[slot]
                rank[entry] += rank[slots[slot]]
            slots[slot] = entry
    return slots, earlier, rank, bits


@kernel
def find_last(
    slots: np.ndarray, rank: np.ndarray, bits: np.ndarray, keys: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """The last entry that has each query as its key, or -1."""
    # Without a branch in this loop, the processor waits for many bits at once.
    likely, count = np.empty(len(queries), np.int32), 0
    for row in range(len(queries)):
        mixed = _mixed(queries[row])
        likely[count] = row
        count += (bits[(mixed >> 3) & (len(bits) - 1)] >> (mixed & 7)) & (queries[row] != 0)
    found = np.full(len(queries), -1, np.int32)
    for row in likely[:count]:
        entry = slots[_slot(slots, keys, queries[row])]
        if entry >= 0 and rank[entry] <= MOST_PER_KEY:
            found[row] = entry
    return found


@kernel
def list_pairs(
    last: np.ndarray, earlier: np.ndarray, rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every (row, entry) with equal keys, by ascending row, from the result of `find_last`."""
    count = 0
    for entry in last:
        if entry >= 0:
            count += rank[entry]
    rows, entries = np.empty(count, np.int32), np.empty(count, np.int32)
    count = 0
    for row in range(len(last)):
        entry = last[row]
        while entry >= 0:
            rows[count], entries[count] = row, entry
            count += 1
            entry = earlier[entry]
    return rows, entries


@kernel
def _fit(effect: int, other: int, first: int, second: int) -> int:
    if effect == 0 or effect == other or first == second:
        return NO_FIT
    if effect == first and (other == second or other == 0 or second == 0):
        return DIRECT
    if effect == second and (other == first or other == 0 or first == 0):
        return SWAPPED
    # A monomorphic variant of a .bim file has one allele only.
    if first == 0 and other == second:
        return DIRECT
    if second == 0 and other == first:
        return SWAPPED
    return NO_FIT


@kernel
def compare_alleles(
    alleles: np.ndarray, rows: np.ndarray, panel: np.ndarray, variants: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How each pair fits as written and on the other strand, and whether it is of single bases.

    `alleles` and `panel` are int64 (n, 2): effect allele, other allele.
    """
    forward, reverse = np.zeros(len(rows), np.int8), np.zeros(len(rows), np.int8)
    is_snp = np.zeros(len(rows), np.bool_)
    for pair in range(len(rows)):
        effect, other = alleles[rows[pair], 0], alleles[rows[pair], 1]
        first, second = panel[variants[pair], 0], panel[variants[pair], 1]
        forward[pair] = _fit(effect, other, first, second)
        is_snp[pair] = max(effect, other, first, second) <= 4
        if is_snp[pair]:
            reverse[pair] = _fit((5 - effect) % 5, (5 - other) % 5, first, second)
    return forward, reverse, is_snp


@kernel
def tally(
    groups: np.ndarray, size: int, marked: np.ndarray, weights: np.ndarray, skipped: np.ndarray
) -> np.ndarray:
    """Sums by (group, whether marked, measure, score) over rows with (rows, scores) weights.

    The measures are the number of weights that are not zero, and their sizes unless `skipped`.
    """
    sums = np.zeros((size, 2, 2, weights.shape[1]))
    for row in range(len(weights)):
        group, mark, share = groups[row], np.int64(marked[row]), 1.0 - skipped[row]
        for score in range(weights.shape[1]):
            weight = weights[row, score]
            sums[group, mark, 0, score] += weight != 0
            sums[group, mark, 1, score] += abs(weight) * share if weight == weight else 0.0
    return sums
