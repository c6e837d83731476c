"""What keeps Flower and Ray off the network and out of the home folder."""

import ipaddress
import os
import secrets
import tempfile
from importlib import import_module
from pathlib import Path

NO_REPORTS = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_USAGE_STATS_ENABLED": "0"}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

# Ray makes sockets 70 characters below its folder, and a socket's path has at most 103.
_LONGEST_TEMPORARY_ROOT = 16


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder that only this user can read, to stand in for the home folder."""
    root = tempfile.gettempdir()
    short = len(root) <= _LONGEST_TEMPORARY_ROOT or not os.access("/tmp", os.W_OK)
    return tempfile.TemporaryDirectory(
        prefix="dpcalc-", dir=root if short else "/tmp", ignore_cleanup_errors=True
    )


def environment(scratch: str, address: str | None = None) -> dict[str, str]:
    """The variables to set before flwr or ray is imported. Only a cluster's `address` lifts one."""
    # Without this file Ray's head asks the clouds' metadata services where it runs, reports or no reports.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
    folders = {"HOME": scratch, "RAY_TMPDIR": scratch, "FLWR_HOME": str(Path(scratch, ".flwr"))}
    # A head that `ray.init` did not start posts a report that reports are off. This is no URL to post to.
    nowhere = {"RAY_USAGE_STATS_REPORT_URL": "off"}
    return (
        NO_REPORTS | nowhere | folders | (LOOPBACK_ONLY if address is None or _is_loopback(address) else {})
    )


def authentication(scratch: str, address: str | None) -> dict[str, str]:
    """The variables that lock dpcalc's own Ray with a new token, or that lead to a cluster's token."""
    if address:
        # The one thing that Ray needs from the real home folder.
        token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
        return {"RAY_AUTH_TOKEN_PATH": str(token)} if token.is_file() else {}
    # A file, since variables end up in crash reports.
    token = Path(scratch, "token")
    token.touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(token)}


def import_flower() -> None:
    """Import flwr under every guard. Only `NO_REPORTS` stays, since those are also read later."""
    os.environ.update(NO_REPORTS)
    with scratch_folder() as scratch:
        guarded = environment(scratch)
        before = {name: os.environ.get(name) for name in guarded}
        os.environ.update(guarded)
        try:
            # Flower reads this switch once, and the user's program may have imported it first.
            vars(import_module("flwr.supercore.telemetry"))["FLWR_TELEMETRY_ENABLED"] = "0"
        finally:
            for name, value in before.items():
                if value is None:
                    del os.environ[name]
                else:
                    os.environ[name] = value


def _is_loopback(address: str) -> bool:
    """Whether HOST:PORT is on this machine's loopback, without asking a name server.

    >>> [_is_loopback(address) for address in ("localhost:6379", "[::1]:6379", "head:6379")]
    [True, True, False]
    """
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
