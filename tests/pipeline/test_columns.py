import numpy as np
import polars as pl
import pytest

from tlprs_zarr import TlprsError
from tlprs_zarr.stores import base, zarr_io
from tlprs_zarr.stores.columns import Columns
from tlprs_zarr.stores.texts import write_texts

KIND = base.Kind("texts", 1)


@pytest.mark.parametrize("rows", [1, 4, 9])
@pytest.mark.parametrize("width", [1, 2])
def test_zarr_reads_and_writes_the_same_texts(tmp_path, monkeypatch, rows, width):
    monkeypatch.setattr(base, "ROWS_PER_CHUNK", 4)
    words = np.resize(np.array(["", "rs1", "naïve", "A" * 300, "\0x"], object), (rows, width))
    table, array = pl.DataFrame(words.tolist(), orient="row"), words if width > 1 else words[:, 0]
    schema = dict.fromkeys(("ours", "theirs"), base.Variable(("rows", "pair")[:width], str, ""))
    group = zarr_io.create_store(str(tmp_path), KIND, {})
    write_texts(group, schema, {"ours": table})
    zarr_io.write_arrays(group, schema, {"theirs": array})
    zarr_io.finish_store(group)
    group = zarr_io.open_store(tmp_path, KIND)
    assert zarr_io.read_array(group, "ours").tolist() == array.tolist()
    assert Columns.open(tmp_path, KIND).texts("theirs").rows() == table.rows()

    chunk = next(path for path in (tmp_path / "ours/c").rglob("*") if path.is_file())
    chunk.write_bytes(chunk.read_bytes()[1:])
    with pytest.raises(TlprsError, match="fails its checksum"):
        Columns.open(tmp_path, KIND).texts("ours")
    chunk.unlink()
    with pytest.raises(TlprsError, match="is missing"):
        Columns.open(tmp_path, KIND).texts("ours")


@pytest.mark.parametrize("shape", [(0,), (1,), (9,), (9, 2)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float64])
def test_numbers_are_read_as_zarr_wrote_them(tmp_path, monkeypatch, shape, dtype):
    monkeypatch.setattr(base, "ROWS_PER_CHUNK", 4)
    values = np.random.default_rng(0).uniform(0, 200, shape).astype(dtype)
    group = zarr_io.create_store(str(tmp_path), KIND, {})
    schema = {"values": base.Variable(("rows", "pair")[: len(shape)], dtype, "")}
    zarr_io.write_arrays(group, schema, {"values": values})
    zarr_io.finish_store(group)
    np.testing.assert_array_equal(
        Columns.open(tmp_path, KIND).numbers("values"), values, strict=True
    )
