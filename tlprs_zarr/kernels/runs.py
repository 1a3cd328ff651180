"""Copying runs of two-bit calls, which need not start on a byte."""

import numpy as np

from tlprs_zarr.kernels.jit import borrowing_kernel, kernel


@borrowing_kernel
def copy_runs(
    content: np.ndarray, starts: np.ndarray, tile: np.ndarray, skip: int, place: int, count: int
) -> None:
    """Copy `count` calls into each row of a tile, from call `place` on.

    A row's calls begin `skip` calls after byte `starts[row]` of `content`.
    """
    head = min(-place % 4, count)
    whole = (count - head) // 4
    shift = 2 * ((skip + head) % 4)
    for row in range(len(tile)):
        calls, packed = content[starts[row] :], tile[row]
        source, target = calls[(skip + head) // 4 :], packed[(place + head) // 4 :]
        if shift:
            for byte in range(whole):
                target[byte] = (source[byte] | source[byte + 1] << 8) >> shift
        else:
            for byte in range(whole):
                target[byte] = source[byte]
        for edge in range(count - 4 * whole):
            call = edge if edge < head else edge + 4 * whole
            code = calls[(skip + call) // 4] >> 2 * ((skip + call) % 4) & 3
            byte, bit = (place + call) // 4, 2 * ((place + call) % 4)
            packed[byte] = packed[byte] & ~(3 << bit) | code << bit


def thin_calls(tile: np.ndarray, people: np.ndarray, out: np.ndarray, place: int) -> None:
    """Copy ascending `people` of a tile to one run of `out`, from call `place` on."""
    thinned = np.zeros((len(tile), len(people) // 32 + 2), np.uint64)
    _close_gaps(tile, people, thinned)
    starts = np.arange(len(tile)) * thinned.strides[0]
    copy_runs(thinned.view(np.uint8).reshape(-1), starts, out, 0, place, len(people))


@kernel
def _close_gaps(tile: np.ndarray, people: np.ndarray, thinned: np.ndarray) -> None:
    """In a word of 32 calls, the wanted ones move down by 1, 2, 4, 8 and 16 places, as needed."""
    count, one = people[-1] // 32 + 1, np.uint64(1)
    wanted, moving = np.zeros(count, np.uint64), np.zeros((5, count), np.uint64)
    firsts = np.zeros(count, np.uint64)
    for number in range(len(people)):
        word, call = divmod(people[number], 32)
        if not wanted[word]:
            firsts[word] = number
        wanted[word] |= np.uint64(3) << np.uint64(2 * call)
        gap = call - (number - np.int64(firsts[word]))
        for step in range(5):
            if gap >> step & 1:
                moving[step, word] |= np.uint64(3) << np.uint64(2 * call)
                call -= 1 << step
    words = np.zeros(count, np.uint64)
    content = words.view(np.uint8)
    for row in range(len(tile)):
        source, target = tile[row], thinned[row]
        for byte in range(min(len(source), len(content))):
            content[byte] = source[byte]
        for word in range(count):
            calls = words[word] & wanted[word]
            for step in range(5):
                moved = calls & moving[step, word]
                calls = calls ^ moved | moved >> np.uint64(2 << step)
            words[word] = calls
        for word in range(count):
            at, shift = firsts[word] >> np.uint64(5), (firsts[word] & np.uint64(31)) << one
            target[at] |= words[word] << shift
            target[at + one] |= words[word] >> one >> np.uint64(63) - shift
