"""The store's default folder, for homes that cannot hold it and temporary folders that others share."""

import os
from pathlib import Path

import pytest

from guiderail import StoreError
from guiderail.cli import main
from guiderail.store import location
from guiderail.store.location import default_folder, refuse_remote
from guiderail.store.store import Store
from harness.services import Service

NAME = f"guiderail-store-{os.geteuid()}"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to another user")


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """A machine with a local home, an NFS mount at `nfs`, and the temporary folders `first` and `second`."""
    for name in ("home", "nfs", "first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o1777)
    (tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nhost:/ {tmp_path}/nfs nfs4 rw 0 0\n")
    monkeypatch.setattr(location, "_MOUNTS", tmp_path / "mounts")
    monkeypatch.setattr(location, "_TEMPORARY_FOLDERS", (tmp_path / "first", tmp_path / "second"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("XDG_CACHE_HOME", "TMPDIR", "KUBERNETES_SERVICE_HOST", "GUIDERAIL_DATA_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def home_on_nfs(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "nfs"))


def test_a_network_mount_is_diagnosed(tmp_path):
    """Reported fault: cache_on_shared_filesystem."""
    (tmp_path / "mounts").write_text(
        "/dev/a / ext4 rw 0 0\nhost:/ /my\\040home nfs4 rw 0 0\n/dev/b /my\\040home/ssd xfs rw 0 0\n"
    )
    with pytest.raises(StoreError, match=r"network file system \(nfs4\).*--data-dir"):
        refuse_remote(Path("/my home/cache"))
    refuse_remote(Path("/my home/ssd/cache"))
    refuse_remote(Path("/my homework"))


def test_a_local_home_is_used_in_silence(tmp_path, caplog):
    assert default_folder() == tmp_path / "home/.cache/guiderail" and not caplog.records


@pytest.mark.parametrize("cause", ["network file system", "cannot be written", "has no home"])
def test_an_unfit_home_gives_way_to_a_private_folder(cause, tmp_path, monkeypatch, caplog):
    def no_home():
        raise RuntimeError("Could not determine home directory.")

    if cause == "has no home":
        monkeypatch.setattr(Path, "home", no_home)
    else:
        (tmp_path / "home/.cache").symlink_to(tmp_path / ("nfs" if "network" in cause else "mounts"))
    folder = default_folder()
    assert folder == tmp_path / "first" / NAME and folder.stat().st_mode & 0o777 == 0o700
    (message,) = caplog.messages
    assert cause in message and str(folder) in message


@pytest.mark.usefixtures("home_on_nfs")
def test_the_command_finds_that_store_and_a_named_folder_is_still_refused(tmp_path, capsys):
    Store.open(default_folder()).close()
    assert main(["store", "show"]) == 0 and NAME in capsys.readouterr().out
    with pytest.raises(StoreError, match="network file system"):
        Store.open(tmp_path / "nfs/.cache/guiderail")


@pytest.mark.usefixtures("home_on_nfs")
@pytest.mark.parametrize("planted", ["link", "file", "open folder", pytest.param("folder", marks=as_root)])
def test_what_has_taken_the_name_is_left_alone(planted, tmp_path):
    taken = tmp_path / "first" / NAME
    if planted == "link":
        (tmp_path / "target").mkdir(mode=0o700)
        taken.symlink_to(tmp_path / "target")
    elif planted == "file":
        taken.touch(mode=0o700)
    else:
        taken.mkdir(mode=0o700)
        taken.chmod(0o777) if planted == "open folder" else os.chown(taken, 12345, 12345)
    folder = default_folder()
    assert folder.name.startswith(f"{NAME}-") and folder.lstat().st_mode & 0o777 == 0o700
    assert default_folder() == folder


@pytest.mark.usefixtures("home_on_nfs")
def test_a_temporary_folder_must_be_local_and_safe(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "home"))
    assert default_folder().parent.name == "home"
    monkeypatch.setenv("TMPDIR", str(tmp_path / "nfs"))
    assert default_folder().parent.name == "first"
    (tmp_path / "first").chmod(0o777)
    assert default_folder().parent.name == "second"
    (tmp_path / "second" / NAME).rmdir()
    (tmp_path / "second").rmdir()
    with pytest.raises(StoreError, match=r"no place.*nfs4.*can rename.*second cannot be used.*--data-dir"):
        default_folder()
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "")
    assert default_folder().parent.name == "first"


@as_root
@pytest.mark.usefixtures("home_on_nfs")
def test_another_users_temporary_folder_is_passed_over(tmp_path):
    os.chown(tmp_path / "first", 12345, 12345)
    assert default_folder().parent.name == "second"


def test_an_indexer_serves_with_a_home_that_cannot_be_written(tmp_path):
    environment = {"HOME": str(tmp_path / "mounts"), "TMPDIR": str(tmp_path / "second")}
    with Service("indexer", ["--log-level=warning"], environment).wait_until_serving() as indexer:
        assert indexer.log().count("the store is in") == 1
    assert (tmp_path / "second" / NAME / "store.mdb").exists()
