"""Sessions, their variables and their stashes."""

from __future__ import annotations

from typing import Any

from . import _native, _state
from ._arguments import name_of, whole
from ._errors import NotFoundError, UsageError
from ._results import Variable

Key = int | tuple[int, int]


class Space:
    """A read-only view of the variables and the stash of a session or a snapshot.

    Tensors come back as new NumPy arrays, or as torch tensors where NumPy lacks their dtype.
    """

    def __init__(self, source: _native.Space | _native.Session) -> None:
        self._source = source

    def _space(self) -> _native.Space:
        return self._source if isinstance(self._source, _native.Space) else self._source.space()

    def get(self, variable: str | Key) -> Any:
        """Return a variable by its name, id or (node, index); None for a missing one or a placeholder."""
        return _read(self._space().get(_lookup(variable)))

    def variables(self) -> list[Variable]:
        """List the variables, by key."""
        return [
            Variable(key=key, name=name, dtype=tensor.dtype, shape=tuple(tensor.shape), size_bytes=tensor.size)
            if tensor
            else Variable(key=key, name=name, dtype=None, shape=None, size_bytes=0)
            for key, name, tensor in self._space().variables()
        ]

    def state_dict(self, key: str) -> dict[str, Any]:
        """Return the tensors of the committed `state[key]` as torch tensors, for `load_state_dict`.

        Tied weights appear once, under their first name.
        """
        named = [(name, tensor) for _, name, tensor in reversed(self._space().variables()) if name and tensor]
        found = {name.removeprefix(f"{key}/"): tensor for name, tensor in named if name.startswith(f"{key}/")}
        if not found:
            known = ", ".join(dict.fromkeys(name.split("/")[0] for name, _ in named)) or "none yet; commit first"
            raise NotFoundError(f"there are no tensors under {key!r}; the keys with tensors are: {known}")
        return {name: _state.read_tensor(tensor, as_torch=True) for name, tensor in found.items()}

    def extract(self, node: int, name: str) -> Any:
        """Return an entry of the stash, or None, and leave it there."""
        return _read(self._space().extract(_node(node), name_of(name, "a name")))

    def stash(self) -> list[tuple[int, str]]:
        """List the stash's nodes and names."""
        return self._space().stash()


class Session(Space):
    """A live variable space. As a context manager, it ends with its block."""

    def __init__(self, sessions: _native.Sessions, session: _native.Session) -> None:
        super().__init__(session)
        self._sessions = sessions
        self._session = session

    @property
    def id(self) -> int:
        """Its id; the base has 0."""
        return self._session.id

    def put(self, variable: str | Key, tensor: Any, *, name: str | None = None) -> tuple[int, int]:
        """Copy an array or tensor into a variable, and return its key. A new name gets a new external id."""
        dense, _owner = _state.dense(tensor, str(variable))
        if name is None:
            return self._session.put(_lookup(variable), dense)
        if isinstance(variable, str):
            raise UsageError("give a key with `name`, or the name alone")
        self._session.put_named(_key(variable), name_of(name, "a name"), dense)
        return _key(variable)

    def placeholder(self, key: Key, *, name: str | None = None) -> None:
        """List a variable that awaits a value."""
        self._session.placeholder(_key(key), None if name is None else name_of(name, "a name"))

    def remove(self, variable: str | Key) -> bool:
        """Drop a variable, and return whether there was one."""
        return self._session.remove(_lookup(variable))

    def store(self, node: int, name: str, tensor: Any) -> None:
        """Copy an array or tensor into the stash."""
        dense, _owner = _state.dense(tensor, name)
        self._session.store(_node(node), name_of(name, "a name"), dense)

    def clear_stash(self) -> None:
        """Empty the stash."""
        self._session.clear_stash()

    def snapshot(self) -> int:
        """Store the current variables and stash permanently, and return its id."""
        return self._session.snapshot()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.id in self._sessions.live():
            self._sessions.end(self.id)


class Sessions:
    """A run's sessions. Each starts as a copy of the base, which holds the last committed tensors."""

    def __init__(self, sessions: _native.Sessions) -> None:
        self._sessions = sessions

    @property
    def base(self) -> Session:
        """The base space."""
        return self.get(0)

    def start(self) -> Session:
        """Start a session, and bind it to this thread. No tensor is copied."""
        return Session(self._sessions, self._sessions.start())

    def resume(self, id: int) -> Session:
        """Bind a live session to this thread."""
        return Session(self._sessions, self._sessions.resume(whole(id, "a session's id")))

    def current(self) -> Session:
        """Return the session that is bound to this thread."""
        return Session(self._sessions, self._sessions.current())

    def get(self, id: int) -> Session:
        """Return a live session, from any thread."""
        return Session(self._sessions, self._sessions.get(whole(id, "a session's id")))

    def end(self, id: int) -> None:
        """End a session. Nothing is merged back, and its snapshots stay readable."""
        self._sessions.end(whole(id, "a session's id"))

    def live(self) -> list[int]:
        """List the ids of the live sessions."""
        return self._sessions.live()

    def snapshot(self, id: int) -> Space:
        """Read a snapshot."""
        return Space(self._sessions.snapshot(whole(id, "a snapshot's id")))


def _read(tensor: _native.Tensor | None) -> Any:
    return None if tensor is None else _state.read_tensor(tensor, as_torch=False)


def _node(node: int) -> int:
    return whole(node, "a node", least=-(2**63))


def _key(key: Key) -> tuple[int, int]:
    if isinstance(key, tuple) and len(key) != 2:
        raise UsageError(f"a variable's key is an id or (node, index), not {key!r}")
    node, index = key if isinstance(key, tuple) else (key, 0)
    return _node(node), whole(index, "an index", most=2**32 - 1)


def _lookup(variable: str | Key) -> str | tuple[int, int]:
    return name_of(variable, "a name") if isinstance(variable, str) else _key(variable)
