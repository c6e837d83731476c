"""Values from shell scripts, command strings, Python files, aliases and maps. Nothing is run."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from dpcalc import InputError
from dpcalc.plans.reading import read_plan


def plan(name, text, **sigma):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    stage = {"sampling": "poisson", "dataset_size": 60_000, "batch_size": 600, "epochs": 10}
    return {"budget": {"epsilon": 8, "delta": 1e-5}, "stage": [stage | {"sigma": {"file": name, **sigma}}]}


def sigma_of(tables):
    read = read_plan(tables)
    assert read.alarms == ()
    return read.run.stages[0].sigma


def assert_alarm(tables, key):
    (alarm,) = read_plan(tables).alarms
    assert alarm.key == key
    settled = read_plan(tables | tomllib.loads(alarm.require))
    assert settled.alarms == ()
    assert settled.requirements[0].holds or "ITS VALUE" in alarm.require


SCRIPTS = [
    "python fit.py --noise 1.5",
    "python fit.py --noise=1.5 --lr -1",
    "python fit.py '--noise' \"1.5\" > log.txt 2>&1",
    "#!/bin/bash\nset -euo pipefail\npython fit.py \\\n  --fast \\\n  --noise 1.5 # --noise 0, it's off",
    "# python fit.py --noise 0\npython fit.py --tag a#b --noise 1.5 | tee log",
    'N=1.5\necho "--noise $N"\npython fit.py --noise "${N}"',
    "export A=1.5; B=$A\npython fit.py --noise=$B --out $HOME/$(date +%F)",
    'ARGS="--noise 1.5 --epochs 10"\npython fit.py $ARGS',
    'ARGS=(\n  --noise 1.5  # The noise\n  --fast\n)\npython fit.py "${ARGS[@]}"',
    "cat <<EOF\nDon't give --noise 0\nEOF\npython fit.py --noise 1.5",
    "for x in a b; do echo $x; done\nif true; then python fit.py --noise 1.5; fi",
    'bash -c "python fit.py --noise 1.5"',
    "python fit.py --include localhost:3 --noise 1.5",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_flag_is_what_the_shell_passes(script):
    assert sigma_of(plan("run.sh", script, flag="--noise")) == 1.5
    assert sigma_of(plan("run.sh", "\ufeff" + script.replace("\n", "\r\n"), flag="--noise")) == 1.5
    if shutil.which("bash"):
        Path("python").write_text('#!/bin/sh\necho "$@" > got')
        Path("python").chmod(0o755)
        subprocess.run(["bash", "-c", f"PATH=.:$PATH; HOME=.\n{script}"], check=True, capture_output=True)
        assert "--noise 1.5" in Path("got").read_text().replace("=", " ")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("python a.py --noise 1.5 --noise 1.5", "more than once"),
        ("python a.py --noise 1.5\npython a.py --noise 2", "more than once"),
        ("python a.py --noise $(touch ran)", "computed"),
        ("python a.py --noise `touch ran`", "computed"),
        ("python a.py --noise $((1 + 2))", "computed"),
        ("python a.py --noise ${1:-1.5}", "computed"),
        ("python a.py --noise $N\nN=1.5", "computed"),
        ("N=1.5 python a.py --noise $N", "computed"),
        ("N=1.5\npython a.py --noise '$N'", "computed"),
        *(
            (f"N=1.5\n{change}\npython a.py --noise $N", "computed")
            for change in ("N=2", "N+=1", "read N", "mapfile N", "((N--))", "source b.sh", "f() { N=0; }; f")
        ),
        ("[ -z $N ] && N=1.5\npython a.py --noise $N", "computed"),
        ("if x; then\nN=1.5\nfi\npython a.py --noise $N", "computed"),
        ("python a.py --fast \\ \n  --noise 1.5", "no backslash"),
        ("python a.py --fast \\\n# --slow \\\n  --noise 1.5", "no backslash"),
        ("python a.py --noise 1.5 2", "list"),
        ("python a.py --noise", "not True"),
        ("python a.py --nois 1.5", "Did you mean --nois"),
        ("python a.py --noise 1.5 'open", "never closes"),
        ("A0=xx\n" + "".join(f"A{n + 1}=$A{n}$A{n}\n" for n in range(60)), "expand"),
    ],
)
def test_an_unclear_flag_is_refused(script, cause):
    with pytest.raises(InputError, match=cause):
        read_plan(plan("run.sh", script, flag="--noise"))
    assert not Path("ran").exists()


def test_both_spellings_of_a_flag_are_one():
    with pytest.raises(InputError, match="more than once"):
        read_plan(plan("run.sh", "python a.py --dp_noise 2 --dp-noise 1", flag="--dp_noise"))


@pytest.mark.parametrize(
    ("script", "key"),
    [
        ("python a.py --noise 1.5 --disable-dp", "--disable-dp"),
        ("python a.py --noise 1.5 --batch-size=8192", "--batch-size"),
        ("python a.py --noise 1.5 --non_private $1", "--non_private"),
        ("torchrun a.py --noise 1.5 privacy.enabled=false", "privacy.enabled"),
        ("flwr run --noise 1.5 --run-config 'lr=1 use-dp=false'", "use-dp"),
        ("python a.py --noise 1.5 --multirun", "--multirun"),
        ('python a.py --noise 1.5 "$@"', "$@"),
        ("python a.py --noise 1.5 $EXTRA", "$EXTRA"),
        ("for seed in 1 2; do\npython a.py --noise 1.5 --seed $seed\ndone", "loop"),
        ("time for seed in 1 2; do python a.py --noise 1.5; done", "loop"),
        ("python a.py --noise 1.5\npython a.py", "loop"),
        ("fit() { python a.py --noise 1.5; }\nfit; fit", "loop"),
        ("function fit {\npython a.py --noise 1.5\n}\nfit; fit", "loop"),
        ("seq 3 | xargs -n1 python a.py --noise 1.5 --seed", "loop"),
        ("#SBATCH --array=0-9\npython a.py --noise 1.5", "loop"),
        ("python a.py --noise 1.5 -m seed=1,2", "loop"),
        ("python a.py --noise 1.5 --noi 0.1", "--noi"),
        ("deepspeed --include localhost:0,1 a.py --noise 1.5", "--include"),
        ("deepspeed --include=one:0@two:0 a.py --noise 1.5", "--include"),
        ("deepspeed --include localhost a.py --noise 1.5", "--include"),
        ("torchrun --nnodes=1:4 a.py --noise 1.5", "--nnodes"),
        ("srun --gpus=a100:4 python a.py --noise 1.5", "--gpus"),
        ("deepspeed --hostfile hosts a.py --noise 1.5", "--hostfile"),
    ],
)
def test_the_rest_of_a_script_is_watched(script, key):
    assert_alarm(plan("run.sh", script, flag="--noise"), key)


@pytest.mark.parametrize("command", ["python a.py \\ --noise 1.5", "--noise=1.5", ["a.py", "--noise", 1.5]])
def test_a_command_inside_a_config(command):
    place = {"key": "job.command", "flag": "--noise"}
    assert sigma_of(plan("a.json", json.dumps({"job": {"command": command}}), **place)) == 1.5
    command += ["--no-dp"] if isinstance(command, list) else " --no-dp"
    assert_alarm(plan("a.json", json.dumps({"job": {"command": command}}), **place), "job.command.--no-dp")


@pytest.mark.parametrize(
    ("code", "key"),
    [
        ("open('ran', 'w')\nNOISE = 1.5", "NOISE"),
        ("BASE: float = 1.5\nNOISE = BASE", "NOISE"),
        ("C = {'dp': dict(noise=1.5)}", "C.dp.noise"),
        ("class C:\n  noise: float = field(default=1.5)", "C.noise"),
        ("def get():\n  c = ConfigDict()\n  c.dp.noise = 1.5\n  return c", "get.c.dp.noise"),
        ("NOISE = 1.5\ndef f(x):\n  NOISE = x\n  batch_size = len(x)", "NOISE"),
        (
            "p.add_argument('-n', '--noise', default=1.5)\np.add_argument('--no-dp', action='store_true')",
            "--noise",
        ),
        ("flags.DEFINE_float('noise', 1.5, 'Help')", "--noise"),
        ("engine.make_private(noise_multiplier=1.5, epochs=args.epochs)", "make_private().noise_multiplier"),
    ],
)
def test_a_python_literal(code, key):
    assert sigma_of(plan("a.py", code, key=key)) == 1.5
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "change",
    [
        "C = {}",
        "C = {'noise': 2}",
        "C['noise'] = 2",
        "C['noise'] /= 2",
        "C[name] = 2",
        "del C['noise']",
        "C.update(other)",
        "C.set_noise(0)",
        "exec(open('more.py').read())",
        "globals()['C'] = {}",
        "setattr(C, 'noise', 0)",
        "C = D = {}",
        "C, D = load()",
        "for C in others: pass",
        "from other import C",
        "from other import *",
        "def f():\n  C['noise'] = 0",
        "def f():\n  global C\n  C = load()",
    ],
)
def test_a_python_value_that_is_changed_is_refused(change):
    with pytest.raises(InputError, match=r"more than once|changed"):
        read_plan(plan("a.py", f"C = {{'noise': 1.5}}\n{change}", key="C.noise"))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("C = {'noise': 3 / 2}", "computed"),
        ("C = {'noise': 1.5, **more}", "computed"),
        ("C = {'noise': float(os.environ['N'])}", "computed"),
        ("try:\n  from local import C\nexcept ImportError:\n  C = {'noise': 1.5}", "changed"),
        ("C = {'noise': 1.5", "not valid Python"),
        ("C = 1".encode("utf-16"), "not valid Python"),
        ("C = " + "-" * 100_000 + "1", "nested"),
    ],
    ids=range(7),
)
def test_python_that_is_no_literal_is_refused(code, cause):
    with pytest.raises(InputError, match=cause):
        read_plan(plan("a.py", code, key="C.noise"))


@pytest.mark.parametrize(
    ("code", "key"),
    [
        ("USE_DP = False", "USE_DP"),
        ("USE_DP = os.getenv('DP')", "USE_DP"),
        ("def get():\n  c = Config()\n  c.use_dp = ask()", "get.c.use_dp"),
        ("class Debug(C):\n  noise = 0.1", "Debug.noise"),
        ("c = C(noise=0.1)", "c.noise"),
        ("def f():\n  a, b = e.make_private(poisson_sampling=False)", "f.make_private().poisson_sampling"),
    ],
)
def test_the_rest_of_a_python_file_is_watched(code, key):
    assert_alarm(plan("a.py", f"class C:\n  noise = 1.5\n{code}", key="C.noise"), key)


@pytest.mark.parametrize(
    "call",
    [
        "parse_args(['--level', '0.1'])",
        "parse_known_args(args=('--level=0.1',))",
        "parse_args('--level 0.1'.split())",
    ],
)
def test_flags_that_the_code_hands_to_its_parser_count(call):
    code = f"p.add_argument('--level', default=1.5)\ndef main():\n  args = p.{call}"
    with pytest.raises(InputError, match="more than once"):
        read_plan(plan("a.py", code, flag="--level"))
    other = code.replace(call, call.replace("level", "noise-multiplier"))
    assert_alarm(plan("a.py", other, flag="--level"), "--noise-multiplier")
    assert sigma_of(plan("a.py", code.replace(call, "parse_args([])"), flag="--level")) == 1.5


def test_a_flag_that_the_code_sets_again_is_watched():
    code = "p.add_argument('--level', default=1.5)\nargs = p.parse_args()\nargs.level = 0.1"
    assert_alarm(plan("a.py", code, flag="--level"), "args.level")


@pytest.mark.parametrize("alias", ["${a}", "${..a}", "${.b}", "${c[1]}", "${c.1}"])
def test_an_alias_is_followed(alias):
    assert (
        sigma_of(plan("a.yaml", f"a: 1.5\nc: [0, '${{a}}']\ndp:\n  b: 1.5\n  s: {alias}", key="dp.s")) == 1.5
    )


@pytest.mark.parametrize("alias", ["${s}", "${absent}", "${...a}", "1${a}", "${oc.env:a}", "${a.b}"])
def test_any_other_interpolation_is_refused(alias):
    with pytest.raises(InputError, match="unresolved"):
        read_plan(plan("a.yaml", f"a: 1.5\ns: {alias}", key="s"))


def test_an_alias_does_not_lead_to_a_secret():
    with pytest.raises(InputError, match="secret"):
        read_plan(plan("a.yaml", "token: hunter2\ns: ${token}", key="s"))


def test_hydra_can_override_what_an_alias_points_at():
    Path("more.yaml").write_text("base: 0.5")
    alarms = read_plan(plan("a.yaml", "defaults: [_self_, more]\nbase: 1.5\ns: ${base}", key="s")).alarms
    assert "base" in [alarm.key for alarm in alarms]


@pytest.mark.parametrize(("value", "sampling"), [("true", "poisson"), ("No", "shuffle"), ("'0'", "shuffle")])
def test_a_map(value, sampling):
    tables = plan("a.yaml", f"s: 1.5\npoisson: {value}", key="s")
    samplers = {"true": "poisson", "false": "shuffle"}
    tables["stage"][0]["sampling"] = {"file": "a.yaml", "key": "poisson", "map": samplers}
    assert read_plan(tables).run.stages[0].sampler.name == sampling
    Path("a.yaml").write_text("s: 1.5\npoisson: hunter2")
    with pytest.raises(InputError, match="no entries") as refusal:
        read_plan(tables)
    assert "hunter2" not in str(refusal.value)


def test_a_plain_plan_loads_no_reader():
    stage = {"sampling": "poisson", "q": 0.01, "sigma": 4, "steps": 9}
    tables = {"budget": {"epsilon": 8, "delta": 1e-5}, "stage": [stage]}
    code = f"import dpcalc, sys; dpcalc.check({tables}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not [
        name for name in ("readers", "configs", "huggingface", "target_noise") if f"plans.{name}" in loaded
    ]
