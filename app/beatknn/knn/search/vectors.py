"""Explicit vector code for numba kernels.

numba's auto-vectoriser cannot keep a tile in registers, sort or compress. A function under `@vectorised` runs
once, at compile time, and its arithmetic on `Value`s emits LLVM's portable vector instructions, which LLVM
lowers to whatever the processor has. Arrays must be C-contiguous, and nothing is bounds-checked.

As in processors' manuals, a *lane* is one of the numbers that a vector holds side by side.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import reduce
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from beatknn.jit import Function, kernel

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)

_builder: ContextVar[Any] = ContextVar("builder")
_features: ContextVar[str] = ContextVar("features")


def _bits(element: Any) -> int:
    return 32 if element == F32 else 64 if element == F64 else int(element.width)


def _call(name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    builder = _builder.get()
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _operator(on_integers: str, on_floats: str = "") -> Callable[["Value", "Value | float"], "Value"]:
    def apply(left: "Value", right: "Value | float") -> "Value":
        emit = getattr(_builder.get(), on_floats if left.is_float else on_integers)
        return Value(emit(left.raw, left.like(right).raw))

    return apply


def _comparison(sign: str) -> Callable[["Value", "Value | float"], "Value"]:
    def apply(left: "Value", right: "Value | float") -> "Value":
        emit = _builder.get().fcmp_ordered if left.is_float else _builder.get().icmp_signed
        return Value(emit(sign, left.raw, left.like(right).raw))

    return apply


class Value:
    """A number or a vector of numbers. The right operand is converted to the type of the left."""

    def __init__(self, raw: Any) -> None:
        self.raw = raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element = raw.type.element if self.lanes else raw.type
        self.is_float = self.element in (F32, F64)
        self.width = _bits(self.element)

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("sdiv", "fdiv")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")
    differs = _comparison("!=")

    def __invert__(self) -> "Value":
        return Value(_builder.get().not_(self.raw))

    def __abs__(self) -> "Value":
        return self._builtin("fabs")

    def _shaped(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def _builtin(self, name: str, *others: "Value | float") -> "Value":
        suffix = f"{f'v{self.lanes}' if self.lanes else ''}{'f' if self.is_float else 'i'}{self.width}"
        arguments = [self.like(other).raw for other in others]
        return Value(_call(f"llvm.{name}.{suffix}", self.raw.type, self.raw, *arguments))

    def like(self, other: "Value | float") -> "Value":
        if not isinstance(other, Value):
            return constant(self.element, other, self.lanes)
        other = other.to(self.element)
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def splat(self, lanes: int) -> "Value":
        empty = ir.VectorType(self.element, lanes)(ir.Undefined)
        return Value(_builder.get().insert_element(empty, self.raw, I32(0))).shuffle([0] * lanes)

    def to(self, element: Any) -> "Value":
        """Converts between float widths, between integer widths, or from integer to float."""
        if element == self.element:
            return self
        builder, wider = _builder.get(), _bits(element) > self.width
        if self.is_float:
            convert = builder.fpext if wider else builder.fptrunc
        else:
            convert = builder.sitofp if element in (F32, F64) else builder.sext if wider else builder.trunc
        return Value(convert(self.raw, self._shaped(element)))

    def as_number(self) -> "Value":
        """A vector of truths as 0.0 or 1.0. For a single truth, LLVM may make a branch of it."""
        return Value(_builder.get().uitofp(self.raw, self._shaped(F64)))

    def reinterpret(self) -> "Value":
        """The same bits as integers if they are floats, and the other way round."""
        element = ir.IntType(self.width) if self.is_float else F32 if self.width == 32 else F64
        return Value(_builder.get().bitcast(self.raw, self._shaped(element)))

    def sqrt(self) -> "Value":
        return self._builtin("sqrt")

    def polynomial(self, coefficients: Sequence[float]) -> "Value":
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.times_plus(self, coefficient)
        return total

    def exp2(self) -> "Value":
        """By series, to about the last digit. The result must be a normal number."""
        fraction_bits, bias, terms = (23, 127, 7) if self.width == 32 else (52, 1023, 13)
        # Adding this leaves the nearest integer in the lowest bits.
        shifter = 1.5 * 2.0**fraction_bits
        shifted = self + shifter
        scale = ((shifted.reinterpret() + bias) << fraction_bits).reinterpret()
        series = [math.log(2) ** i / math.factorial(i) for i in range(terms)]
        return (self - (shifted - shifter)).polynomial(series) * scale

    def times_plus(self, factor: "Value | float", addend: "Value | float") -> "Value":
        return self._builtin("fmuladd", factor, addend)

    def min(self, other: "Value | float") -> "Value":
        """`other`, if either is NaN; so does `max`."""
        return (self < other).choose(self, other)

    def max(self, other: "Value | float") -> "Value":
        return (self > other).choose(self, other)

    def choose(self, if_true: "Value", if_false: "Value | float") -> "Value":
        return Value(_builder.get().select(self.raw, if_true.raw, if_true.like(if_false).raw))

    def shuffle(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by `other`."""
        order = ir.VectorType(I32, len(picks))([I32(pick) for pick in picks])
        return Value(_builder.get().shuffle_vector(self.raw, (other or self).raw, order))

    def registers(self) -> list["Value"]:
        """A long vector in parts of `register_lanes`."""
        lanes = register_lanes(self.width)
        return [self.shuffle(range(at, at + lanes)) for at in range(0, self.lanes, lanes)]

    def reduce(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        if self.lanes == 1:
            return Value(_builder.get().extract_element(self.raw, I32(0)))
        half = self.lanes // 2
        return combine(self.shuffle(range(half)), self.shuffle(range(half, self.lanes))).reduce(combine)

    def bitmask(self) -> "Value":
        """A vector of truths as one integer, the first lane in the lowest bit."""
        builder = _builder.get()
        return Value(builder.zext(builder.bitcast(self.raw, ir.IntType(self.lanes)), I64))

    def count_ones(self) -> "Value":
        return self._builtin("ctpop")

    def lowest_one(self) -> "Value":
        return Value(_builder.get().cttz(self.raw, ir.IntType(1)(0)))


def constant(element: Any, number: float, lanes: int = 0) -> Value:
    scalar = element(float(number) if element in (F32, F64) else int(number))
    return Value(ir.VectorType(element, lanes)([scalar] * lanes) if lanes else scalar)


def register_lanes(bits: int) -> int:
    """How many numbers of this size fill a register. A comparison of longer vectors takes far more instructions."""
    return (512 if "+avx512f" in _features.get() else 256) // bits


def bitmask_of(truths: Sequence[Value]) -> Value:
    """`Value.bitmask` of several vectors, one after another."""
    return reduce(lambda low, high: low | high, (part.bitmask() << at * part.lanes for at, part in enumerate(truths)))


def lane_numbers(lanes: int) -> Value:
    return Value(ir.VectorType(I32, lanes)([I32(lane) for lane in range(lanes)]))


def swap_bit(vectors: list[Value], vector_bit: int, lane_bit: int) -> None:
    """Moves elements so that a bit of their vector's number and a bit of their lane's number change places."""
    lanes = len(vectors)
    for i in range(lanes):
        if not i & vector_bit:
            one, other = vectors[i], vectors[i | vector_bit]
            picks = [(lane & ~lane_bit) + (lanes if lane & lane_bit else 0) for lane in range(lanes)]
            vectors[i] = one.shuffle(picks, other)
            vectors[i | vector_bit] = one.shuffle([pick + lane_bit for pick in picks], other)


def transpose(square: list[Value]) -> None:
    for bit in range(len(square).bit_length() - 1):
        swap_bit(square, 1 << bit, 1 << bit)


def _lanes_of_ones(byte: Value) -> Value:
    """The positions of a byte's ones, in the first of eight lanes, from a table."""
    entries = [sum(lane << 4 * i for i, lane in enumerate(n for n in range(8) if b >> n & 1)) for b in range(256)]
    module = _builder.get().module
    table = module.globals.get("lanes_of_ones") or cgutils.global_constant(
        module, "lanes_of_ones", ir.ArrayType(I32, 256)(entries)
    )
    entry = Memory(_builder.get().bitcast(table, I32.as_pointer()), I32).load(byte)
    return (entry.splat(8) >> lane_numbers(8) * 4) & 7


def _index(number: Value | int) -> Any:
    return constant(I64, 0).like(number).raw


class Memory:
    """The elements of an array from some position on."""

    def __init__(self, pointer: Any, element: Any, shape: Sequence[Value] = ()) -> None:
        self._pointer, self._element, self.shape = pointer, element, shape

    @classmethod
    def at_address(cls, address: Value, element: Any) -> "Memory":
        return cls(_builder.get().inttoptr(address.raw, element.as_pointer()), element)

    def __add__(self, offset: Value | int) -> "Memory":
        return Memory(_builder.get().gep(self._pointer, [_index(offset)]), self._element)

    def row(self, index: Value) -> "Memory":
        for length in self.shape[1:]:
            index = length * index
        return self + index

    def _typed(self, at: Value | int, kind: Any) -> Any:
        return _builder.get().bitcast((self + at)._pointer, kind.as_pointer())

    def load(self, at: Value | int = 0, lanes: int = 0) -> Value:
        kind = ir.VectorType(self._element, lanes) if lanes else self._element
        return Value(_builder.get().load(self._typed(at, kind), align=1))

    def load_first(self, count: Value, lanes: int) -> Value:
        """Zero from lane `count` on, where memory is not touched."""
        zeros = constant(self._element, 0, lanes).raw
        loaded = Variable(Value(zeros))
        with when(count >= lanes):
            loaded.value = self.load(0, lanes)
        with when(count < lanes):  # a masked load is slow on some processors
            name, wanted = f"llvm.masked.load.v{lanes}f{_bits(self._element)}.p0", lane_numbers(lanes).to(I64) < count
            loaded.value = Value(_call(name, zeros.type, self._typed(0, zeros.type), I32(1), wanted.raw, zeros))
        return loaded.value

    def prefetch(self, at: Value | int) -> None:
        """A hint, harmless at any address."""
        _call("llvm.prefetch.p0", ir.VoidType(), self._typed(at, ir.IntType(8)), I32(0), I32(2), I32(1))

    def store(self, at: Value | int, value: Value) -> None:
        value = value.to(self._element)
        _builder.get().store(value.raw, self._typed(at, value.raw.type), align=1)

    def store_packed(self, at: Value, value: Value, wanted: Value) -> None:
        """Stores the wanted ones of a register's 32-bit lanes side by side; the rest of its length is scratch."""
        if "+avx512f" in _features.get():
            name = f"llvm.x86.avx512.mask.compress.v16{'f' if value.is_float else 'i'}32"
            self.store(at, Value(_call(name, value.raw.type, value.raw, value.like(0).raw, wanted.raw)))
            return
        mask = wanted.bitmask()
        if "+avx2" in _features.get():
            name = "llvm.x86.avx2.permps" if value.is_float else "llvm.x86.avx2.permd"
            self.store(at, Value(_call(name, value.raw.type, value.raw, _lanes_of_ones(mask).raw)))
            return
        for lane in range(value.lanes):
            self.store(at, Value(_builder.get().extract_element(value.raw, I32(lane))))
            at = at + ((mask >> lane) & 1)


class Variable:
    """A value that changes in a loop or a branch."""

    def __init__(self, initial: Value) -> None:
        self._slot = cgutils.alloca_once(_builder.get(), initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(_builder.get().load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        _builder.get().store(new.raw, self._slot)


def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    """A loop at run time; `range` unrolls at compile time."""
    with cgutils.for_range_slice(_builder.get(), _index(start), _index(stop), I64(step)) as (index, _):
        yield Value(index)


def when(condition: Value) -> Any:
    return _builder.get().if_then(condition.raw)


def _wrap(context: Any, builder: Any, kind: Any, raw: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, raw)
        shape = [Value(length) for length in cgutils.unpack_tuple(builder, array.shape)]
        return Memory(array.data, context.get_data_type(kind.dtype), shape)
    if isinstance(kind, types.BaseNamedTuple):
        fields = zip(kind.fields, kind.types, cgutils.unpack_tuple(builder, raw), strict=True)
        return SimpleNamespace(**{name: _wrap(context, builder, *field) for name, *field in fields})
    return Value(raw)


def vectorised(returns: str = "void") -> Callable[[Callable[..., Value | None]], Callable[..., Any]]:
    """Makes a function callable from kernels. It gets arrays as `Memory`, and numbers as `Value`."""

    def decorate(function: Callable[..., Value | None]) -> Callable[..., Any]:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            _builder.set(builder)
            _features.set(context.codegen().magic_tuple()[2])
            pairs = zip(signature.args, arguments, strict=True)
            result = function(*(_wrap(context, builder, *pair) for pair in pairs))
            return context.get_dummy_value() if result is None else result.raw

        def resolve(_context: Any, *kinds: Any) -> Any:
            return getattr(types, returns)(*kinds), generate

        names = ["context", *inspect.signature(function).parameters]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(resolve)["__signature__"] = inspect.Signature(parameters)
        resolve.__name__ = function.__name__
        compiled: Callable[..., Any] = intrinsic(resolve)
        return compiled

    return decorate


@vectorised("int64")
def lowest_one(mask: Value) -> Value:
    return mask.lowest_one()


def aligned(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    """Zeros that start on a cache line: a vector that straddles two takes twice as long to load."""
    size = math.prod(shape)
    spare = np.zeros(size + 64, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + size].reshape(shape)


def bare_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so counts no references."""
    # Inlined into other kernels: a call would copy every field of its named tuples.
    return kernel(_nrt=False, forceinline=True)(function)
