"""The literals of a Python file, as one table. The file is parsed, and never run.

Classes, functions and the keywords of calls are tables inside it. The default of a flag is under the flag.
"""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dpcalc.errors import InputError
from dpcalc.plans.readers.shell import parse_command
from dpcalc.plans.values import HIDDEN_KEYS, TOO_DEEP, Unclear, given_twice

Table = dict[str, object]

_CHANGING = (
    *("update", "pop", "clear", "append", "extend", "insert", "remove"),
    *("merge", "override", "load", "set"),
)
_CHANGED = Unclear(reason="is changed by other code of the file")
_INHERITED: Table = {HIDDEN_KEYS: replace(_CHANGED, in_code=True)}
"""The start of a table that may have more keys than the file shows."""
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True, kw_only=True)
class _Scope:
    table: Table
    own_names: frozenset[str] = frozenset()
    """Those that hide the module's."""
    in_code: bool = False
    """In a function or a loop, where a computed name is a working variable and no setting."""


def parse(content: bytes) -> Table:
    """The table of a file.

    >>> parse(b"N = 60_000\\nclass Privacy:\\n  sigma: float = 1.5\\nargs = dict(size=N)")
    {'N': 60000, 'Privacy': {'sigma': 1.5}, 'args': {'size': '${N}'}}
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Module(ast.parse(content)).table
    except (SyntaxError, ValueError) as error:
        line = f" (line {number})" if (number := getattr(error, "lineno", None)) else ""
        raise InputError(f"This is not valid Python{line}. Correct it, and save it in UTF-8.") from None
    except MemoryError:  # What the parser raises when its stack is full.
        raise InputError(TOO_DEEP) from None


class _Module:
    def __init__(self, tree: ast.Module) -> None:
        self.table: Table = {}
        self.imported: set[str] = set()
        self.functions: list[tuple[_Function, _Scope]] = []
        self._visit(tree, _Scope(table=self.table))
        # A function can run at any time, so what it sets comes after all else. The list grows on the way.
        for function, outer in self.functions:
            scope = _inner(function, outer)
            for statement in function.body:
                self._visit(statement, scope)

    def _visit(self, node: ast.AST, scope: _Scope) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.functions.append((node, scope))
            case ast.ClassDef():
                inner = _inner(node, scope)
                inner.table.update(_INHERITED if node.bases else {})
                for statement in node.body:
                    self._visit(statement, inner)
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                if value is not None:
                    self._assign(target, self._value(value, scope), scope)
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                scope.table.update(dict.fromkeys(scope.table, _CHANGED))
            case ast.alias():
                self.imported.add(name := node.asname or node.name)
                if name in scope.table:
                    scope.table[name] = _CHANGED
            case ast.Name() | ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
                self._assign(node, _computed(node, scope), scope)
            case ast.Call():
                self._call(node, scope)
            case _:
                loops = isinstance(node, ast.For | ast.While | ast.comprehension)
                for child in ast.iter_child_nodes(node):
                    self._visit(child, replace(scope, in_code=True) if loops else scope)

    def _call(self, call: ast.Call, scope: _Scope) -> None:
        name, in_code = _callee(call), replace(scope, in_code=True)
        texts = [each.value for each in call.args if isinstance(each, ast.Constant)]
        if name == "add_argument" and (flags := [text for text in texts if str(text).startswith("-")]):
            given = {keyword.arg: self._value(keyword.value, scope) for keyword in call.keywords}
            switch = {"store_true": False, "store_false": True}.get(str(given.get("action")))
            flag = str(max(flags, key=lambda text: len(str(text))))
            # A store_false flag, such as --no-dp, is absent by default.
            is_absent = given.get("action") == "store_false" and given.get("default", True) is True
            _put(self.table, flag, False if is_absent else given.get("default", switch))
            return
        if name.startswith("DEFINE_") and texts and len(call.args) > 1:  # Abseil's flags.
            _put(self.table, f"--{texts[0]!s}", self._value(call.args[1], scope))
            return
        if name == "set_defaults":
            for keyword in call.keywords:
                dashed = f"--{str(keyword.arg).replace('_', '-')}"
                flag = dashed if dashed in self.table else f"--{keyword.arg}"
                _put(self.table, flag, self._value(keyword.value, scope))
            return
        if name.startswith("parse_") and "args" in name and "--" in (command := " ".join(_words_in(call))):
            # A quote inside a word is plain text here.
            for flag, value in parse_command(re.sub("['\"`]", "", command)).items():
                _put(self.table, flag, value)
            return
        if isinstance(call.func, ast.Attribute) and name.startswith(_CHANGING):
            self._spoil(call.func.value, scope)
        elif isinstance(call.func, ast.Name) and name in ("exec", "globals"):
            self.table.update(dict.fromkeys(self.table, _CHANGED))
        elif name == "setattr" and call.args:
            self._spoil(call.args[0], scope)
        for argument in (call.func, *call.args):
            self._visit(argument, in_code)
        if call.keywords:
            _merge(scope.table, f"{name}()", self._keywords(call, scope))

    def _keywords(self, call: ast.Call, scope: _Scope) -> Table:
        is_code = scope.in_code or _callee(call) != "dict"
        inner = replace(scope, in_code=is_code)
        return {keyword.arg or HIDDEN_KEYS: self._value(keyword.value, inner) for keyword in call.keywords}

    def _value(self, node: ast.expr, scope: _Scope) -> object:
        match node:
            case ast.Constant(value=None | bool() | int() | float() | str() as value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
            case ast.List(elts=items) | ast.Tuple(elts=items):
                if not any(isinstance(item, ast.Starred) for item in items):
                    return [self._value(item, scope) for item in items]
            case ast.Name(id=name) if name in self.table and name not in scope.own_names:
                return f"${{{name}}}"
            case ast.Dict():
                return self._dict(node, scope)
            case ast.Call(args=[], keywords=[ast.keyword(arg="default", value=default), *_]):
                if _callee(node) == "field":  # A dataclass's.
                    return self._value(default, scope)
            case ast.Call() if _callee(node) == "dict" or _callee(node)[:1].isupper():
                for argument in node.args:
                    self._visit(argument, replace(scope, in_code=True))
                is_copy = _callee(node) == "dict" and node.args
                return (_INHERITED if is_copy else {}) | self._keywords(node, scope)
        self._visit(node, scope)
        return _computed(node, scope)

    def _dict(self, node: ast.Dict, scope: _Scope) -> Table:
        table: Table = {}
        for key, value in zip(node.keys, node.values, strict=True):
            if isinstance(key, ast.Constant):
                _put(table, str(key.value), self._value(value, scope))
            else:  # A ** or a computed key can replace any key before it.
                table = dict.fromkeys([*table, HIDDEN_KEYS], _computed(value, scope))
        return table

    def _assign(self, target: ast.expr, value: object, scope: _Scope) -> None:
        if isinstance(target, ast.Tuple | ast.List | ast.Starred):
            self._visit(target, scope)
            return
        keys = _keys(target)
        if None in keys:
            for part in ast.iter_child_nodes(target):
                self._visit(part, scope)
            self._spoil(target, scope)
            return
        table = self._table_of(keys[0], scope)
        if table is self.table and len(keys) == 1 and keys[0] in self.imported:
            value = replace(_CHANGED, in_code=True)  # As after `except ImportError`, either can count.
        is_setting = (len(keys) > 1 and keys[0] != "self") or table is not scope.table
        if is_setting and isinstance(value, Unclear):
            value = replace(value, in_code=False)
        for key in map(str, keys[:-1]):
            if isinstance(table.get(key), list):
                table[key] = _CHANGED
                return
            table = _table_in(table, key)
        _put(table, str(keys[-1]), value)

    def _spoil(self, changed: ast.expr, scope: _Scope) -> None:
        """Give up on the innermost table that holds what is changed."""
        first, *rest = _keys(changed)
        table, name = self._table_of(first, scope), str(first)
        for key in rest:
            inner = table.get(name)
            if key is None or not isinstance(inner, dict):
                break
            table, name = inner, key
        if isinstance(table.get(name), dict | list):
            table[name] = replace(_CHANGED, in_code=scope.in_code)

    def _table_of(self, name: str | None, scope: _Scope) -> Table:
        return scope.table if name in scope.own_names else self.table


def _inner(node: _Function | ast.ClassDef, outer: _Scope) -> _Scope:
    names, shared = set(outer.own_names if outer.in_code else ()), set()
    for each in _in_scope(node):
        if isinstance(each, ast.Global):
            shared.update(each.names)
        elif isinstance(each, ast.arg):
            names.add(each.arg)
        elif isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
            names.add(each.id)
    in_code = outer.in_code or not isinstance(node, ast.ClassDef)
    return _Scope(
        table=_table_in(outer.table, node.name), own_names=frozenset(names - shared), in_code=in_code
    )


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, _Function | ast.ClassDef):
            yield from _in_scope(child)


def _keys(node: ast.expr) -> list[str | None]:
    """The way to `a.b["c"]`, with None for a step that is computed."""
    match node:
        case ast.Name(id=name):
            return [name]
        case ast.Attribute(value=outer, attr=name) | ast.Subscript(outer, ast.Constant(value=str(name))):
            return [*_keys(outer), name]
        case ast.Subscript(value=outer):
            return [*_keys(outer), None]
    return [None]


def _words_in(node: ast.AST) -> list[str]:
    """Of a command, as in `["--lr", rate]` or `"--lr 1".split()`."""
    if isinstance(node, ast.Constant):
        return [str(node.value)]
    if isinstance(node, ast.Name | ast.FormattedValue):
        return ["$unknown"]
    return [word for child in ast.iter_child_nodes(node) for word in _words_in(child)]


def _callee(call: ast.Call) -> str:
    return _keys(call.func)[-1] or ""


def _computed(node: ast.expr, scope: _Scope) -> Unclear:
    return Unclear(reason="is computed", text=ast.unparse(node), in_code=scope.in_code)


def _table_in(table: Table, key: str) -> Table:
    """The table at `key`. What was there in its place may have had keys of its own."""
    if isinstance(inner := table.get(key), dict):
        return inner
    fresh: Table = dict(_INHERITED) if key in table else {}
    table[key] = fresh
    return fresh


def _put(table: Table, key: str, value: object) -> None:
    if isinstance(table.get(key), dict) and isinstance(value, dict):
        # Either table may be the one in use, so no key of either is sure.
        inner = _table_in(table, key)
        for name in inner | value | {HIDDEN_KEYS: None}:
            inner[name] = given_twice(inner.get(name), value.get(name))
    elif key in table and table[key] is None and isinstance(value, dict):
        table[key] = replace(_CHANGED, in_code=True)  # As in `engine = None`, before the engine is made.
    else:
        table[key] = given_twice(table[key], value) if key in table else value


def _merge(table: Table, key: str, keywords: Table) -> None:
    for name, value in keywords.items():
        _put(_table_in(table, key), name, value)
