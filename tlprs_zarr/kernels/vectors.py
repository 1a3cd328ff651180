"""Arrays as LLVM vectors, which it maps onto whatever registers the processor has."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tlprs_zarr.kernels.jit import instruction, kernel

LINE_BYTES = 64


@kernel
def aligned_zeros(count: int, dtype: Any) -> np.ndarray:
    """Zeros in which no vector straddles two cache lines."""
    spare = np.zeros(count + LINE_BYTES, dtype)
    return spare[-np.int64(spare.ctypes.data) % LINE_BYTES // spare.itemsize :][:count]


class Vectors:
    """Generates the loads and stores of one array. Places count its items, in C order."""

    def __init__(self, context: Any, builder: Any, kind: Any, array: Any) -> None:
        self._builder, self._bits = builder, kind.dtype.bitwidth
        self._data = context.make_array(kind)(context, builder, array).data

    def address(self, *terms: Any) -> Any:
        """Of the item at the sum of some LLVM values and Python numbers."""
        address = self._data
        for term in terms:
            address = self._builder.gep(address, [as_index(term)])
        return address

    def load(self, kind: Any, *terms: Any) -> Any:
        address = self._builder.bitcast(self.address(*terms), kind.as_pointer())
        return self._builder.load(address, align=self._bits // 8)

    def store(self, value: Any, *terms: Any) -> None:
        address = self._builder.bitcast(self.address(*terms), value.type.as_pointer())
        self._builder.store(value, address, align=self._bits // 8)


def arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """An instruction's arguments, with each array as `Vectors`."""
    return [
        Vectors(context, builder, kind, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def vector(lanes: int, bits: int) -> Any:
    return ir.VectorType(ir.IntType(bits), lanes)


def each(like: Any, number: int) -> Any:
    """A constant vector of another's type."""
    return like.type([number] * like.type.count)


def take(builder: Any, lanes: Any, first: Any, second: Any = None) -> Any:
    """Some lanes of one vector, or of two that are laid end to end."""
    order = list(lanes)
    return builder.shuffle_vector(first, second or first, vector(len(order), 32)(order))


def as_index(term: Any) -> Any:
    return ir.IntType(64)(term) if isinstance(term, int) else term


@instruction
def lowest_bit(context: Any, bits: Any) -> Any:
    """The place of a word's lowest set bit; 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(bits), generate


@instruction
def fetch_ahead(context: Any, array: Any, place: Any) -> Any:
    """Start to bring an item into the second-level cache. A place beyond the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, place = arrays(context, builder, signature, arguments)
        address = builder.bitcast(array.address(place), cgutils.voidptr_t)
        for_reading_data = [cgutils.int32_t(flag) for flag in (0, 2, 1)]
        hint = [address, *for_reading_data]
        kind = ir.FunctionType(ir.VoidType(), [one.type for one in hint])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), hint)

    return types.void(array, types.int64), generate
