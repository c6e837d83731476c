"""Opening and writing a user's files, with one message for each way in which that can fail."""

import os
import reprlib
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dpcalc.errors import InputError

MOST_FILE_BYTES = 10 * 10**6


@contextmanager
def within(place: object) -> Iterator[None]:
    """Start the message of any bad input with where it is, unless that is None."""
    try:
        yield
    except InputError as error:
        if place is not None:
            error.args = (f"{place}: {error.cause}", *error.args[1:])
        raise


def path_of(name: str, value: object) -> Path:
    """The path that the option or key `name` holds."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        given = reprlib.repr(text) if isinstance(text, str) else f"a value of type {type(value).__name__}"
        raise InputError(f"`{name}` must be the name of a file, not {given}.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown user)


def require_file(path: Path) -> None:
    """Refuse anything but a regular file. Reading a pipe or a device might never end."""
    with _explained(path, "read"):
        mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise InputError(
            f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'a device or a pipe'}. Name a file."
        )


def read_bytes(path: Path) -> bytes:
    """The content of a file inside the size limit."""
    require_file(path)
    with _explained(path, "read"), path.open("rb") as file:
        content = file.read(MOST_FILE_BYTES + 1)
    if len(content) > MOST_FILE_BYTES:
        raise InputError(
            f"{path} is over the limit of {MOST_FILE_BYTES // 10**6} MB. Keep the settings in a smaller file."
        )
    return content


def writable_path(name: str, value: object) -> Path:
    """The file that the option `name` asks for, once it is clear that it can be written."""
    path = path_of(name, value)
    with _explained(path, "written"):
        if path.is_dir():
            raise InputError(f"`{name}` {path} is a folder. Name a file.")
        if not path.parent.is_dir():
            raise InputError(f"`{name}` is in the folder {path.parent}, which does not exist. Create it.")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"`{name}` {path} cannot be written. Choose another place.")
    return path


def write_text(path: Path, text: str, *, overwrite: bool) -> None:
    """As `write_bytes`, in UTF-8."""
    write_bytes(path, text.encode(errors="backslashreplace"), overwrite=overwrite)


def write_bytes(path: Path, content: bytes, *, overwrite: bool) -> None:
    """All of `content` or no change. Without `overwrite`, even a file that has just appeared is kept."""
    with _explained(path, "written"):
        if not overwrite:
            _create(path, content)
        elif path.is_file() or not path.exists():
            write_atomically(path, content)
        else:  # A device or a pipe, such as /dev/stdout, which must not be replaced.
            path.write_bytes(content)


def _create(path: Path, content: bytes) -> None:
    path.touch(exist_ok=False)  # Claims the name, which a rename would take from anyone.
    try:
        write_atomically(path, content)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: bytes) -> None:
    """Replace what `path` names, through any link, by all of `content` or not at all."""
    path = Path(os.path.realpath(path))
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            partial.chmod(stat.S_IMODE(path.stat().st_mode))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path, verb: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check its name and its folder.") from None
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be {verb}: {getattr(error, 'strerror', error)}.") from None
