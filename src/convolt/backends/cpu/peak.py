"""Measures the most that one core can multiply and add in float32."""

from __future__ import annotations

import ctypes
import timeit
from functools import cache

import numpy as np

from convolt.backends.cpu.codegen import native
from convolt.backends.cpu.codegen.emitter import Emitter, module_texts
from convolt.backends.cpu.codegen.registers import Pointer
from convolt.backends.cpu.target import Target

_CHAINS, _ROUNDS = 12, 1_000_000


@cache
def multiply_add_peak(target: Target) -> float:
    """Operations a second, of independent chains of multiply-adds that never touch memory."""
    e = Emitter(target, ["ptr"])
    memory = Pointer(e.parameters[0])
    places = [memory + chain * target.lanes for chain in range(_CHAINS)]
    factor = memory.load(target.lanes)
    sums = [e.local(place.load(target.lanes)) for place in places]
    with e.loop(_ROUNDS):
        for chain in sums:
            chain.set(factor.multiply_add(factor, chain.get()))
    for place, chain in zip(places, sums, strict=True):
        place.store(chain.get())
    (text,) = module_texts([("peak", e)])
    library = native.Library([native.assemble(text, target)], target)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("peak"))
    numbers = np.zeros(_CHAINS * target.lanes, np.float32)
    seconds = min(timeit.repeat(lambda: function(numbers.ctypes.data), number=1, repeat=30))
    return 2 * _CHAINS * _ROUNDS * target.lanes / seconds
