"""Runs WebAssembly objects in wasmtime."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tools.engine import toolchain

CANARY = bytes([0xA5]) * 256


class Instance:
    """Takes the place of the harness's Program. It gets no imports, so an undefined symbol fails."""

    def __init__(self, code, folder: Path):
        wasmtime = pytest.importorskip("wasmtime")
        (folder / "module.o").write_bytes(code)
        linker = [toolchain.CLANG[0], "wasm-ld", "--no-entry", "--export-all", "-z", "stack-size=1048576"]
        subprocess.run([*linker, "module.o", "-o", "module.wasm"], cwd=folder, check=True)
        self.store = wasmtime.Store()
        module = wasmtime.Module.from_file(self.store.engine, str(folder / "module.wasm"))
        self.exports = wasmtime.Instance(self.store, module, []).exports(self.store)
        self.memory = self.exports["memory"]
        self.turn = 0
        self.heap = self.memory.grow(self.store, 512) << 16

    def call(self, function, arguments):
        # Each array in turn ends where the memory does, so that reading past it traps.
        top, places = self.memory.data_len(self.store), {}
        arrays = [number for number, argument in enumerate(arguments) if isinstance(argument, np.ndarray)]
        self.turn += 1
        for number in np.roll(arrays, self.turn):
            places[number] = top - arguments[number].nbytes
            top = places[number] - len(CANARY) - places[number] % 64
            self.memory.write(self.store, CANARY + arguments[number].tobytes(), places[number] - len(CANARY))
        assert top > self.heap
        words = [int(places.get(number, argument)) for number, argument in enumerate(arguments)]
        result = self.exports[function](self.store, *words)
        for number, place in places.items():
            array = arguments[number]
            framed = bytes(self.memory.read(self.store, place - len(CANARY), place + array.nbytes))
            if array.flags.writeable:
                array.reshape(-1).view(np.uint8)[:] = np.frombuffer(framed[len(CANARY) :], np.uint8)
            assert framed == CANARY + array.tobytes()
        return result

    def run(self, calls, vector_bits=None):
        return [self.call(call.function, call.arguments) for call in calls]
