"""Block maps, variant lists, and their download."""

import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import polars as pl
import pytest

from tests.tables import write_table
from tlprs_zarr.errors import TlprsError
from tlprs_zarr.formats import block_maps, variant_lists
from tlprs_zarr.formats.block_maps import read_block_map
from tlprs_zarr.formats.downloads import CACHE_VARIABLE, Download
from tlprs_zarr.formats.variant_lists import read_variant_list, select_variants

LDETECT = "chr \t start \t stop\nchr1 \t 5 \t 100\nchr1 \t 100 \t None\nchr1 \t None \t 300\n"


def stops(blocks):
    return {chrom: own.tolist() for chrom, own in blocks.stops.items()}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A folder, and the address at which it is served."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_named_map_is_fetched_once(publisher, monkeypatch):
    folder, address = publisher
    (folder / "afr").write_text(LDETECT)
    monkeypatch.setattr(block_maps, "NAMED_MAPS", {"AFR.hg19": Download("a.bed", f"{address}/afr")})
    blocks = read_block_map("AFR.hg19")
    assert (blocks.name, blocks.build, stops(blocks)) == ("AFR.hg19", "GRCh37", {"1": [100, 300]})
    (folder / "afr").unlink()
    assert read_block_map("afr.GRCh37").identity == blocks.identity
    with pytest.raises(TlprsError, match=r"no block map called SAS\.hg19"):
        read_block_map("SAS.hg19")


def test_a_failed_download_leaves_nothing_behind(publisher, monkeypatch, tmp_path):
    folder, address = publisher
    content = gzip.compress(b"SNP\tA1\tA2\nrs1\tA\tG\n")
    download = Download("hm3.gz", f"{address}/hm3", f"md5:{hashlib.md5(content).hexdigest()}")
    monkeypatch.setattr(variant_lists, "HAPMAP3", download)
    with pytest.raises(TlprsError, match=r"Could not download.*--extract"):
        read_variant_list("hapmap3")
    (folder / "hm3").write_bytes(content[:-1])
    with pytest.raises(TlprsError, match="checksum"):
        read_variant_list("hapmap3")
    assert not [*(tmp_path / "cache").iterdir()]
    (folder / "hm3").write_bytes(content)
    assert read_variant_list("hapmap3")["id"].to_list() == ["rs1"]


def test_published_maps(reference):
    sizes = {"AFR.hg19": 2582, "ASN.hg19": 1445, "EUR.hg19": 1703, "EUR.hg38": 1682}
    for name, size in sizes.items():
        blocks = read_block_map(reference / f"blocks/Berisa.{name}.bed")
        assert (len(blocks.stops), sum(map(len, blocks.stops.values()))) == (22, size)


@pytest.mark.parametrize(
    "text", ["chr2 50 90 b\nchr2 1 50 a\nchrX 1 9 c", "end #chrom start\n90 2 50\n50 02 1\n9 23 1"]
)
def test_ways_to_write_a_map(tmp_path, text):
    assert stops(read_block_map(write_table(tmp_path / "map", text))) == {"2": [50, 90], "X": [9]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chr start stop\n1 90 50", "line 2.*after the block's start"),
        ("chr start stop\n1 1 _\n1 50 90", "line 2: the block has no stop"),
        ("chr start stop\n1 1 50\nTotal 1 50", "line 3.*a chromosome"),
        ("SNP A1 Beta\nrs1 A 1", "not a block map"),
    ],
)
def test_faults_in_a_map(tmp_path, text, message):
    with pytest.raises(TlprsError, match=message):
        read_block_map(write_table(tmp_path / "map", text))


@pytest.mark.parametrize(
    "text",
    [
        "rs1\nrs3",
        "chr1:500\n2_700_A_G",
        "1 rs1 0 500 A G\n2 . 0 700 A G",
        "CHR POS\n1 500\n2 700",
        "1 500\n2 700",
        "#pgs_id=x\nrsID effect_allele effect_weight\nrs1 A 1\nrs3 A 1",
    ],
)
def test_variant_lists(tmp_path, text):
    variants = pl.DataFrame(
        {"id": ["rs1", None, "rs3"], "chrom": ["1", "2", "2"], "position": [500, 500, 700]},
        schema_overrides={"position": pl.Int32},
    )
    listed = read_variant_list(write_table(tmp_path / "list", text))
    assert select_variants(variants, listed).tolist() == [True, False, True]


def test_a_markdown_fence_is_no_variant(tmp_path):
    listed = read_variant_list(write_table(tmp_path / "list", "```text\nrs1\nrs3\n```"))
    assert listed["id"].to_list() == ["rs1", "rs3"]
