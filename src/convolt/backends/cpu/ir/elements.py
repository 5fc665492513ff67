"""How numbers are stored, and the instruction that multiplies them."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from convolt.backends.cpu.ir.sizes import Extent, ceil_div
from convolt.graph import DType, Shape


class Element(NamedTuple):
    """A type in memory. Loads widen it to its type in registers, and stores narrow it again."""

    stored: str
    computed: str
    bytes: int


FLOAT32, INT32 = Element("float", "float", 4), Element("i32", "i32", 4)
UINT16, UINT8 = Element("i16", "i32", 2), Element("i8", "i32", 1)
INT64, ADDRESS = Element("i64", "i64", 8), Element("ptr", "ptr", 8)
BFLOAT16 = Element("i16", "float", 2)

Storage: TypeAlias = DType | Literal["bfloat16"]
ELEMENTS: dict[Storage, Element] = {
    "float32": FLOAT32,
    "bfloat16": BFLOAT16,
    "int32": INT32,
    "uint16": UINT16,
    "uint8": UINT8,
}


class Dot(NamedTuple):
    """A multiply-add instruction, as packing, the microkernel and the cost model see it."""

    intrinsic: str
    operands: str
    depth: int
    """How many neighbouring products each lane sums. Their operands fill one 32-bit word."""
    sums: Element
    per_cycle: float
    latency: int
    """Cycles until its result can be used."""
    fused: bool = True
    """Whether it adds to the sums itself. If not, its products need a register on the way."""
    paired: bool = False
    """Whether two products in three share one multiplication, as `kernels/pairing.py` explains."""

    @property
    def scaled(self) -> bool:
        """Whether each row and column is first scaled and copied."""
        return self.depth > 1 or self.paired

    @property
    def header_rows(self) -> int:
        """A scaled panel starts with a row of scales and, for pairs, one of excesses."""
        return 1 + self.paired

    def panel_words(self, depth: int, width: int) -> int:
        rows = 3 * ceil_div(depth, 3) if self.paired else ceil_div(depth, self.depth)
        return (self.header_rows + rows) * width

    @property
    def operand_bytes(self) -> int:
        return self.sums.bytes // self.depth


FLOAT32_DOT = Dot("fmuladd", "float", 1, FLOAT32, per_cycle=2, latency=4)
PAIRED_DOT = FLOAT32_DOT._replace(per_cycle=2.7, paired=True)
# With VNNI, LLVM joins each of these and the addition after it into one instruction.
AVX512_VNNI_DOT = Dot("x86.avx512.pmaddw.d.512", "i16", 2, INT32, per_cycle=2, latency=5)
AVX_VNNI_DOT = AVX512_VNNI_DOT._replace(intrinsic="x86.avx2.pmadd.wd")
AVX2_DOT = AVX_VNNI_DOT._replace(per_cycle=1.6, latency=1, fused=False)


@lru_cache(maxsize=4096)
def bytes_of(shape: Shape, dtype: Storage) -> Extent:
    return Extent.of(*shape, ELEMENTS[dtype].bytes)
