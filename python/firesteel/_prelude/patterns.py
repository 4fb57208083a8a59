"""The match statement."""

from typing import Any

from firesteel._prelude.basics import MISSING, PYTHON, Arguments, is_subtype, type_name

_SEQUENCE_FLAG, _MAPPING_FLAG, _MATCHES_SELF_FLAG = 1 << 5, 1 << 6, 1 << 22


def is_sequence(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _SEQUENCE_FLAG)


def is_mapping(subject: Any) -> bool:
    return bool(type(subject).__flags__ & _MAPPING_FLAG)


def match_keys(subject: Any, keys: Arguments) -> Arguments | None:
    values, absent = [], object()
    for position, key in enumerate(keys):
        if key in keys[:position]:
            raise ValueError(f"mapping pattern checks duplicate key ({key!r})")
        value = subject.get(key, absent)
        if value is absent:
            return None
        values.append(value)
    return tuple(values)


def match_class(subject: Any, kind: Any, keywords: Arguments, count: int) -> Arguments | None:
    if not is_subtype(type(kind), type):
        raise TypeError(f"called match pattern must be a {'class' if PYTHON >= 12 else 'type'}")
    if not isinstance(subject, kind):
        return None
    names = getattr(kind, "__match_args__", MISSING) if count else ()
    matches_self = names is MISSING and bool(kind.__flags__ & _MATCHES_SELF_FLAG)
    names, label = () if names is MISSING else names, type_name(kind)
    if type(names) is not tuple:
        raise TypeError(f"{label}.__match_args__ must be a tuple (got {type_name(type(names))})")
    allowed = 1 if matches_self else len(names)
    if count > allowed:
        patterns = "positional sub-pattern" + "s" * (allowed != 1)
        raise TypeError(f"{label}() accepts {allowed} {patterns} ({count} given)")
    values, names = [subject] if matches_self else [], names[:count] + keywords
    for position, name in enumerate(names):
        if type(name) is not str:
            raise TypeError(
                f"__match_args__ elements must be strings (got {type_name(type(name))})"
            )
        if name in names[:position]:
            raise TypeError(f"{label}() got multiple sub-patterns for attribute {name!r}")
        value = getattr(subject, name, MISSING)
        if value is MISSING:
            return None
        values.append(value)
    return tuple(values)
