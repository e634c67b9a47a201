"""Imports a user's function, and finds the code that it rests on."""

import ast
import contextlib
import copyreg
import dis
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import sys
import sysconfig
import textwrap
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from shardmill.errors import UsageError

_OURS = ("shardmill", "beam_pipeline", "trainer")
_SOURCE = "_shardmill_source"
_PLAIN = (str, bytes, int, float, complex, range, slice, os.PathLike, np.generic, types.NoneType)


def imported(name: str, folders: Sequence[str]) -> Callable[..., Any]:
    """Returns module:function or file.py:function as its file now has it. It may raise anything."""
    place, _, function = name.rpartition(":")
    is_file, usual_path = place.endswith(".py"), sys.path[:]
    sys.path[:0] = [os.path.dirname(place)] if is_file else folders
    try:
        importlib.invalidate_caches()
        spec = None if is_file or place == "__main__" else importlib.util.find_spec(place)
        path = place if is_file else spec and spec.origin
        if path and path.endswith(".py"):
            module = _executed(Path(place).stem if is_file else place, path, Path(path).read_bytes())
        else:
            module = importlib.import_module(place)
    finally:
        sys.path[:] = usual_path
    return functools.reduce(getattr, function.split("."), module)  # type: ignore[return-value]


@functools.cache
def _executed(name: str, path: str, source: bytes) -> types.ModuleType:
    """Python's own import would keep a module whose file has been edited since."""
    spec = importlib.util.spec_from_file_location(name, path)
    module, earlier = importlib.util.module_from_spec(spec), sys.modules.get(name)  # type: ignore[arg-type]
    sys.modules[name] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    finally:
        if earlier and not _is_a_users(earlier):
            sys.modules[name] = earlier
    return module


class Code:
    """A function with the user's own functions, classes and constants that it refers to. Comments do not count."""

    def __init__(self, function: Callable[..., Any], opaque: type | tuple[()] = ()) -> None:
        """Of an object of the `opaque` type, only the class counts."""
        self._opaque = opaque
        self.functions: list[types.FunctionType] = []
        self.modules: set[types.ModuleType] = set()  # The user's own, which a worker may not have.
        self.files: dict[tuple[str, int], str] = {}  # By `place_of` each function, which loses its file when pickled.
        self._home, self._seen = getattr(getattr(function, "func", function), "__module__", None), dict[int, object]()
        self.hash = xxhash.xxh3_64_hexdigest("\0".join(self._described(function, ())).encode())

    def _described(self, value: Any, attributes: Collection[str]) -> Iterator[str]:
        """`attributes` are the names that the referring code uses, and so those that count of a module."""
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield f"{value.shape} {xxhash.xxh3_64_hexdigest(value.tobytes())}"
        elif isinstance(value, types.ModuleType):
            for name in sorted(vars(value).keys() & attributes) if self._is_own(value.__name__) else ():
                yield from self._described(vars(value)[name], set(attributes) - {name})
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            yield from self._of_object(value)

    def _of_object(self, value: Any) -> Iterator[str]:
        names: set[str] = set()
        if isinstance(value, dict | list | tuple | set | frozenset):
            items = value.items() if isinstance(value, dict) else value
            inner = list(items) if isinstance(value, list | tuple) else sorted(items, key=repr)
        elif isinstance(value, functools.partial):
            inner = [value.func, value.args, value.keywords]
        elif isinstance(value, types.MethodType):
            inner = [value.__func__, value.__self__]
        elif isinstance(value, types.FunctionType) and self._is_own(value.__globals__.get("__name__")):
            self.functions.append(value)
            names = _names(value.__code__)
            self.files[place_of(value.__code__)] = value.__code__.co_filename
            inner = [_source(value), value.__defaults__, value.__kwdefaults__]
            inner += [value.__globals__[name] for name in sorted(names & value.__globals__.keys())]
            inner += [cell.cell_contents for cell in value.__closure__ or ()]
        elif isinstance(value, type) and self._is_own(value.__module__):
            members = (one for name, one in vars(value).items() if not name.startswith("__") or callable(one))
            inner = [*value.__bases__, *members]
        elif isinstance(value, property | functools.cached_property):
            inner = [value.fget if isinstance(value, property) else value.func]
        elif isinstance(value, type) or inspect.isroutine(value):
            inner = [getattr(value, "__name__", ""), getattr(value, "__wrapped__", None)]
        else:
            inner = [type(value)] if isinstance(value, self._opaque) else _contents(value)
        for one in inner:
            yield from self._described(one, names)

    def _is_own(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "")
        is_own = module_name in (self._home, "__main__") or (module is not None and _is_a_users(module))
        if is_own and module and _is_a_users(module):
            self.modules.add(module)
        return is_own


def _contents(value: Any) -> list[Any]:
    """Returns what pickle would keep of an object, or else only its type."""
    try:
        reduced = copyreg.dispatch_table.get(type(value), lambda one: one.__reduce_ex__(4))(value)
    except Exception:  # Each kind of object fails in a way of its own.
        reduced = ()
    pieces = (
        [reduced] if isinstance(reduced, str) else [list(one) if isinstance(one, Iterator) else one for one in reduced]
    )
    return [type(value), getattr(value, "__wrapped__", None), *pieces[1:]]


def refuse_own_imports(function: types.FunctionType) -> None:
    """Such a module could neither be hashed nor be sent to the workers."""
    folders = [os.path.dirname(function.__code__.co_filename), os.getcwd(), *sys.path]
    for name in (one.argval for one in dis.get_instructions(function) if one.opname == "IMPORT_NAME"):
        spec = importlib.machinery.PathFinder.find_spec(top := name.partition(".")[0], folders)
        if spec and spec.origin and is_a_users_file(spec.origin) and top not in _OURS:
            raise UsageError(
                f"The function {function.__name__} imports your module {name}. Import it at the top instead."
            )


def place_of(code: types.CodeType) -> tuple[str, int]:
    """Returns a function's name and its first line."""
    return code.co_name, code.co_firstlineno


def is_a_users_file(path: str) -> bool:
    """Whether some code is neither Python's own nor that of an installed package."""
    return not ("-packages/" in path or path.startswith((sysconfig.get_path("stdlib"), "<frozen")))


def _is_a_users(module: types.ModuleType) -> bool:
    path = getattr(module, "__file__", None) or ""
    return path.endswith(".py") and is_a_users_file(path) and module.__name__.partition(".")[0] not in _OURS


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(one) for one in code.co_consts if isinstance(one, types.CodeType)))


def _source(function: types.FunctionType) -> str:
    """A function that was typed at a prompt has no source, and a lambda has none of its own."""
    code = function.__code__
    if code.co_name != "<lambda>":
        with contextlib.suppress(OSError, SyntaxError):
            # Unpickling in this process replaces the methods of a class by ones without a file, but keeps this.
            vars(function)[_SOURCE] = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    return vars(function).get(_SOURCE) or _compiled(code)


def _compiled(value: Any) -> str:
    if isinstance(value, types.CodeType):
        return repr([value.co_code, value.co_names, list(map(_compiled, value.co_consts))])
    return repr(sorted(map(repr, value)) if isinstance(value, frozenset) else value)
