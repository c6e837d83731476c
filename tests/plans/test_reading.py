"""Finding and validating a plan, and what may compose in one."""

import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

import dpcalc
from dpcalc.errors import InputError
from dpcalc.options.option import main_names
from dpcalc.plans import keys
from dpcalc.plans.reading import read_plan
from dpcalc.plans.schema import schema, schema_text

SAMPLES = Path(__file__).with_name("samples")
ROOT = Path(__file__).parents[2]
BUDGET = "[budget]\nepsilon = 1\ndelta = 1e-5\n"
STAGE = '[[stage]]\nsampling = "poisson"\nq = 0.01\nsigma = 4\nepochs = 100\n'
UNDER_TOOL = (
    (BUDGET + STAGE).replace("[budget", "[tool.dpcalc.budget").replace("[stage", "[tool.dpcalc.stage")
)
RELEASE = '[[stage]]\nmechanism = "gaussian"\nsigma = 7\n'
FEDERATED = '[[stage]]\nmechanism = "federated"\nclient_sizes = [500, 5000]\nsigma = 5\nrounds = 20\n'
OF_CLIENTS = FEDERATED + 'level = "client"\n'
OF_RECORDS = FEDERATED + 'sampling = "poisson"\nbatch_size = 64\nlocal_epochs = 1\n'


def read(text):
    Path("privacy.toml").write_text(text)
    return read_plan()


def test_a_plan_in_version_1_still_opens():
    stages = [
        {"mechanism": "gaussian", "sigma": 7, "repeat": 2},
        {"q": 0.01, "sigma": 4, "steps": 21_000},
        {"mechanism": "laplace", "scale": 10},
        {"mechanism": "epsilon-delta", "epsilon": 0.1, "delta": 1e-7},
        {"mechanism": "zcdp", "rho": 0.001},
        *({"q": 0.05, "sigma": sigma, "steps": 20} for sigma in (2, 1.8, 1.62)),
        {"q": 64 / 5000, "sigma": 2, "steps": 5 * 79},
    ]
    result = dpcalc.check(SAMPLES / "plan-version-1.toml")
    assert result.epsilon == pytest.approx(dpcalc.epsilon(stages=stages, delta=1e-5).epsilon, rel=1e-3)
    assert (result.passed, result.worst_client, len(result.rows)) == (True, "north", 8)


REFUSED = [
    ("", "no [budget]"),
    (BUDGET, "no stages"),
    ("stage = []\n" + BUDGET, "no stages"),
    ("stage = [3]\n" + BUDGET, "must be a table"),
    ("budget = 3\n" + STAGE, "must be a table"),
    (BUDGET + STAGE.replace("[[stage]]", "[stage]"), "double brackets"),
    (BUDGET + STAGE + RELEASE.replace("stage", "stages"), "Did you mean `stage`?"),
    (BUDGET.replace("epsilon", "epsilom") + STAGE, "Did you mean `epsilon`?"),
    (BUDGET.replace("delta = 1e-5", "") + STAGE, "Give `delta`"),
    (BUDGET.replace("1e-5", "1e5") + STAGE, "`delta` must be"),
    (BUDGET.replace("= 1\n", "= inf\n") + STAGE, "finite"),
    (BUDGET.replace("= 1\n", "= true\n") + STAGE, "not True"),
    (BUDGET.replace("epsilon = 1", "") + STAGE, "Give a target"),
    (BUDGET + "mu = 1\n" + STAGE, "two targets"),
    (BUDGET + 'method = "dp-accounting"\n' + STAGE, "cross-check"),
    (BUDGET + 'method = "gdp-clt"\n' + STAGE, "`method` must be"),
    (BUDGET + BUDGET + STAGE, "twice"),
    ("version = 2\nnew = 1\n" + BUDGET + STAGE, "Upgrade dpcalc"),
    ("version = true\n" + BUDGET + STAGE, "`version` must be a number"),
    (BUDGET + STAGE + "sigma = 9", "'sigma' appears twice"),
    (BUDGET + STAGE + "repeats = 9", "Stage 1: There is no key 'repeats'. Did you mean `repeat`?"),
    (BUDGET + STAGE + "repeat = 0", "`repeat` must be"),
    (BUDGET + STAGE + "name = 3", "`name` must be text"),
    (BUDGET + STAGE + "delta = 1e-5", "under [budget]"),
    (BUDGET + STAGE + "group_size = 2", "under [budget]"),
    (BUDGET + STAGE + "rounds = 2", "`mechanism` federated"),
    (BUDGET + STAGE + 'opacus = "a.pt"', "no place beside `opacus`"),
    (BUDGET + STAGE.replace('sampling = "poisson"', ""), "Give `sampling`"),
    (BUDGET + STAGE.replace("= 4", "= nan"), "finite"),
    (BUDGET + STAGE.replace("= 4", '= "${SIGMA}"'), "not '${SIGMA}'"),
    (BUDGET + STAGE.replace("= 4", '= { file = "a.yaml" }'), "both a file and a key"),
    (BUDGET + STAGE.replace("= 4", '= { file = "a", key = "b", default = 4 }'), "no key 'default'"),
    (BUDGET + STAGE + STAGE.replace("poisson", "fixed"), "no usual adjacency in common"),
    (BUDGET + 'adjacency = "add-remove"\n' + STAGE.replace("poisson", "shuffle"), "no valid analysis"),
    (BUDGET + STAGE + '[statement]\ntuning = "yes"', "`tuning` must be"),
    (BUDGET + RELEASE * 10_001, "10,000 stages"),
    (BUDGET + STAGE + OF_CLIENTS, "no joint guarantee"),
    (BUDGET + RELEASE + OF_CLIENTS, 'say so with `level` = "client"'),
    (BUDGET + 'level = "client"\n' + STAGE, "protects a record"),
    (BUDGET + 'level = "record"\n' + OF_CLIENTS, "protects a client"),
    (BUDGET + "group_size = 2\n" + OF_CLIENTS, "Leave `group_size` out"),
    (BUDGET + 'adjacency = "add-remove"\n' + OF_CLIENTS, "no valid analysis"),
    (BUDGET + OF_CLIENTS.replace("client_sizes = [500, 5000]", "clients = 9"), "weights clients by size"),
    (BUDGET + OF_RECORDS.replace("local_epochs = 1", ""), "Give `local_epochs`"),
    (BUDGET + OF_RECORDS.replace('sampling = "poisson"', ""), "Give `sampling`"),
    (BUDGET + OF_RECORDS + OF_RECORDS.replace("500, 5000", "5000, 500"), "different clients"),
    (BUDGET + OF_RECORDS.replace("[500, 5000]", str([500] * 9000)) + RELEASE * 5, "over the limit"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_bad_plan_is_refused_with_its_file_and_the_cause(text, cause):
    Path("privacy.toml").write_text(text)
    with pytest.raises(InputError, match=r"^privacy\.toml: ") as refusal:
        dpcalc.check()
    assert cause in str(refusal.value)


def test_the_default_adjacency_sees_the_samplers_of_federated_stages():
    assert read(BUDGET + OF_CLIENTS).run.adjacency == "zero-out"
    assert read(BUDGET + STAGE + OF_RECORDS.replace("poisson", "shuffle")).run.adjacency == "zero-out"
    assert read(BUDGET + RELEASE + OF_RECORDS.replace("poisson", "fixed")).run.adjacency == "replace"


def test_the_plan_is_found_in_either_place_but_not_in_both():
    with pytest.raises(InputError, match="dpcalc init"):
        read_plan()
    Path("pyproject.toml").write_text("[tool.ruff]")
    with pytest.raises(InputError, match=r"no \[tool.dpcalc\]"):
        read_plan("pyproject.toml")
    own = read(BUDGET + STAGE)
    Path("pyproject.toml").write_text(UNDER_TOOL)
    with pytest.raises(InputError, match="two plans"):
        read_plan()
    Path("privacy.toml").unlink()
    assert read_plan().run == read_plan("pyproject.toml").run == own.run


@pytest.mark.parametrize("prefix", ["", "tool.", "dpcalc.", "tool.dp-calc.", "tools.dpcalc."])
def test_a_stage_under_a_wrong_prefix_in_pyproject_is_not_dropped(prefix):
    Path("pyproject.toml").write_text(UNDER_TOOL + RELEASE.replace("stage", f"{prefix}stage"))
    with pytest.raises(InputError, match=r"tool\.dpcalc\.stage"):
        read_plan()


def test_paths_start_at_the_plan():
    Path("job").mkdir()
    Path("a.json").write_text('{"sigma": 9}')
    Path("job/a.json").write_text('{"sigma": 2}')
    Path("job/plan.toml").write_text(BUDGET + STAGE.replace("= 4", '= { file = "a.json", key = "sigma" }'))
    assert read_plan("job/plan.toml").run.stages[0].sigma == 2


def test_every_key_is_documented():
    pages = ("plans", "stages", "correlated-noise", "configs", "statement")
    text = "".join((ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in pages)
    tables = (keys.BudgetKeys, keys.StatementKeys, *keys.STAGE_KEYS.values())
    assert not [name for table in tables for name in main_names(table) if f"`{name}`" not in text]


def test_the_published_schema_is_the_generated_one():
    published = (ROOT / "docs/plan.schema.json").read_text()
    assert published == schema_text(), "Run: dpcalc init --schema > docs/plan.schema.json"
    jsonschema.Draft7Validator.check_schema(json.loads(published))


def test_the_schema_tells_good_plans_from_bad():
    def valid(text):
        return jsonschema.Draft7Validator(schema()).is_valid(tomllib.loads(text))

    samples = [SAMPLES / "plan-version-1.toml", ROOT / "examples/ci/privacy.toml"]
    assert all(map(valid, [BUDGET + STAGE, BUDGET + OF_CLIENTS, *(path.read_text() for path in samples)]))
    slips = [("sigma", "sigam"), ("= 4", "= true"), ("0.01", "2"), ("poisson", "x"), ("delta = 1e-5", "")]
    assert not any(valid((BUDGET + STAGE).replace(*slip)) for slip in slips)


@pytest.mark.parametrize("value", [".5", "3,5", "256/60000", "poisson", "10%"])
def test_a_value_that_toml_cannot_read_comes_with_the_way_to_write_it(tmp_path, value):
    (tmp_path / "plan.toml").write_text(f"[budget]\nepsilon = {value}\n")
    with pytest.raises(dpcalc.InputError, match=r"starts 'epsilon'\. Write numbers as 0\.5 .* in quotes"):
        dpcalc.check(tmp_path / "plan.toml")
