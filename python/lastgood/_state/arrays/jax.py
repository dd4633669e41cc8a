"""The adapter for JAX's arrays.

They never change, so a commit holds them in place of a copy, and a restore makes new ones.
A view from `numpy.asarray` keeps a buffer from being donated. On an accelerator, that view is a copy on the host.
"""

import math
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ... import _native
from ..._frameworks import is_jax, loaded_jax
from .. import dtypes
from ..adapters import ArrayAdapter, Stored
from ..decode import Decoder
from ..encode import Encoder, jax_node
from ..memory import Reads
from ..nodes import Node, Path
from ..plan import Plan

# JAX takes over host memory that is aligned to this, and copies any other.
_ALIGNMENT = 64

# The start and the end of each axis.
_Box = tuple[tuple[int, int], ...]


class _Details(NamedTuple):
    is_weak: bool = False
    # For random keys, which are stored as their data: the name of their generator.
    generator: str | None = None


class JaxArrays(ArrayAdapter):
    """Adapts `jax.Array`, and as a place to restore into, `jax.ShapeDtypeStruct`."""

    tags = ("jax.Array",)

    def matches(self, value: Any) -> bool:
        return is_jax(value)

    def obstacle(self, array: Any) -> str | None:
        jax = loaded_jax()
        if isinstance(array, jax.ShapeDtypeStruct):
            return "an abstract array, which has no data"
        if isinstance(array, jax.core.Tracer):
            return "a tracer; call lastgood outside jit"
        return (
            "an array that was deleted or donated; put the step's result in its place" if array.is_deleted() else None
        )

    def dense_obstacle(self, array: Any) -> str | None:
        if obstacle := self.obstacle(array):
            return obstacle
        if not array.is_fully_addressable and not array.is_fully_replicated:
            return "an array that other processes have parts of; give one of its addressable_shards"
        return "an array of random keys; give its key_data" if _generator(array) else None

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        jax, name, generator = loaded_jax(), encoder.new_name(path), _generator(value)
        array = jax.random.key_data(value) if generator else value
        dtype, whole = _stored_dtype(array.dtype), list(array.shape)
        if not array.size:
            encoder.tensors.append((name, dtype, whole, (0, 0), None))
        elif array.is_fully_replicated:
            encoder.add_later(name, dtype, whole, array.addressable_data(0), None)
            encoder.replicated += [] if array.is_fully_addressable else [name]
        elif array.is_fully_addressable and jax.process_count() > 1:
            # The other processes may have other values under this name.
            encoder.add_later(name, dtype, whole, array, None)
        else:
            for shard in (shard for shard in array.addressable_shards if shard.replica_id == 0):
                offsets = [start for start, _ in _box(shard.index, array.shape)]
                encoder.add_later(name, dtype, list(shard.data.shape), shard.data, (whole, offsets))
        return jax_node(("tensor", name), str(array.dtype), bool(getattr(array, "weak_type", False)), generator)

    def stored(self, node: Node, sources: Mapping[str, _native.Tensor]) -> Stored:
        (_, name), dtype, *details = node[1]
        return Stored(self, name, sources[name], dtype, tuple(sources[name].shape), _Details(*details))

    def build(self, stored: Stored, decoder: Decoder) -> Any:
        """Give a NumPy array where the caller wants one on the host. Random keys have no such form."""
        if decoder.device == "cpu" and not stored.details.generator:
            decoder.reads.add(stored.source, host := _empty(stored.shape, stored.dtype))
            return host
        import_module("jax")
        array = _Wanted(stored, None, stored.details, reads := Reads())
        reads.run()
        return array.finish()

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        generator, stored = _generator(live), plan.decoder.stored(node)
        if stored is None:
            # A step counter is a plain number until the first update.
            is_number = type(node) in (bool, int, float) and not live.shape
            return node if is_number else plan.mismatch(path, "an array here, but not in the checkpoint")
        details = stored.details if stored.adapter is self else _Details()
        if details.generator not in (None, generator):
            return plan.mismatch(path, f"the checkpoint has random keys of {details.generator}, and these are not")
        data = loaded_jax().eval_shape(loaded_jax().random.key_data, _abstract(live)) if generator else live
        if (here := (str(data.dtype), tuple(data.shape))) != (there := (stored.dtype, stored.shape)):
            return plan.mismatch(path, f"{dtypes.describe(*here)} here, {dtypes.describe(*there)} in the checkpoint")
        plan.fitted += 1
        details = details._replace(generator=generator)
        return plan.replacement(path, live, lambda reads: _Wanted(stored, _sharding(live), details, reads).finish)


class _Wanted:
    """An array whose boxes on this process are still to be read."""

    def __init__(self, stored: Stored, sharding: Any, details: _Details, reads: Reads) -> None:
        self._shape, self._sharding, self._details = stored.shape, sharding, details
        indices = sharding.addressable_devices_indices_map(stored.shape).values() if sharding else [None]
        self._boxes: dict[_Box, Any] = {}
        for box in {_box(index, stored.shape) for index in indices}:
            shape = [stop - start for start, stop in box]
            self._boxes[box] = _empty(shape, stored.dtype)
            reads.add(stored.source.part([start for start, _ in box], shape), self._boxes[box])

    def finish(self) -> Any:
        jax, boxes, self._boxes = loaded_jax(), self._boxes, {}
        if self._sharding is None:
            array = jax.device_put(*boxes.values())
        else:
            array = jax.make_array_from_callback(self._shape, self._sharding, lambda it: boxes[_box(it, self._shape)])
        if self._details.is_weak:
            convert = import_module("jax.extend.core.primitives").convert_element_type_p
            array = convert.bind(array, new_dtype=array.dtype, weak_type=True, sharding=None)
        return jax.random.wrap_key_data(array, impl=self._details.generator) if self._details.generator else array


def _sharding(live: Any) -> Any:
    """Return where a new array belongs, or None to leave that to JAX, as the live one does."""
    jax = loaded_jax()
    sharding: Any = getattr(live, "sharding", None)
    if isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        mesh = jax.sharding.get_mesh()
        return None if mesh.empty else sharding.update(mesh=mesh)
    return sharding if getattr(live, "committed", True) else None


def _abstract(live: Any) -> Any:
    return loaded_jax().ShapeDtypeStruct(live.shape, live.dtype)


def _generator(array: Any) -> str | None:
    jax = loaded_jax()
    if not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return None
    names: list[str] = []
    jax.eval_shape(lambda key: names.append(str(jax.random.key_impl(key))), _abstract(array))
    return names[0]


def _stored_dtype(dtype: np.dtype[Any]) -> str:
    """The bytes of a type that the store lacks, such as int4, are stored as unsigned integers."""
    return str(dtype) if str(dtype) in dtypes.STORED else f"uint{8 * dtype.itemsize}"


def _box(index: tuple[slice, ...] | None, shape: tuple[int, ...]) -> _Box:
    slices = index or [slice(None)] * len(shape)
    return tuple(axis.indices(length)[:2] for axis, length in zip(slices, shape, strict=True))


def _empty(shape: Any, dtype: str) -> Any:
    kind = dtypes.NUMPY_DTYPES[dtype] if dtype in dtypes.NUMPY_DTYPES else dtypes.of_ml_dtypes(dtype)
    size = math.prod(shape) * kind.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:size].view(kind).reshape(shape)
