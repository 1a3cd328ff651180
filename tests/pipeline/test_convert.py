import os
import shutil
from collections import deque

import numpy as np
import polars as pl
import pytest
import zarr

from tests.cohorts import all_dosages, make_people, make_variants, random_calls, write_cohort
from tests.scores import client as client
from tests.scores import random_dosages, write_dosage_vcf
from tlprs_zarr import TlprsError, convert, open_genotypes
from tlprs_zarr.formats.variants import reverse
from tlprs_zarr.kernels.genotypes import unpack
from tlprs_zarr.pipeline import packing
from tlprs_zarr.pipeline.cohorts import open_cohort
from tlprs_zarr.stores import genotype_shards, page_cache

pytestmark = pytest.mark.usefixtures("client")
CALLS = random_calls(700, 150)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A store of several shards each way, with plain and compressed chunks."""
    folder = tmp_path_factory.mktemp("made")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(genotype_shards, "_CHUNK_PEOPLE", 64)
        patch.setattr(genotype_shards, "_LEAST_CHUNK_BYTES", 400)
        patch.setattr(genotype_shards, "_MOST_SHARD_VARIANTS", 256)
        patch.setattr(packing, "_TILE_PEOPLE", 100)
        patch.setattr(packing, "_sparest_compression", lambda calls: 2)
        convert(write_cohort(folder / "c", CALLS), out=folder / "store")
    return folder / "store"


@pytest.fixture
def store(made, tmp_path):
    return shutil.copytree(made, tmp_path / "store")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def newcomers(path, calls, first=150, variants=None):
    return write_cohort(path, calls, variants, make_people(first + calls.shape[1])[first:])


def test_any_tile_reads_back(made):
    cohort, random = open_cohort(made), np.random.default_rng(0)
    assert len(list((made / "call_packed/c").glob("*/*"))) == 9
    assert cohort.variants.select(make_variants(1).columns).equals(make_variants(700))
    assert cohort.people.select("fid", "iid", "sex").equals(make_people(150))
    for _ in range(40):
        rows = np.flatnonzero(random.random(700) < random.choice([0.005, 0.3, 1]))
        start = 4 * random.integers(37)
        stop = random.integers(start, 150) + 1
        tile = cohort.rows(rows).read(start, stop)
        np.testing.assert_array_equal(unpack(tile, stop - start), CALLS[rows, start:stop])


def test_zarr_itself_reads_the_shards(made):
    group = zarr.open_group(made, mode="r")
    np.testing.assert_array_equal(unpack(group["call_packed"][:], 150), CALLS)
    assert np.array_equal(group["variant_copies"][:], np.nansum(CALLS, axis=1))
    assert np.array_equal(group["variant_called"][:], (CALLS >= 0).sum(axis=1))
    assert np.array_equal(group["block_start"][:], np.unique(group["variant_block"][:], True)[1])


def test_the_dataset_is_lazy_and_follows_sgkit(made):
    import dask

    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("opening computed something")):
        dataset = open_genotypes(made, chunks={"variants": 300, "samples": 70})
    dataset = dataset.compute(scheduler="synchronous")
    np.testing.assert_array_equal(dataset["call_dosage"], CALLS)
    assert np.array_equal(dataset["call_genotype"].sum("ploidy"), np.nan_to_num(CALLS, nan=-2))
    assert np.array_equal(dataset["call_genotype_mask"].all("ploidy"), np.isnan(CALLS))
    assert dataset["sample_id"].values.tolist() == make_people(150)["iid"].to_list()
    assert dataset["variant_allele"].values[0].tolist() == ["G", "A"]


@pytest.mark.parametrize("damage", ["delete", "truncate", "index", "plain", "compressed"])
def test_damage_is_noticed(store, damage):
    shard = store / "call_packed/c/1/1"
    content = bytearray(shard.read_bytes())
    offsets = np.frombuffer(content[:32], "<u8")[::2]
    place = {"index": 3, "compressed": offsets[0] + 20, "plain": offsets[1] + 20}.get(damage, -1)
    content[place] ^= 1
    shard.write_bytes(content[:-9] if damage == "truncate" else content)
    if damage == "delete":
        shard.unlink()
    with pytest.raises(TlprsError, match=r"is damaged: .*call_packed/c/1/1"):
        all_dosages(open_cohort(store))


def test_a_sparse_read_takes_only_its_chunks(made, monkeypatch):
    read, sizes = genotype_shards.read_ranges, []
    monkeypatch.setattr(
        genotype_shards, "read_ranges", lambda *given: sizes.append(sum(given[2])) or read(*given)
    )
    open_cohort(made).rows(np.array([5, 600])).read(0, 150)
    assert 0 < sum(sizes) < CALLS.size / 4 / 5


def test_the_store_is_smaller_than_the_bed(tmp_path):
    prefix = write_cohort(tmp_path / "c", random_calls(1500, 4000))
    convert(prefix, out=tmp_path / "store")
    assert (
        sum(map(len, contents(tmp_path / "store").values())) < (tmp_path / "c.bed").stat().st_size
    )


def test_dosages_filters_and_appended_calls(tmp_path):
    dosages = random_dosages(60, 41)
    vcf = write_dosage_vcf(tmp_path / "d.vcf", dosages)
    (tmp_path / "keep").write_text("".join(f"p{row}\n" for row in range(1, 41, 2)))
    (tmp_path / "extract").write_text("".join(f"v1_{row}\n" for row in range(30)))
    filters = {"keep": tmp_path / "keep", "extract": tmp_path / "extract", "min_info": 0.3}
    convert(vcf, out=tmp_path / "store", **filters)
    dataset = convert(
        newcomers(tmp_path / "new", CALLS[:60, :5]), out=tmp_path / "store", append=True
    )
    rows = [row for row in range(30) if row % 10 >= 3]
    expected = np.hstack([dosages[rows, 1::2], CALLS[rows, :5]])
    np.testing.assert_array_equal(dataset["call_dosage"], expected)
    stricter = open_cohort(tmp_path / "store", min_info=0.9)
    assert stricter.variants["id"].to_list() == ["v1_9", "v1_19", "v1_29"]
    steps = zarr.open_group(tmp_path / "store", mode="r")["call_dosage_steps"][:]
    np.testing.assert_array_equal(unpack(steps, 20), expected[:, :20])


def test_append_rewrites_nothing_and_aligns_variants(store, tmp_path):
    before, more = contents(store), random_calls(700, 40, seed=5)
    convert(newcomers(tmp_path / "one", more[:, :13]), out=store, append=True)
    random = np.random.default_rng(1)
    order, swapped = random.permutation(700), random.random(700) < 0.5
    variants = reverse(make_variants(700), pl.lit(pl.Series(swapped)))[order]
    calls = np.where(swapped[:, None], 2 - more, more)[order, 13:]
    dataset = convert(newcomers(tmp_path / "two", calls, 163, variants), out=store, append=True)
    everyone, after = np.hstack([CALLS, more]), contents(store)
    np.testing.assert_array_equal(all_dosages(open_cohort(store)), everyone)
    assert np.array_equal(dataset["variant_copies"], np.nansum(everyone, axis=1))
    assert dataset["sample_id"].values.tolist() == make_people(190)["iid"].to_list()
    assert [path for path in before if before[path] != after[path]] == [store / "zarr.json"]
    convert(tmp_path / "one", out=store, overwrite=True)
    assert len(open_cohort(store).people) == 13
    assert not list(store.glob("appended_*"))


def test_newcomers_name_the_alleles_that_nobody_carried_before(tmp_path):
    def batch(name, first, rows):
        """Each row is PLINK's two alleles, and the copies of the first that two people have."""
        effect, other = ([row[at].strip("0") or None for row in rows] for at in (0, 1))
        variants = make_variants(len(rows)).with_columns(
            effect_allele=pl.Series(effect), other_allele=pl.Series(other)
        )
        return newcomers(
            tmp_path / name, np.array([row[2:] for row in rows], float), first, variants
        )

    none = ("0", "0", np.nan, np.nan)
    old = [
        ("0", "G", 0, 0),
        ("0", "G", 0, 0),
        ("0", "G", 0, 0),
        ("A", "G", 1, 2),
        none,
        ("A", "G", 1, 0),
    ]
    new = [
        ("A", "G", 1, 0),
        ("G", "A", 1, 0),
        ("0", "G", 0, 0),
        ("0", "A", 0, 0),
        ("A", "G", 2, 1),
        none,
    ]
    convert(batch("old", 0, old), out=tmp_path / "store")
    dataset = convert(batch("new", 2, new), out=tmp_path / "store", append=True)
    expected = [[1, 0], [1, 2], [0, 0], [2, 2], [2, 1], [np.nan] * 2]
    np.testing.assert_array_equal(dataset["call_dosage"][:, 2:], expected)
    assert ["".join(pair) for pair in dataset["variant_allele"].values] == [
        "GA", "GA", "G.", "GA", "GA", "GA"
    ]  # fmt: skip
    assert open_cohort(tmp_path / "store").variants["effect_allele"].null_count() == 1
    third = batch("third", 4, [("C", "G", 1, 0), *new[1:]])
    with pytest.raises(TlprsError, match="lacks 1 of the 6"):
        convert(third, out=tmp_path / "store", append=True)


def test_a_refused_append_changes_nothing(store, tmp_path):
    before = contents(store)
    strangers = make_people(160)[150:]
    cases = {
        "are in .* already": newcomers(tmp_path / "known", CALLS[:, :9], 145),
        "lacks 2 of the 700 variants": newcomers(tmp_path / "short", CALLS[:698, :9]),
        "only hard calls": write_dosage_vcf(
            tmp_path / "d.vcf", random_dosages(700, 10), None, strangers
        ),
    }
    for message, source in cases.items():
        with pytest.raises(TlprsError, match=message):
            convert(source, out=store, append=True)
    with pytest.raises(TlprsError, match="both input and output"):
        convert(store, out=store, overwrite=True)
    with pytest.raises(TlprsError, match="does not exist"):
        convert(tmp_path / "known", out=tmp_path / "nowhere", append=True)
    assert contents(store) == before
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize("failure", [KeyboardInterrupt, TlprsError])
def test_an_interrupted_append_leaves_the_store_and_can_be_repeated(store, tmp_path, failure):
    def fail(*arguments):
        raise failure

    before, source = contents(store), newcomers(tmp_path / "new", CALLS[:, :9])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(failure):
        patch.setattr("tlprs_zarr.stores.genotype_writing.write_people", fail)
        convert(source, out=store, append=True)
    assert before.items() <= contents(store).items()
    assert failure is KeyboardInterrupt or contents(store) == before
    np.testing.assert_array_equal(all_dosages(open_cohort(store)), CALLS)
    with pytest.raises(TlprsError, match="already holds a result"):
        convert(source, out=store)
    convert(source, out=store, append=True)
    np.testing.assert_array_equal(all_dosages(open_cohort(store)), np.hstack([CALLS, CALLS[:, :9]]))


def test_overwrite_waits_for_the_inputs_to_pass(store, tmp_path):
    before, prefix = contents(store), write_cohort(tmp_path / "c", CALLS[:50])
    (tmp_path / "map").write_text("chr\tstart\tstop\nchr9\t1\t1000\n")
    with pytest.raises(TlprsError, match="none of the chromosomes"):
        convert(prefix, out=store, blocks=tmp_path / "map", overwrite=True)
    (tmp_path / "c.bed").write_bytes((tmp_path / "c.bed").read_bytes()[:-1])
    with pytest.raises(TlprsError, match="truncated"):
        convert(prefix, out=store, overwrite=True)
    assert contents(store) == before


def test_a_store_in_a_bucket(tmp_path, made):
    from tlprs_zarr import files

    url = f"memory://{tmp_path.name}/store"
    files.copy_folder(made, url)
    np.testing.assert_array_equal(all_dosages(open_cohort(url)), CALLS)
    files.remove(url)


@pytest.mark.parametrize("kind", ["bed", "vcf", "store"])
def test_tables_too_large_for_the_bound_are_refused_as_they_are_read(kind, tmp_path, monkeypatch):
    source = write_cohort(tmp_path / "c", CALLS)
    if kind == "vcf":
        source = write_dosage_vcf(tmp_path / "c.vcf", CALLS)
    elif kind == "store":
        convert(source, out=(source := tmp_path / "store"))
    monkeypatch.setattr("tlprs_zarr.pipeline.cluster.Cluster.spare_memory", lambda cluster: 1000)
    with pytest.raises(TlprsError, match=r"Reading .* Raise --memory"):
        convert(source, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_overwriting_spares_other_zarr_in_the_folder(tmp_path):
    source, out = write_cohort(tmp_path / "c", CALLS), tmp_path / "store"
    convert(source, out=out)
    zarr.create_array(out / "ages", data=np.arange(5))
    zarr.create_group(out / "results").create_array("score", data=np.arange(3))
    for _ in range(2):
        convert(source, out=out, overwrite=True)
    assert zarr.open_array(out / "ages")[:].sum() == 10
    assert zarr.open_array(out / "results/score")[:].sum() == 3


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="the system takes no advice on files")
@pytest.mark.parametrize(("share", "is_released"), [(0.25, False), (0, True)])
def test_only_a_large_store_leaves_the_page_cache(tmp_path, monkeypatch, share, is_released):
    monkeypatch.setattr(page_cache, "_LARGE_SHARE", share)
    monkeypatch.setattr(page_cache, "_recent", recent := deque(["removed since"]))
    dataset = convert(write_cohort(tmp_path / "c", CALLS), out=tmp_path / "store")
    np.testing.assert_array_equal(dataset["call_dosage"], CALLS)
    assert (len(recent) > 1) == is_released
