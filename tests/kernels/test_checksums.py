import google_crc32c
import numpy as np
import pytest

from tlprs_zarr.kernels import checksums


@pytest.mark.parametrize("by_library", [False, True])
def test_one_changed_bit_in_any_chunk_is_found(by_library, monkeypatch):
    if by_library:
        monkeypatch.setattr(checksums, "_has_instruction", lambda: False)
    random = np.random.default_rng(0)
    for count in np.tile(range(1, 9), 8):
        messages = [random.bytes(random.choice([0, 3, 4, 12, 100, 101])) for _ in range(count)]
        chunks = [one + google_crc32c.value(one).to_bytes(4, "little") for one in messages]
        content = np.frombuffer(b"".join(chunks), np.uint8).copy()
        bounds = np.cumsum([0, *map(len, chunks)])
        assert checksums.are_intact(content, bounds)
        for place in range(len(content)):
            damaged = content.copy()
            damaged[place] ^= 1 << place % 8
            assert not checksums.are_intact(damaged, bounds)
