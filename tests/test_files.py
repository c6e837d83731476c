"""Writing over a user's file."""

import errno
import os
import stat

import pytest

import dpcalc
from dpcalc import files
from dpcalc.errors import InputError, keeping


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    path = tmp_path / "state.json"
    path.touch(mode=0o600)
    files.write_text(path, "new", overwrite=True)
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)


@pytest.mark.parametrize("path", [None, 3, "", "a\0.json"])
def test_what_names_no_file_is_refused(path):
    for use in (dpcalc.Accountant().save, dpcalc.Accountant.load):
        with pytest.raises(dpcalc.InputError, match="must be the name of a file"):
            use(path)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_full_disk_leaves_no_new_file(tmp_path, monkeypatch, overwrite):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left") as caught, keeping("the answer"):
        files.write_text(tmp_path / "plan.toml", "text", overwrite=overwrite)
    assert list(tmp_path.iterdir()) == []
    assert caught.value.result == "the answer"


def test_a_new_file_may_have_the_longest_name_and_replaces_none(tmp_path):
    path = tmp_path / ("x" * 255)
    files.write_text(path, "first", overwrite=False)
    with pytest.raises(InputError, match="exists"):
        files.write_text(path, "second", overwrite=False)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["first"]
