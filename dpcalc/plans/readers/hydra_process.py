"""The program that `hydra.py` starts. It reads a question as JSON, and prints the composed config."""

import json
import sys
from typing import Any

# The first searchpath wins. The styles of logging often need a plugin, and do not concern the job.
_OWN_OVERRIDES = ("hydra.searchpath=[]", "hydra/job_logging=default", "hydra/hydra_logging=default")


def _composed(folder: str, config: str, overrides: list[str], schema: str | None) -> Any:
    sys.modules["hydra_plugins"] = None  # type: ignore[assignment]  # So importing it fails.
    from hydra import compose, initialize_config_dir
    from hydra.core.config_store import ConfigStore
    from omegaconf import OmegaConf

    if schema:
        ConfigStore.instance().store(schema, {})
    with initialize_config_dir(folder, version_base="1.3"):
        for resolver in ("oc.env", "env", "oc.decode", "now"):
            OmegaConf.clear_resolver(resolver)
        listed = [*_OWN_OVERRIDES, *overrides, "hydra.job.env_copy=[]"]
        composed: Any = OmegaConf.to_container(compose(config, listed, return_hydra_config=True))
    return composed | {"hydra": {"sweeper": {"params": composed["hydra"]["sweeper"].get("params")}}}


if __name__ == "__main__":
    try:
        print(json.dumps(_composed(*json.load(sys.stdin)), default=str))
    except Exception as error:
        # Only the first line: those after it can quote the config.
        sys.exit(str(error).strip().partition("\n")[0] or str(error.__cause__).partition("\n")[0])
