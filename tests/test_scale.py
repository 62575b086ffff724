"""Going on after an interruption, and sharing the work among devices and a cluster's workers."""

import os
import shutil
import socket

import pandas as pd
import psutil
import pytest
import tifffile
import torch
from distributed import Client, LocalCluster
from optics import CPU

from napari_oriencode import api
from napari_oriencode.cli import main
from napari_oriencode.localization import cutting
from napari_oriencode.localization.localizer import Localizer
from napari_oriencode.pipeline import crews, localizing
from napari_oriencode.progress import finish


@pytest.fixture
def movies(tmp_path, monkeypatch, lab, model):
    """Two, of six segments each."""
    monkeypatch.setattr(cutting, "_FEWEST_FRAMES", 20)
    monkeypatch.setattr(cutting, "_MOST_FRAMES", 20)
    monkeypatch.chdir(tmp_path)
    shutil.copy(lab.movie, "a.tif")
    tifffile.imwrite("b.tif", tifffile.imread(lab.movie)[::-1])
    return ["a.tif", "b.tif"]


@pytest.fixture
def worked(monkeypatch):
    """The first frame of each segment that is localized."""
    starts, rows = [], Localizer.rows
    monkeypatch.setattr(Localizer, "rows", lambda self, movie, at: starts.append(at.start) or rows(self, movie, at))
    return starts


def interrupt(job, segments):
    for _ in range(segments):
        next(progress for progress in job if progress.sight)
    job.close()


@pytest.mark.parametrize("name", ["a.csv", "a.hdf5"])
def test_an_interrupted_job_goes_on_from_where_it_stopped(tmp_path, movies, model, worked, name):
    api.localize_to_file("a.tif", model, f"whole-{name}", check=False)
    interrupt(localizing.localize_to_file("a.tif", model, name, check=False), 4)
    assert not (tmp_path / name).exists()
    worked.clear()
    api.localize_to_file("a.tif", model, name, check=False)
    assert sorted(worked) == [80, 100]
    pd.testing.assert_frame_equal(api.read_table(name), api.read_table(f"whole-{name}"))
    assert not list(tmp_path.glob("*.unfinished"))


def test_movies_that_were_finished_are_not_done_again(tmp_path, movies, model, worked):
    interrupt(localizing.localize_to_file(movies, model, "out", check=False), 6 + 2)
    written, worked[:] = (tmp_path / "out/a.csv").stat().st_mtime_ns, []
    api.localize_to_file(movies, model, "out", check=False)
    assert (sorted(worked), (tmp_path / "out/a.csv").stat().st_mtime_ns) == ([40, 60, 80, 100], written)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a.csv", "a.csv.json", "b.csv", "b.csv.json"}
    assert pd.read_csv("out/b.csv")["id"].diff().dropna().eq(1).all()


@pytest.mark.parametrize("change", ["movie", "weights", "option", "torn part"])
def test_nothing_is_kept_that_another_job_made_or_a_crash_has_torn(tmp_path, movies, lab, worked, change):
    model = api.load_model(lab.model)
    interrupt(localizing.localize_to_file("a.tif", model, "a.csv", check=False), 3)
    if change == "movie":
        shutil.copy("b.tif", "a.tif")
    elif change == "weights":
        model.network.head.bias.data += 0.01
    elif change == "torn part":
        (first,) = (tmp_path / "a.csv.unfinished").glob("*-0-20-*")
        first.write_bytes(first.read_bytes()[:-100] + bytes(100))
    worked.clear()
    api.localize_to_file("a.tif", model, "a.csv", check=False, wif=change != "option")
    assert sorted(worked) == [*range(0, 120, 20)]


def assert_alike(one, other):
    pd.testing.assert_frame_equal(pd.read_csv(one), pd.read_csv(other), rtol=1e-3, atol=0.05)


@pytest.fixture
def one_thread():
    """As the cluster's workers have, so that sums in 16 bits are rounded alike."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_several_devices_share_the_work(movies, model, monkeypatch):
    api.localize_to_file("a.tif", model, "one.csv", check=False, device="cpu")
    for module in "crews", "workshop":
        monkeypatch.setattr(f"napari_oriencode.pipeline.{module}.choose_devices", lambda _: [CPU, CPU])
    used, rows = set(), Localizer.rows
    monkeypatch.setattr(Localizer, "rows", lambda self, *segment: used.add(self) or rows(self, *segment))
    api.localize_to_file("a.tif", model, "two.csv", check=False, device="cpu")
    assert len(used) == 2
    assert_alike("one.csv", "two.csv")


def test_a_cluster_gives_a_single_processs_tables_even_if_a_worker_is_killed(movies, lab, one_thread, worked):
    api.localize_to_file(movies, lab.model, "alone", check=False, device="cpu")
    worked.clear()
    with LocalCluster(2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        main(f"localize a.tif b.tif --model {lab.model} --unchecked --device cpu --scheduler {address} -o calm".split())
        with Client(cluster) as client:
            doomed = min(client.run(os.getpid).values())
        job = localizing.localize_to_file(movies, lab.model, "rough", check=False, device="cpu", scheduler=address)
        next(progress for progress in job if progress.sight)
        psutil.Process(doomed).kill()
        finish(job)

        with pytest.raises(api.InputError, match="no device 'tpu'"):
            api.localize("a.tif", lab.model, check=False, device="tpu", scheduler=address)
    assert not worked
    for name in "a.csv", "b.csv":
        assert_alike(f"calm/{name}", f"alone/{name}")
        assert_alike(f"rough/{name}", f"alone/{name}")


def test_a_scheduler_that_is_not_there(lab, model, monkeypatch):
    monkeypatch.setattr(crews, "_CONNECTING_S", 1)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(api.InputError, match="No Dask scheduler answers"):
            api.localize(lab.movie, model, scheduler="tcp://{}:{}".format(*ours.getsockname()))


def test_a_scheduler_that_goes_in_mid_run_leaves_a_job_to_go_on_with(movies, lab, worked, monkeypatch):
    monkeypatch.setattr(crews, "_CONNECTING_S", 3)
    with LocalCluster(
        1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        job = localizing.localize_to_file("a.tif", lab.model, "a.csv", check=False, scheduler=cluster.scheduler_address)
        next(progress for progress in job if progress.sight)
    with pytest.raises(api.InputError, match="scheduler has gone"):
        finish(job)
    worked.clear()
    api.localize_to_file("a.tif", lab.model, "a.csv", check=False)
    assert 0 not in worked
