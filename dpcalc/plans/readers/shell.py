"""The flags and variables of a shell script or a command string, as one table. Nothing is run.

A variable counts only if it gets one plain value, once and unconditionally.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from dpcalc.errors import InputError
from dpcalc.plans.values import MOST_DEPTH, TOO_DEEP, Hazard, Unclear, as_number, given_twice

MOST_EXPANDED = 10**6

_IN_BRACKETS = r"\((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+\)"
_TOKEN = re.compile(
    rf"""(?:[ \t]|\\\n)++ | \#[^\n]*+ | (?P<redirect>\d{{0,2}}[<>]++&?|&>++)
    | (?P<end>&&|\|\||[;&|)\n]|\((?!\())
    | (?P<word>(?:(?:\$|(?<==)|(?=\(\()){_IN_BRACKETS} | \$\{{[^}}\n]{{0,999}}+\}}+ | `[^`]*+` | '[^']*+'
        | "(?:\${_IN_BRACKETS}|[^"\\]|\\.)*+" | \\. | [^\s;&|()<>'"`\\])++) | \s | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:\[[@*]\])?\})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_FLAG = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)
_MANY_WORDS = re.compile(r"\$\{?[@*]|\[[@*]\]")
_HERE = re.compile(r"""[^#(<]*+<<-? *['"]?([A-Za-z_]\w*)""")
_SLURM_COUNTS = re.compile(
    r"(?m)^#SBATCH +(?:(?:--nodes|-N)[= ]*(\d+)|(?:--gres[= ]gpu:|--gpus(?:-per-node)?[= ])(?:[\w-]+:)?(\d+))"
)
_REPEATS = "so the job may run many times"
_LOOPS = ("for", "while", "until", "select")
_SETTING = ("read", "readarray", "mapfile", "let", "unset", "getopts")
_DECLARING = ("export", "local", "readonly", "declare", "typeset")


@dataclass(frozen=True, kw_only=True)
class _Command:
    words: list[str]
    """As they are written, with their quotes."""
    is_conditional: bool
    loop: str | None
    """What can run it again: the first line of a loop around it, or "function"."""


def parse(content: bytes) -> dict[str, object]:
    """The table of a script.

    >>> parse(b"B=64\\npython fit.py dp.sigma=2 --batch $B --fast  # --epochs 9")
    {'B': '64', 'dp.sigma': '2', '--batch': '64', '--fast': True}
    """
    return _Script(content.decode("utf-8-sig").replace("\r\n", "\n"), is_file=True).table


@lru_cache(maxsize=256)
def parse_command(text: str) -> dict[str, object]:
    """The table of a command that a config holds, which may be its flags alone."""
    return _Script(text, is_file=False).table


def _code_lines(text: str) -> Iterator[str]:
    """The lines, with those of a here-document emptied unless it is handed to a shell."""
    end = None
    for line in text.split("\n"):
        yield "" if end else line
        if end:
            end = None if line.strip() == end else end
        elif (start := _HERE.match(line)) and not re.search(r"\b(?:sbatch|bash|sh|ssh)\b", line):
            end = start[1]


def _commands(text: str) -> Iterator[_Command]:
    blocks: list[str] = []
    words: list[str] = []
    before, is_redirected = "", False
    for token in _TOKEN.finditer(text + "\n"):
        if token["stray"]:
            line = text.count("\n", 0, token.start()) + 1
            raise InputError(f"A quote that opens on line {line} of the script never closes. Close it.")
        if token["redirect"]:
            is_redirected = True
        elif word := token["word"]:
            if word in ("if", "case", "{") and (not words or word == "{"):
                is_function = word == "{" and (before == ")" or words[:1] == ["function"])
                blocks.append("function" if is_function else "")
                words = [] if is_function else words
            elif word in ("fi", "esac", "}", "done") and not words:
                del blocks[-1:]
            elif not is_redirected and (words or word not in ("then", "else", "elif", "do", "time")):
                words.append(word.replace("\\\n", ""))
            is_redirected = False
        elif len(blocks) > MOST_DEPTH:
            raise InputError(TOO_DEEP)
        elif end := token["end"]:
            if words:
                if words[0] in _LOOPS:
                    blocks.append(" ".join(words))
                # A pipe, a subshell and a job in the background keep their variables to themselves.
                is_apart = before in ("&&", "||", "|", "(") or end in ("|", "&", ")")
                loop = next(filter(None, blocks), None)
                yield _Command(words=words, is_conditional=bool(blocks) or is_apart, loop=loop)
            before, words = end if words or end != "\n" else before, []


class _Script:
    def __init__(self, text: str, *, is_file: bool) -> None:
        self.table: dict[str, object] = {}
        self.is_file = is_file
        self.variables: dict[str, list[str]] = {}
        """The words of those that are known so far."""
        self.programs: set[str] = set()
        """The Python files that it has run so far."""
        self.room = MOST_EXPANDED
        commands = list(_commands("\n".join(_code_lines(text))))
        self.unsure = _unsure_variables(commands)
        self.holds_flags = {
            found[1]
            for command in commands
            for word in command.words
            if (found := _ASSIGNMENT.fullmatch(word)) and re.search(r"(?<!\w)--\w", found[3])
        }
        for command in commands:
            self._read(command)
        for nodes, gpus in _SLURM_COUNTS.findall(text):
            self._put("SBATCH.nodes" if nodes else "SBATCH.gpus", nodes or gpus)
        if array := re.search(r"(?m)^#SBATCH +(?:--array|-a)\b.*", text):
            self.table["loop"] = Hazard(reason=_REPEATS, text=array[0])

    def _read(self, command: _Command) -> None:
        assignments, rest = _split(command.words)
        for name, _, text in assignments:
            if text.startswith("("):
                listed = [word for each in _commands(text[1:-1]) for word in each.words]
                words = [part for word in listed for part in self._expanded(word)]
            else:
                words = [" ".join(self._expanded(text))]
            if name not in self.unsure:
                self.variables[name] = words
            value = _value(" ".join(words))
            if name in self.unsure and not rest:
                value = Unclear(
                    reason="is set under a condition, or can be changed later", text=" ".join(words)
                )
            self._put(name, value)
        if rest and rest[0] not in ("echo", "printf", "[", "[[", "test", "set", *_LOOPS):
            self._arguments([part for word in rest for part in self._expanded(word) if part], command)

    def _arguments(self, words: list[str], command: _Command) -> None:
        if not any(word.startswith("--") or _OVERRIDE.fullmatch(word) for word in words):
            words = words if any("python" in word for word in words) else []
        program = next((word for word in words if word.endswith(".py")), "")
        again = program if program in self.programs else None
        self.programs.add(program)
        if words and (repeater := command.loop or _repeater(words) or again):
            self.table["loop"] = Hazard(reason=_REPEATS, text=repeater)
        is_cut_off = self.is_file and bool(words) and words[0].startswith("-")
        is_value, has_flags = False, False
        for place, word in enumerate(words):
            if flag := _FLAG.fullmatch(word):
                value = _value(flag[2]) if flag[2] is not None else _value_in(words[place + 1 : place + 100])
                if is_cut_off:
                    value = Unclear(reason="is on a line that no backslash joins to a command")
                self._put(flag[1], value)
            elif place and "=" in word:
                # Hydra's overrides, and those inside the one value of Flower's --run-config.
                for override in filter(None, map(_OVERRIDE.fullmatch, word.split())):
                    self._put(override[1], _value(override[2].strip("'\"")))
            elif "$" in word or "`" in word:
                names = {one or other for one, other in _VARIABLE.findall(word)}
                is_free = not is_value and has_flags and not word.endswith(".py")
                if is_free or _MANY_WORDS.search(word) or names & self.holds_flags:
                    self.table[word] = Hazard(reason="so the job may get other flags", text=word)
            is_value = bool(flag and flag[2] is None)
            has_flags |= word.startswith("--")

    def _expanded(self, word: str) -> list[str]:
        """Without quotes, and with the known variables filled in. The others stay as they are."""

        def filled(variable: re.Match[str]) -> str:
            known = self.variables.get(variable[1] or variable[2])
            if known is None or "'" in word or "\\$" in word:
                return variable[0]
            self.room -= sum(map(len, known)) + 1
            if self.room < 0:
                raise InputError(f"Its variables expand to over {MOST_EXPANDED:,} characters. Nest fewer.")
            return " ".join(known)

        text = _VARIABLE.sub(filled, re.sub(r"""\\(.)|["']""", r"\1", word))
        is_split = _MANY_WORDS.search(word) or (_VARIABLE.fullmatch(word) and "$(" not in text)
        is_command = re.search(r"\s--\w", text.strip())  # As after `bash -c`.
        return text.split() if is_split or is_command else [text.strip()]

    def _put(self, name: str, value: object) -> None:
        # Many parsers take --batch-size and --batch_size as one flag.
        spellings = {name, *(name[:2] + name[2:].replace(*pair) for pair in ("-_", "_-"))}
        for earlier in spellings & self.table.keys():
            self.table[earlier] = value = given_twice(self.table[earlier], value)
        self.table[name] = value


def _split(words: Sequence[str]) -> tuple[list[tuple[str, ...]], Sequence[str]]:
    """The assignments that a command starts with, and the rest."""
    if words[0] in _DECLARING:
        return [found.groups() for found in map(_ASSIGNMENT.fullmatch, words) if found], ()
    assignments = []
    for word in words:
        if not (found := _ASSIGNMENT.fullmatch(word)):
            break
        assignments.append(found.groups())
    return assignments, words[len(assignments) :]


def _unsure_variables(commands: list[_Command]) -> set[str]:
    """Those that can have another value than that of their first assignment."""
    assigned: set[str] = set()
    unsure: set[str] = set()
    for command in commands:
        assignments, rest = _split(command.words)
        for name, adds, _ in assignments:
            if name in assigned or adds or rest or command.is_conditional:
                unsure.add(name)
            assigned.add(name)
        first, text = "".join(rest[:1]), " ".join(rest)
        if first in (*_SETTING, *_LOOPS) or "((" in text or "printf -v" in text:
            unsure.update(re.findall(r"(?<![$\w{])[A-Za-z_]\w*", text))
        elif first in ("source", ".", "eval") and "activate" not in text:
            unsure |= assigned
            assigned = set()
    return unsure


def _repeater(words: Sequence[str]) -> str | None:
    """The word of a command that starts its job many times."""
    for word in words:
        if word in ("xargs", "parallel") or word.startswith("--array="):
            return word
    # Python has a -m too. Hydra's goes with a choice of values.
    is_swept = any(
        re.fullmatch(r"[^-=][^=]*=(?:[^\[{,]+,|range\(|choice\(|glob\().*", word) for word in words
    )
    return "-m" if is_swept and "-m" in words else None


def _value_in(following: Sequence[str]) -> object:
    """A flag's value: the next word, several numbers, or True for a switch."""
    if not following or _FLAG.fullmatch(following[0]) or following[0] == "--":
        return True
    count = next((place for place, word in enumerate(following) if as_number(word) is None), len(following))
    return list(following[:count]) if count > 1 else _value(following[0])


def _value(text: str) -> object:
    if "$" in text or "`" in text:
        return Unclear(reason="is computed, or comes from outside the script", text=text)
    return text
