"""Run suites of benchmarks, and rewrite their sections of the page of figures."""

import argparse
import compileall
import fcntl
import os
import pkgutil
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import dpcalc
from benchmarks import page, suites

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def main() -> None:
    known = sorted(module.name for module in pkgutil.iter_modules(suites.__path__) if module.name[0] != "_")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(known)} (default: all)")
    parser.add_argument("--seed", type=int, help="repeat the inputs of an earlier run (default: fresh ones)")
    parser.add_argument("--out", type=Path, default=PAGE, help="the page to update (default: the docs' own)")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"no suite is named {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    if not options.out.parent.is_dir():
        parser.error(f"the folder of {options.out} does not exist")
    seed = random.randrange(10**6) if options.seed is None else options.seed

    # Idle worker threads spin, which would count as CPU time.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = "1"
    # pip compiled the peers when it installed them. An editable dpcalc may have no bytecode yet.
    compileall.compile_dir(Path(dpcalc.__file__).parent, quiet=1)
    for suite in options.suites or known:
        start = time.monotonic()
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process:
            rows, method = process.submit(page.measure, suite, seed).result()
        with options.out.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Another run may be rewriting its own section.
            before = options.out.read_text(encoding="utf-8")
            after = page.updated(before, suite, rows, method, page.this_machine())
            options.out.write_text(after, encoding="utf-8")
        print(f"{suite} took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
