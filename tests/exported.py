"""Exports C libraries, each once in a run, and checks their products."""

import fcntl
import hashlib
import os
import subprocess
from pathlib import Path

import numpy as np

from guarded import guarded, laid_out
from products import assert_same, dense_kinds, operand, reference
from tilewright import cli
from tilewright.bench import c_library
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.runtime.dtypes import dtype_of

LIBRARY = library_for(Target.host())
DONE, BAD_SIZE, NO_SCRATCH = range(3)
BAD_TYPE, BAD_ARGUMENT, BAD_WEIGHTS = range(16, 19)
# They have few variants, so that most plans fall back.
SMALL = "--cpu host --types f32f32f32,f64f64f64,u8s8s32 --variants 6"
FUSED = "--cpu host --types u8s8s32 --variants 6 --fuse bias,scale,zero_point,low,high,s8"
FUSED += " --fuse requantize:column:all,relu,s8"
EVERY_TYPE = f"--cpu host --variants 20 --types {','.join(LIBRARY.products)}"
PORTABLE = "--types f32f32f32 --variants 6"


def once(name, *words):
    path = Path(os.environ["TILEWRIGHT_CACHE_DIR"], name)
    # The workers of a run share it.
    with Path(f"{path}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert path.exists() or cli.main(["export", *map(str, words), "-o", str(path)]) == 0
    return path


def exported(options):
    return once(hashlib.sha256(options.encode()).hexdigest()[:16], "--for", "c", *options.split())


def run(*words, status=0, input=None, **variables):
    finished = subprocess.run(
        list(map(str, words)),
        env=os.environ | variables,
        input=input,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert finished.returncode == status, finished.stdout[-2000:] + finished.stderr[-2000:]
    return finished


def pack(library, given, b):
    """Puts weights at an odd address in place of the arguments' rhs."""
    size = library.tw_gemm_weights_size(given.flags, given.n, given.k)
    given.arrays.append(weights := guarded(np.full(size, 0xFF, np.uint8)))
    given.weights, given.rhs = weights.ctypes.data, c_library.matrix(None)
    assert (
        library.tw_gemm_pack_weights(given.flags, given.n, given.k, c_library.matrix(b), given.weights, size)
        == DONE
    )


def in_parts(library, given, count):
    """With just the scratch memory that it asks for."""
    scratch = guarded(np.full(library.tw_gemm_scratch_size(given, count), 0xFF, np.uint8))
    return max(
        library.tw_gemm_part(given, id, count, scratch.ctypes.data, scratch.size) for id in range(count)
    )


# They reach each strategy, edges of tiles, several blocks on each axis, and threads.
SHAPES = [
    *((1, 1, 1), (7, 5, 3), (33, 47, 29), (64, 64, 64), (5, 9, 0), (0, 4, 4), (3, 0, 2)),
    *(
        (1, 700, 300),
        (5, 1100, 260),
        (900, 1, 130),
        (700, 3, 70),
        (1, 1, 20000),
        (40, 530, 1100),
        (530, 270, 330),
        (3, 4200, 1030),
    ),
]
LAYOUTS = ["rows", "rows", "rows", "columns", "columns", "strided", "reversed"]


def check_random_products(library, product, shapes, random):
    """Of any layouts, with batches, addends, weights and either kind of threads.

    Yields the tile of each, if it has one, and what a differential test counts it as.
    """
    for m, n, k in shapes:
        trial = random.integers(1 << 32)
        batch = (int(random.integers(5)),) if m * n * k < 1e6 and random.random() < 0.4 else ()
        has_addend, is_prepacked, shares_rhs, is_in_place, has_parts = random.random(5) < 0.35
        layouts, at = [str(each) for each in random.choice(LAYOUTS, 4)], random.choice(["start", "end"])
        a = laid_out(operand((*batch, m, k), dtype_of(product.lhs), trial), layouts[0], at)
        b = operand((*(() if is_prepacked or shares_rhs else batch), k, n), dtype_of(product.rhs), trial + 1)
        b = laid_out(b, layouts[1], at)
        out = laid_out(operand((*batch, m, n), dtype_of(product.out), trial + 2), layouts[2], at)
        expected, addend = reference(a, b), None
        if has_addend:
            addend = laid_out(operand(out.shape, dtype_of(product.sum), trial + 3), layouts[3], at)
            addend = out if is_in_place and product.out == product.sum else addend
            expected += addend
        given = c_library.arguments_for(product.code, a, b, out, addend)
        if is_prepacked:
            pack(library, given, b)
        given.threads = threads = int(random.integers(1, 4))
        assert (in_parts(library, given, threads) if has_parts else library.tw_gemm(given)) == DONE
        assert_same(out, expected.astype(out.dtype))
        assert layouts[2] != "strided" or not out.size or (_gaps(out) == 1).all()
        tile, kinds = (
            library.tw_gemm_tile(given),
            dense_kinds(product.name, prepacked=is_prepacked, batch=batch),
        )
        yield tile and LIBRARY.tiles[tile.decode()], kinds


def _gaps(strided):
    shape = (*strided.shape[:-1], strided.shape[-1] - 1)
    first = np.lib.stride_tricks.as_strided(strided, (2,), (strided.itemsize,))[1:]
    return np.lib.stride_tricks.as_strided(first, shape, strided.strides)
