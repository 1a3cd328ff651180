"""What a job keeps, removes and repeats. Its tasks run in this process."""

import errno
import os
import shutil
import threading
from contextlib import contextmanager
from functools import partial
from itertools import count, groupby

import numpy as np
import pytest

import tlprs_zarr
from tests.cluster import jobs
from tests.cluster.jobs import squares, tree
from tests.cohorts import write_cohort
from tests.scores import client  # noqa: F401
from tlprs_zarr import TlprsError, files
from tlprs_zarr.faults import ResumableError
from tlprs_zarr.pipeline.cluster import Cluster

pytestmark = pytest.mark.usefixtures("client")
# How many moments of each stage to try. Set it to 1000 to try them all.
MOMENTS = int(os.environ.get("TLPRS_KILL_MOMENTS", 1))
MANIFEST = {".tlprs-squares": b"finished\nsum.txt\n"}


def failing(error, number):
    if number == 4:
        raise error
    return jobs.square(number)


def interrupt(job):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("error", "message"),
    [(OSError(errno.EIO, "Bad\nblock", "/a"), "worker: /a: Bad block"), (MemoryError(), "memory")],
)
def test_a_fault_keeps_finished_tasks(tmp_path, error, message):
    with pytest.raises(ResumableError, match=message):
        squares(tmp_path, partial(failing, error))
    squares(tmp_path, partial(jobs.late_square, 4))
    assert tree(tmp_path) == {**MANIFEST, "sum.txt": b"55"}


def test_a_memory_bound_keeps_the_work_that_fitted(tmp_path):
    with pytest.raises(ResumableError, match="Raise --memory"):
        squares(tmp_path, meanwhile=lambda job: job.cluster.require_memory(1e15, "It"))
    assert any("/done/" in name for name in tree(tmp_path))


def test_bad_input_leaves_nothing(tmp_path):
    with pytest.raises(TlprsError, match=r"^Line 4$"):
        squares(tmp_path / "out", partial(failing, TlprsError("Line 4")), scratch=tmp_path)
    assert os.listdir(tmp_path) == []


def test_changed_settings_start_afresh(tmp_path, study, local_results, monkeypatch, capfd):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tlprs_zarr.pipeline.job.Job.begin_output", interrupt)
        jobs.fit(study.folder, study.panel, tmp_path, seed=1)
    model = jobs.fit(study.folder, study.panel, tmp_path)
    assert "starting afresh" in capfd.readouterr().err
    assert np.array_equal(model["variant_weight"], local_results["weights"])


def test_a_result_that_was_not_cleaned_up_is_still_protected(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tlprs_zarr.pipeline.job.Job._settle", lambda job, error: False)
        squares(tmp_path)
    with pytest.raises(TlprsError, match="already holds a result"):
        squares(tmp_path, count=3)
    assert (tmp_path / "sum.txt").read_bytes() == b"55"


def test_overwrite_replaces_only_our_own_files(tmp_path):
    (tmp_path / "sum.txt").write_text("mine")
    with pytest.raises(TlprsError, match="even --overwrite"):
        squares(tmp_path, overwrite=True)
    assert tree(tmp_path) == {"sum.txt": b"mine"}
    (tmp_path / "sum.txt").unlink()
    squares(tmp_path)
    (tmp_path / "notes").write_text("mine")
    squares(tmp_path, count=3, overwrite=True)
    assert tree(tmp_path) == {**MANIFEST, "sum.txt": b"5", "notes": b"mine"}


def test_overwrite_spares_a_file_whose_name_other_settings_would_write(tmp_path):
    squares(tmp_path)
    (tmp_path / "cubes.txt").write_text("mine")
    before = tree(tmp_path)
    with pytest.raises(TlprsError, match=r"cubes\.txt already holds .* even --overwrite"):
        squares(tmp_path, overwrite=True)
    assert tree(tmp_path) == before


def test_overwrite_removes_nothing_until_the_inputs_have_passed(study, place):
    out = f"{place}/cohort.zarr"
    tlprs_zarr.convert(study.cohort, out=out)
    files.write_bytes(f"{out}/notes.txt", b"mine")
    files.copy_folder(study.folder, place)
    files.write_bytes(f"{place}/panel.bed", files.read_bytes(f"{place}/panel.bed")[:-1])
    before = tree(out)
    for bad in (
        {"genotypes": f"{place}/panel"},
        {"genotypes": f"{place}/absent"},
        {"genotypes": study.panel, "keep": "sex=7"},
        {"genotypes": study.panel, "blocks": study.pheno},
        {"genotypes": out},
    ):
        with pytest.raises(TlprsError):
            tlprs_zarr.convert(out=out, overwrite=True, **bad)
        assert tree(out) == before
    with pytest.raises(TlprsError, match="even --overwrite"):
        tlprs_zarr.ld(study.panel, out=out, overwrite=True)
    assert tlprs_zarr.convert(study.panel, out=out, overwrite=True).sizes["samples"] == 201
    assert tree(out)["notes.txt"] == b"mine"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o700), (0o002, 0o770)])
def test_only_those_who_may_write_the_work_store_can_read_it(umask, mode, tmp_path):
    modes, before = [], os.umask(umask)
    try:
        squares(tmp_path, meanwhile=lambda job: modes.append(os.stat(job.work.url).st_mode))
    finally:
        os.umask(before)
    assert modes[0] & 0o777 == mode


def test_a_resumed_run_plans_for_the_cluster_that_began_it(tmp_path, monkeypatch):
    planned = []

    def plan_and_stop(job):
        planned.append(job.planned_threads)
        interrupt(job)

    for threads, size in [(8, 6), (3, 6), (3, 7)]:
        monkeypatch.setattr(Cluster, "threads", threads)
        with pytest.raises(KeyboardInterrupt):
            squares(tmp_path, count=size, meanwhile=plan_and_stop)
    assert planned == [8, 8, 3]


def test_a_changed_input_is_noticed(tmp_path, study, monkeypatch):
    calls, out = study.cohort_calls[:80].copy(), tmp_path / "out.zarr"
    prefix = write_cohort(tmp_path / "cohort", calls)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tlprs_zarr.stores.zarr_io.finish_store", lambda group, **_: interrupt(None))
        tlprs_zarr.convert(prefix, out=out)
    write_cohort(prefix, 2 - calls)
    assert np.array_equal(tlprs_zarr.convert(prefix, out=out)["call_dosage"], 2 - calls)


def test_a_store_outlives_an_overwrite_whose_input_proves_damaged(tmp_path, local_results):
    source, out = tmp_path / "source.zarr", tmp_path / "out.zarr"
    for copy in (source, out):
        shutil.copytree(local_results["folder"] / "cohort.zarr", copy)
    shard, before = source / "call_packed/c/0/0", tree(out)
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(TlprsError, match=r"source\.zarr is damaged"):
        tlprs_zarr.convert(source, out=out, overwrite=True)
    assert tree(out) == before


@pytest.fixture(params=["convert", "ld", "fit", "score"])
def command(request, study, local_results):
    """A command as a function of the folder that it writes in."""
    made = local_results["folder"]
    run, name = {
        "convert": (partial(tlprs_zarr.convert, study.cohort), "out.zarr"),
        "ld": (partial(tlprs_zarr.ld, study.panel), "out.zarr"),
        "fit": (partial(jobs.fit, study.folder, made / "ld.zarr"), "out"),
        "score": (partial(tlprs_zarr.score, made / "cohort.zarr", weights=study.weights), "s.tsv"),
    }[request.param]
    return lambda folder, **options: run(out=folder / name, quiet=True, **options)


@contextmanager
def before_each_change(action):
    """Call `action` whenever a file is about to appear or go."""
    lock = threading.Lock()

    def hooked(change, *arguments, **options):
        with lock:
            if "/lease/" not in str(arguments[0]):  # Renewals go by the clock.
                action(change.__name__)
            return change(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "rename", "remove", "unlink"):
            patch.setattr(os, name, partial(hooked, getattr(os, name)))
        yield


def results(folder):
    """The files, but for the report of scores, which also knows the table that it replaced."""
    return {name: one for name, one in tree(folder).items() if not name.endswith("s.tsv.json")}


def spread(items, number):
    return [part[len(part) // 2] for part in np.array_split(np.array(items), number) if len(part)]


def records(moment):
    return {name for name in moment if "/done/" in name and not files.is_partial(name)}


def stage(moment):
    """This changes with each pass, when the output is begun, and when the clean-up starts."""
    if not any(name.endswith("/attempt") for name in moment):
        return None
    passes = {os.path.dirname(name) for name in records(moment)}
    return len(passes), any("/output-" in name for name in moment)


def test_a_command_killed_in_any_stage_is_finished_by_repeating_it(command, tmp_path, monkeypatch):
    moments, folder, submitted, submit = [], tmp_path / "run", [], Cluster._submit
    monkeypatch.setattr(Cluster, "_submit", lambda *call: submitted.append(1) or submit(*call))
    with before_each_change(lambda _: moments.append(tree(folder))):
        command(folder)
    expected, tasks = results(folder), len(submitted)
    stages = [list(own) for _, own in groupby(moments, stage)]
    assert len(stages) >= 4
    for moment in [one for own in stages for one in spread(own, MOMENTS)]:
        submitted.clear()
        shutil.rmtree(folder)
        for name, content in moment.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        try:
            command(folder)
        except TlprsError as error:
            assert "already holds a result" in str(error)
            assert expected.items() <= results(folder).items()
        else:
            assert results(folder) == expected
            assert len(submitted) == tasks - len(records(moment))


def test_a_full_disk_keeps_the_earlier_result_and_resumes(command, tmp_path):
    def fill_up(room, written, change):
        if change == "replace" and next(written) >= room:
            raise OSError(errno.ENOSPC, "No space left on device")

    writes = []
    with before_each_change(writes.append):
        command(tmp_path)
    expected = results(tmp_path)
    for room in spread(range(writes.count("replace") - 1), 2 * MOMENTS):
        full = before_each_change(partial(fill_up, room, count()))
        with full, pytest.raises(ResumableError, match=r"No space left on device\. Make room"):
            command(tmp_path, overwrite=True)
        assert expected.items() <= results(tmp_path).items()
        command(tmp_path, overwrite=True)
        assert results(tmp_path) == expected


def test_chunks_removed_from_an_unfinished_store_are_written_again(tmp_path, study, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tlprs_zarr.stores.zarr_io.finish_store", lambda group, **_: interrupt(None))
        tlprs_zarr.convert(study.cohort, out=tmp_path)
    with pytest.raises(TlprsError, match="unfinished"):
        tlprs_zarr.open_genotypes(tmp_path)
    for path in tmp_path.glob("[!.]*"):
        files.remove(path)
    cohort = tlprs_zarr.convert(study.cohort, out=tmp_path)
    assert np.array_equal(cohort["call_dosage"], study.cohort_calls)
