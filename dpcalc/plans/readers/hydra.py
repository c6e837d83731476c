"""A Hydra config, composed by Hydra in a process of its own.

So a job that checks its own budget keeps its Hydra state, and lends the gate none of its resolvers.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from dpcalc.errors import InputError, MissingExtraError

MOST_SECONDS = 60
_MOST_BASES = 30
_PRINT_IT = "Or point the plan at the output of the job with --cfg job --resolve."


def compose(folder: Path, config: str, overrides: Sequence[str], load: Callable[[Path], object]) -> object:
    """The job's config, with its `${...}` left in. `load` reads one of its files."""
    if find_spec("hydra") is None:
        raise MissingExtraError("Composing a Hydra config", "hydra")
    primary = load(folder / f"{config}.yaml")
    own = primary.get("hydra") if isinstance(primary, dict) else None
    has_path = own.get("searchpath") if isinstance(own, dict) else own
    if has_path or any("hydra.searchpath" in override for override in overrides):
        raise InputError(f"hydra.searchpath can import code. Move its configs into {folder}. {_PRINT_IT}")
    # -P keeps this folder, with its hydra.py, and the working folder off the module path.
    command = [sys.executable, "-P", str(Path(__file__).with_name("hydra_process.py"))]
    question = json.dumps([str(folder.resolve()), config, list(overrides), _schema(folder, primary, load)])
    try:
        done = subprocess.run(command, input=question, capture_output=True, text=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"Hydra took over {MOST_SECONDS} seconds to compose it. {_PRINT_IT}") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2][:300].rstrip(".")
        raise InputError(
            f"Hydra cannot compose it without the job's code and environment: {cause}. "
            f"Correct `config` or `overrides`. {_PRINT_IT}"
        )
    return json.loads(done.stdout)


def _schema(folder: Path, document: object, load: Callable[[Path], object]) -> str | None:
    """The config that is merged first of all, if it has no file, as a dataclass in the job's code has none.

    Every file overrides it, so it can be left out.
    """
    for _ in range(_MOST_BASES):
        defaults = document.get("defaults") if isinstance(document, dict) else None
        first = defaults[0] if isinstance(defaults, list) and defaults else None
        name = first.partition("@")[0] if isinstance(first, str) else ""
        if not name.isidentifier() or name == "_self_":
            break
        if not (path := folder / f"{name}.yaml").exists():
            return name
        document = load(path)
    return None
