"""Checks JSON from a disk against its declared type, with the standard library alone."""

from __future__ import annotations

import ast
import dataclasses
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ForwardRef, Literal, TypeVar, Union, cast, get_args, get_origin

Shape = TypeVar("Shape")
_Check = Callable[[Any], None]  # raises ShapeError

_NAMES = {
    bool: "true or false",
    dict: "a mapping",
    float: "a number",
    int: "a whole number",
    list: "a list",
    str: "text",
    type(None): "null",
}


class ShapeError(ValueError):
    """Says where in the value the fault is, and never quotes the value, which may be a secret."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path: list[object] = []

    def __str__(self) -> str:
        place = ".".join(map(str, self.path)) or "it"
        return f"{place} {self.problem}"


def checked(value: object, shape: type[Shape]) -> Shape:
    """`value` itself if it has the shape, which is usually a TypedDict. Else raises ShapeError.

    Keys that the shape lacks are let through, as another release may have written them.
    """
    _check_for(cast(type, shape))(value)
    return cast(Shape, value)


def checked_dataclass(value: object, shape: type[Shape]) -> Shape:
    """The dataclass that `asdict` made `value` from. A field with a default may be missing."""
    return cast(Shape, _built(checked(value, shape), shape))


@cache
def field_types(shape: type) -> dict[str, object]:
    """As typing.get_type_hints, which cannot read `int | None` on Python 3.9."""
    types = {}
    for declarer in reversed(shape.__mro__):
        for name, annotation in getattr(declarer, "__annotations__", {}).items():
            types[name] = _evaluated(annotation, declarer.__module__)
    return types


def _evaluated(annotation: object, module: str) -> Any:
    if isinstance(annotation, ForwardRef):
        module = getattr(annotation, "__forward_module__", None) or module
        annotation = annotation.__forward_arg__
    if not isinstance(annotation, str):
        return annotation
    tree = _SpellUnions().visit(ast.parse(annotation, mode="eval"))
    code = compile(ast.fix_missing_locations(tree), "<annotation>", "eval")
    return eval(code, vars(sys.modules[module]), {"_Union": Union})


class _SpellUnions(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        members = ast.Tuple([self.visit(node.left), self.visit(node.right)], ast.Load())
        return ast.Subscript(ast.Name("_Union", ast.Load()), members, ast.Load())


def _is_typed_dict(shape: object) -> bool:
    return hasattr(shape, "__required_keys__")


@cache
def _check_for(shape: Any) -> _Check:
    origin = get_origin(shape)
    members = get_args(shape)
    if shape in (Any, object):
        return lambda _value: None
    if origin is Literal:
        return _one_of(members)
    if origin is Union:
        return _any_of([_check_for(member) for member in members])
    if origin is list:
        return _list_of(_check_for(members[0]))
    if origin is tuple:
        return _tuple_of(members)
    if origin in (dict, Mapping):
        return _mapping_of(_check_for(members[1]))
    if _is_typed_dict(shape):
        return _record(shape, shape.__required_keys__)
    if isinstance(shape, type) and dataclasses.is_dataclass(shape):
        return _record(shape, _fields_without_default(shape))
    return _plain(type(None) if shape is None else shape)


def _plain(wanted: type) -> _Check:
    name = _NAMES[wanted]
    allowed = (float, int) if wanted is float else (wanted,)

    def check(value: object) -> None:
        if type(value) not in allowed:
            raise ShapeError(f"is {_NAMES.get(type(value), 'something else')}, not {name}")

    return check


def _one_of(choices: tuple[object, ...]) -> _Check:
    def check(value: object) -> None:
        if value not in choices:
            raise ShapeError(f"is none of {', '.join(map(str, choices))}")

    return check


def _any_of(checks: list[_Check]) -> _Check:
    def check(value: object) -> None:
        faults = []
        for check_member in checks:
            try:
                return check_member(value)
            except ShapeError as fault:
                faults.append(fault)
        # The member that the value got furthest into is the one that it was meant to be.
        raise max(faults, key=lambda fault: len(fault.path))

    return check


def _check_part(key: object, value: object, check: _Check) -> None:
    try:
        check(value)
    except ShapeError as fault:
        fault.path.insert(0, key)
        raise


def _list_of(check_item: _Check) -> _Check:
    def check(value: Any) -> None:
        _check_for(list)(value)
        for index, item in enumerate(value):
            _check_part(index, item, check_item)

    return check


def _tuple_of(members: tuple[Any, ...]) -> _Check:
    """JSON stores a tuple as a list."""
    if members[-1] is ...:
        return _list_of(_check_for(members[0]))
    checks = [_check_for(member) for member in members]

    def check(value: Any) -> None:
        _check_for(list)(value)
        if len(value) != len(checks):
            raise ShapeError(f"has {len(value)} items, not {len(checks)}")
        for index, check_item in enumerate(checks):
            _check_part(index, value[index], check_item)

    return check


def _mapping_of(check_item: _Check) -> _Check:
    def check(value: Any) -> None:
        _check_for(dict)(value)
        for key, item in value.items():
            _check_part(key, item, check_item)

    return check


def _record(shape: type, required: frozenset[str]) -> _Check:
    checks = {key: _check_for(member) for key, member in field_types(shape).items()}

    def check(value: Any) -> None:
        _check_for(dict)(value)
        for key, check_field in checks.items():
            if key in value:
                _check_part(key, value[key], check_field)
            elif key in required:
                fault = ShapeError("is missing")
                fault.path.append(key)
                raise fault

    return check


def _fields_without_default(shape: type) -> frozenset[str]:
    names = set()
    for field in dataclasses.fields(shape):
        if field.default is field.default_factory is dataclasses.MISSING:
            names.add(field.name)
    return frozenset(names)


def _built(value: Any, shape: Any) -> Any:
    """A checked value, with a dataclass wherever the shape has one."""
    origin = get_origin(shape)
    members = get_args(shape)
    if value is None:
        return None
    if origin is Union:
        kinds = [member for member in members if member is not type(None)]
        return _built(value, kinds[0]) if len(kinds) == 1 else value
    if origin is list:
        return [_built(item, members[0]) for item in value]
    if origin is dict:
        return {key: _built(item, members[1]) for key, item in value.items()}
    if not (isinstance(shape, type) and dataclasses.is_dataclass(shape)):
        return value
    given = {}
    for name, member in field_types(shape).items():
        if name in value:
            given[name] = _built(value[name], member)
    return shape(**given)
