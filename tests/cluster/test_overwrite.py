"""Bad input never costs the result that --overwrite would replace, on a disk or in a bucket."""

import re
import shutil
from contextlib import suppress
from itertools import count, groupby

import pytest

import tlprs_zarr
from tests.cluster.jobs import folder_output, tree
from tests.cluster.test_jobs import MOMENTS, before_each_change, spread
from tests.cohorts import random_calls
from tests.scores import client  # noqa: F401
from tlprs_zarr import TlprsError, files
from tlprs_zarr.pipeline.job import start_job
from tlprs_zarr.pipeline.outputs import WORK_NAME, EarlierResult, StoreOutput
from tlprs_zarr.stores import base, zarr_io

pytestmark = pytest.mark.usefixtures("client")
KIND = base.Kind("numbers", 1)
GT = ("0/0", "0/1", "1/1")
FOREIGN = {"notes.txt": b"mine", "mine/plan.txt": b"{}"}


def write_store(out, number, is_bad):
    with start_job(StoreOutput(out, KIND), {"overwrite": True}) as job:
        job.begin({}, {"number": number})
        group = job.create_store(out, KIND)
        for name in ("both", f"only_{number}"):
            variable = base.Variable(("rows",), "i4", "")
            zarr_io.create_array(group, name, variable, [2], [1])[:] = number
        if is_bad:
            raise TlprsError("Line 4")
        zarr_io.finish_store(group)


def write_folder(out, number, is_bad):
    output = folder_output(out)
    with start_job(output, {"overwrite": True}) as job:
        job.begin({}, {"number": number})
        job.begin_output()
        output.mark(finished=False)
        for name in output.names[:number]:
            files.write_bytes(f"{out}/{name}", b"%d" % number)
        if is_bad:
            raise TlprsError("Line 4")
        output.mark(finished=True)


@pytest.fixture(params=[write_store, write_folder])
def write(request):
    def run(out, number, is_bad=False):
        try:
            request.param(str(out), number, is_bad)
        except TlprsError as error:
            if str(error) != "Line 4":
                raise

    return run


def lay_out(out, contents):
    files.remove(out)
    files.at_once(out, lambda name: files.write_bytes(f"{out}/{name}", contents[name]), contents)


def results(write, folder):
    """The files of an earlier result and of its successor, each with the user's own."""
    for number in (1, 2):
        write(folder / str(number), number)
    return [tree(folder / str(number)) | FOREIGN for number in (1, 2)]


def check_repeats(write, out, earlier, later, *, may_be_later):
    """From the state that a killed run left, bad input gives one result and good input another."""
    killed = tree(out)
    assert FOREIGN.items() <= killed.items()
    write(out, 2, is_bad=True)
    assert tree(out) in [earlier, *[later] * may_be_later]
    lay_out(out, killed)
    write(out, 2)
    assert tree(out) == later


@pytest.mark.parametrize("is_bad", [True, False])
def test_a_run_killed_on_a_disk_can_be_repeated(write, is_bad, tmp_path):
    (earlier, later), out, moments = results(write, tmp_path), tmp_path / "out", []
    lay_out(out, earlier)
    with before_each_change(lambda _: moments.append(tree(out))):
        write(out, 2, is_bad)
    assert tree(out) == (earlier if is_bad else later)
    for moment, _ in groupby(moments):
        lay_out(out, moment)
        check_repeats(write, out, earlier, later, may_be_later=not is_bad)


# Zarr drops the requests that it has not begun.
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize(
    ("step", "is_bad"), [("keep", True), ("restore", True), ("drop", True), ("drop", False)]
)
def test_a_run_killed_in_a_bucket_can_be_repeated(
    write, step, is_bad, tmp_path, bucket, proxy, monkeypatch
):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    earlier, later = results(write, tmp_path)
    original = getattr(EarlierResult, step)

    def run(last):
        """No request gets through after `last` changes in the step. Returns how many were tried."""
        changes, is_inside, is_dead = count(), False, False

        def fault(method, path):
            nonlocal is_dead
            if is_inside and method not in ("GET", "HEAD") and "lease" not in path:
                is_dead |= next(changes) == last
            return "drop" if is_dead else None

        def watched(self):
            nonlocal is_inside
            is_inside = step == "keep" or self.is_kept()
            original(self)
            is_inside = False

        lay_out(bucket, earlier)
        proxy.reset(fault=fault)
        with monkeypatch.context() as patch, suppress(TlprsError):
            patch.setattr(EarlierResult, step, watched)
            write(bucket, 2, is_bad)
        proxy.reset()
        assert is_dead == (last is not None)
        return next(changes)

    total = run(None)
    assert total and tree(bucket) == (earlier if is_bad else later)
    for last in spread(range(total), 2 * MOMENTS):
        run(last)
        check_repeats(write, bucket, earlier, later, may_be_later=not is_bad)


def test_the_copy_stays_on_the_server_and_spares_foreign_files(write, tmp_path, bucket, proxy):
    earlier, _ = results(write, tmp_path)
    lay_out(bucket, earlier)
    proxy.reset()
    write(bucket, 2, is_bad=True)
    requests = [*proxy.requests]
    assert tree(bucket) == earlier
    for method, path in requests:
        assert method in ("GET", "HEAD") or not ("notes" in path or "mine" in path)
        assert method != "GET" or not path.endswith(("/c/0", "sum.txt"))


def test_a_damaged_vcf_leaves_a_store_and_its_appended_people(place, tmp_path, capfd):
    def vcf(name, variants):
        lines = ["##fileformat=VCFv4.2", "##contig=<ID=1>"]
        lines += ['##FORMAT=<ID=GT,Number=1,Type=String,Description="">']
        people = [f"{name}{number}" for number in range(20)]
        lines += ["\t".join(["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT", *people])]
        for at, calls in enumerate(random_calls(variants, 20, missing=0).astype(int), 1):
            lines += [" ".join([f"1 {at} rs{at} A G . . . GT", *(GT[call] for call in calls)])]
        text = "\n".join([*lines[:3], *(line.replace(" ", "\t") for line in lines[3:]), ""])
        (tmp_path / f"{name}.vcf").write_text(text)
        return tmp_path / f"{name}.vcf"

    out = f"{place}/out.zarr"
    tlprs_zarr.convert(vcf("a", 50), out=out)
    tlprs_zarr.convert(vcf("b", 50), out=out, append=True)
    before, bad = tree(out), vcf("c", 3000)
    # Opening the file decodes only a sample of its lines.
    bad.write_text(re.sub(r"(rs1234\t.*\t).*", r"\1x/y", bad.read_text()))
    with pytest.raises(TlprsError, match=r"c\.vcf"):
        tlprs_zarr.convert(bad, out=out, overwrite=True)
    assert "Putting back" in capfd.readouterr().err and tree(out) == before


def test_an_export_outlives_a_source_that_proves_damaged(place, tmp_path, local_results, capfd):
    source, out = tmp_path / "source.zarr", f"{place}/out.vcz"
    shutil.copytree(local_results["folder"] / "cohort.zarr", source)
    tlprs_zarr.export(source, out=out)
    shard, before = source / "call_packed/c/0/0", tree(out)
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(TlprsError, match=r"source\.zarr is damaged"):
        tlprs_zarr.export(source, out=out, overwrite=True)
    assert "Putting back" in capfd.readouterr().err and tree(out) == before


def test_a_failed_append_does_not_bring_back_a_replaced_store(study, tmp_path, monkeypatch):
    def refuse(*_):
        raise TlprsError("Line 4")

    def result():
        return {name: one for name, one in tree(out).items() if WORK_NAME not in name}

    out = tmp_path / "out.zarr"
    tlprs_zarr.convert(study.panel, out=out)
    with monkeypatch.context() as patch:
        patch.setattr("tlprs_zarr.pipeline.job.Job._settle", lambda job, error: False)
        tlprs_zarr.convert(study.cohort, out=out, keep="sex=1", overwrite=True)
    before = result()
    monkeypatch.setattr("tlprs_zarr.pipeline.convert._write_batch", refuse)
    with pytest.raises(TlprsError, match="Line 4"):
        tlprs_zarr.convert(study.cohort, out=out, keep="sex=2", append=True)
    assert tree(out) == before
