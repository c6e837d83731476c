"""Runs `dpcalc` commands inside a loopback-only namespace, and prints what they did there as JSON.

Every socket and every process in the namespace is the commands' own, or the cluster's.
"""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

CLUSTER = """
import os, sys
from dpcalc.training.federated import guards
os.environ.update(guards.environment(sys.argv[1]))
os.environ["RAY_AUTH_TOKEN_PATH"] = sys.argv[2]
from ray.cluster_utils import Cluster
node = {"num_cpus": 1, "resources": {"TPU": 0}}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
"""


def addresses():
    """Both ends of every IP socket, but for the far end of a listener."""
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with suppress(FileNotFoundError):
            for line in Path("/proc/net", table).read_text().splitlines()[1:]:
                for end in line.split()[1:3]:
                    host, port = end.split(":")
                    words = [
                        int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8)
                    ]
                    address = ipaddress.ip_address(b"".join(words))
                    if int(port, 16):
                        yield str(getattr(address, "ipv4_mapped", None) or address)


def undelivered():
    """What the kernel had no route for, or no port: an attempt too brief to be seen as a socket."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = [
        pair
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for pair in zip(names, values, strict=True)
    ]
    with suppress(FileNotFoundError):
        counts += map(str.split, Path("/proc/net/snmp6").read_text().splitlines())
    return sum(int(value) for name, value in counts if name.endswith(("OutNoRoutes", "NoPorts")))


def others():
    """The living processes of this namespace."""
    found, own = {}, Path("/proc/self/ns/net").readlink()
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (folder / "ns/net").readlink() == own and int(folder.name) != os.getpid():
                found[int(folder.name)] = (folder / "cmdline").read_text()[:200]
    return found


def observe(words, folder, stop=None):
    """`stop` is a signal, sent once the second trial has come back."""
    before, seen, deadline = others(), set(), time.monotonic() + 240
    out, err = folder / "out", folder / "err"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = subprocess.Popen([sys.executable, "-m", "dpcalc", *words], stdout=stdout, stderr=stderr)
    while process.poll() is None:
        seen.update(addresses())
        if stop and "Trials: 2/" in err.read_text():
            process.send_signal(getattr(signal, stop))
            stop = None
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(0.1)
    deadline = time.monotonic() + 5
    while (left := others().items() - before.items()) and time.monotonic() < deadline and not before:
        time.sleep(0.1)
    return {
        "code": process.returncode,
        "stdout": out.read_text(),
        "stderr": err.read_text(),
        "addresses": sorted(seen),
        "undelivered": undelivered(),
        "left": sorted(left),
    }


@contextmanager
def cluster(scratch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", CLUSTER, scratch, Path.home() / ".ray/auth_token"],
        text=True,
        start_new_session=True,
        **pipes,
    ) as head:
        try:
            yield head.stdout.readline().strip()
        finally:
            os.killpg(head.pid, signal.SIGKILL)


def main(commands, folder, stop=None, cluster_in=None):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this is no loopback-only namespace"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would pass on SIG_IGN.
    with ExitStack() as stack:
        joining = ["--ray-address", stack.enter_context(cluster(cluster_in))] if cluster_in else []
        print(json.dumps([observe([*words, *joining], Path(folder), stop) for words in commands]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
