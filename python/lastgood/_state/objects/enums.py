"""The adapter for members of enums. It finds only classes that exist already, and runs none of their code."""

import enum
from typing import Any

from ..adapters import Adapter
from ..decode import Decoder
from ..encode import Encoder, enum_node
from ..nodes import Node, Path, tag_of
from ..plan import Plan


class Enums(Adapter):
    """Stores a member's module, class and name, and a plain value to stand for it if the class is gone."""

    tags = ("enum",)

    def matches(self, value: Any) -> bool:
        return isinstance(value, enum.Enum)

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        plain = value.value if type(value.value) in (bool, int, float, str, bytes) else value.name
        return enum_node(encoder.items([type(value).__module__, type(value).__qualname__, value.name, plain], path))

    def decode(self, node: Node, decoder: Decoder) -> Any:
        module, class_name, name, plain = decoder.value(node[1])
        kind = _find_class(module, class_name)
        member = None if kind is None else _find_member(kind, name, plain)
        if member is None:
            decoder.simplified.add(f"{module}.{class_name}.{name} is not defined here, and was restored as {plain!r}")
        return plain if member is None else member

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        _, class_name, name, plain = plan.decoder.value(node[1]) if tag_of(node) == "enum" else [None] * 4
        if class_name != type(live).__qualname__:
            return plan.decoder.value(node)
        # The live member's class is preferred, since its module may have been renamed.
        member = _find_member(type(live), name, plain)
        return plan.mismatch(path, f"{class_name} has no member {name} here") if member is None else member


def _find_class(module: str, name: str) -> type[enum.Enum] | None:
    """Return the newest class of that name, since a notebook may have defined it more than once."""
    classes: list[Any] = [enum.Enum]
    for kind in classes:
        classes += type.__subclasses__(kind)
    return next((kind for kind in reversed(classes) if (kind.__module__, kind.__qualname__) == (module, name)), None)


def _find_member(kind: type[enum.Enum], name: str | None, plain: Node) -> enum.Enum | None:
    if name is not None and name in kind.__members__:
        return kind.__members__[name]
    if not issubclass(kind, enum.Flag) or type(plain) is not int:
        return None
    try:
        # This is a combination of flags. Calling the class to make it could run a hook of the class's own.
        combined: enum.Enum = vars(enum.Flag)["_missing_"].__func__(kind, plain)
    except ValueError:
        return None
    return combined
