"""Members of enums, by name. Only a class that exists already is found, and none of its code is run."""

import enum
from typing import Any

from .kinds import Node


def describe(member: enum.Enum) -> list[Any]:
    """Return its class's module and name, its own name, and a plain value that can stand for it."""
    kind, value = type(member), member.value
    plain = value if type(value) in (bool, int, float, str, bytes) else member.name
    return [kind.__module__, kind.__qualname__, member.name, plain]


def find_class(module: str, name: str) -> type[enum.Enum] | None:
    """Return the newest class of that name, since a notebook may have defined it more than once."""
    classes: list[Any] = [enum.Enum]
    for kind in classes:
        classes += type.__subclasses__(kind)
    return next((kind for kind in reversed(classes) if (kind.__module__, kind.__qualname__) == (module, name)), None)


def find_member(kind: type[enum.Enum], name: str | None, plain: Node) -> enum.Enum | None:
    if name is not None and name in kind.__members__:
        return kind.__members__[name]
    if not issubclass(kind, enum.Flag) or type(plain) is not int:
        return None
    try:
        # Flags that are combined. Calling the class could run a hook of its own.
        combined: enum.Enum = vars(enum.Flag)["_missing_"].__func__(kind, plain)
    except ValueError:
        return None
    return combined
