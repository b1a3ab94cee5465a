"""A mypy plugin that refuses a misspelt key in `.get("key")` and in `"key" in`, on a TypedDict.

mypy lets both pass, as a TypedDict may have further keys. They are how optional keys are read, and
a slip there is silent at run time too.
"""

from collections.abc import Callable
from functools import partial

from mypy.errorcodes import TYPEDDICT_ITEM
from mypy.nodes import ComparisonExpr, StrExpr
from mypy.plugin import MethodContext, Plugin
from mypy.plugins.default import DefaultPlugin
from mypy.types import Type, TypedDictType, UnionType, get_proper_type, get_proper_types

Hook = Callable[[MethodContext], Type]

_READERS = ("typing.Mapping.get", "typing.Mapping.__contains__")


class KnownKeys(Plugin):
    def get_method_hook(self, fullname: str) -> Hook | None:
        if fullname not in _READERS:
            return None
        mypys_own = DefaultPlugin(self.options).get_method_hook(fullname)
        return partial(_require_known_key, mypys_own)


def _require_known_key(mypys_own: Hook | None, call: MethodContext) -> Type:
    key = call.args[0][0] if call.args and call.args[0] else None
    if isinstance(key, StrExpr) and _lacks(call, key.value):
        _report(call, f'The TypedDict has no key "{key.value}"')
    if mypys_own is None:
        return call.default_return_type
    return mypys_own(call)


def _lacks(call: MethodContext, key: str) -> bool:
    mapping = get_proper_type(call.type)
    if not isinstance(mapping, TypedDictType) or key in mapping.items:
        return False
    if not isinstance(call.context, ComparisonExpr):
        return True
    # `in` may tell the members of a union apart, and the hook is called for each member.
    whole = get_proper_type(call.api.get_expression_type(call.context.operands[-1]))
    members = get_proper_types(whole.items) if isinstance(whole, UnionType) else []
    return not any(isinstance(each, TypedDictType) and key in each.items for each in members)


def _report(call: MethodContext, message: str) -> None:
    """Past the filter with which mypy drops all errors while it tries `__contains__`."""
    errors = call.api.msg.errors
    filters = errors._watchers
    errors._watchers = []
    call.api.fail(message, call.context, code=TYPEDDICT_ITEM)
    errors._watchers = filters


def plugin(_version: str) -> type[Plugin]:
    return KnownKeys
