"""Attributes, class checks and imports."""

from typing import Any

from firesteel._prelude.basics import (
    MISSING,
    Arguments,
    Function,
    import_natively,
    is_subtype,
    raw_items,
    special,
)
from firesteel._prelude.calls import call_through_descriptor
from firesteel._prelude.consumers import reduce


def has_attribute(owner: Any, name: str, /) -> bool:
    return getattr(owner, name, MISSING) is not MISSING


def vars_of(owner: Any) -> Any:
    attributes = getattr(owner, "__dict__", MISSING)
    if attributes is MISSING:
        raise TypeError("vars() argument must have __dict__ attribute")
    return attributes


def ask_hook(owner: Any, name: str) -> Any:
    return special(owner, "__getattr__")(name)


def read_or_ask_hook(getter: Function, arguments: Arguments, owner: Any, name: str) -> Any:
    value = read_or_default(getter, arguments, MISSING)
    return ask_hook(owner, name) if value is MISSING else value


def read_or_default(getter: Function, arguments: Arguments, default: Any) -> Any:
    try:
        return getter(*arguments)
    except AttributeError:
        return default


def claims_class(kind: type, instance: Any) -> bool:
    claimed = getattr(instance, "__class__", None)
    return claimed is not type(instance) and is_subtype(claimed, kind)


def is_or_claims_subclass(kind: Any, instance: Any) -> Any:
    return kind.__subclasscheck__(instance.__class__) or kind.__subclasscheck__(type(instance))


def is_any_of(check: Function, subject: Any, kinds: Any) -> bool:
    for kind in raw_items(kinds) if is_subtype(type(kinds), tuple) else kinds.__args__:
        if check(subject, kind):
            return True
    return False


def ask_class(check: Any, kind: Any, subject: Any) -> bool:
    return bool(call_through_descriptor(check, kind, subject))


def subscript_class(kind: Any, key: Any) -> Any:
    return kind.__class_getitem__(key)


def get_items(keys: Arguments, owner: Any) -> Any:
    return owner[keys[0]] if len(keys) == 1 else tuple([owner[key] for key in keys])


def get_attributes(paths: Arguments, owner: Any) -> Any:
    found = tuple([reduce(getattr, path.split("."), owner) for path in paths])
    return found[0] if len(paths) == 1 else found


def import_from(module: Any, name: str) -> Any:
    found = getattr(module, name, MISSING)
    return import_natively(module, name) if found is MISSING else found
