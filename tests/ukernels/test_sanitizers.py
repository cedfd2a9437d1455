"""The library's C under AddressSanitizer and UBSan: every tile that this CPU has, and the entry points."""

from dataclasses import replace

import pytest

import convolutions
import entry_points
from availability import skipping_if_unavailable
from sanitized import SanitizedProgram, build_library
from tilewright import Target
from tools import harness
from tools.harness import Call, machines
from tools.harness.compiling import compile_source

HOST = Target.host()


class SanitizedCaller(entry_points.Caller):
    def __init__(self, target, shared_library):
        super().__init__(target)
        self.shared_library = shared_library

    def program(self, source):
        return SanitizedProgram(self.shared_library, self.target, self.compiled(source))


def check_that_faults_are_caught(caller):
    """Neither fault comes near a guard page, and this CPU would let both pass."""
    source = """
        void misaligned(char *bytes) {
          tw_unpack(bytes + 1, 0, 1, 1, bytes + 8, 0, 1, 1, 1, 1, 1, 1, 1, 1, TW_F32, tw_cpu_data);
        }
        void *malloc(uintptr_t);
        void overflow(void) {
          tw_unpack(malloc(4), 0, 2, 2, malloc(8), 0, 2, 1, 1, 1, 1, 2, 1, 2, TW_F32, tw_cpu_data);
        }"""
    for function, report in [("misaligned", "misaligned address"), ("overflow", "heap-buffer-overflow")]:
        with pytest.raises(harness.Failure, match=report):
            caller.run(source, [Call(function, [entry_points.cpu_data(0)])])


# One test, so that only one worker builds the library.
@pytest.mark.slow
def test_the_library_is_clean(tmp_path):
    with skipping_if_unavailable():
        library = build_library(tmp_path)
    baseline = Target(HOST.arch)
    check_that_faults_are_caught(SanitizedCaller(baseline, library))

    batches = [batch for batch in harness.batches_of(baseline) if batch.how == machines.NATIVE]
    for whole in batches:
        # Each tile takes a different share of its formats.
        shares = (each.formats[at % 3 :: 3] or each.formats for at, each in enumerate(whole.tiles))
        batch = whole.only([replace(each, formats=next(shares)) for each in whole.tiles])
        code = compile_source("trials.ll", batch.module, batch.target, "-w")
        batch.run_in(SanitizedProgram(library, batch.target, code))

    caller = SanitizedCaller(HOST, library)
    for element in caller.library.elements:
        entry_points.check_pack_and_unpack(caller, element)
    for types in entry_points.strided_types(caller.library):
        entry_points.check_strided_and_batch_reduce(caller, types)
    entry_points.check_epilogue(caller)
    entry_points.check_step_lists(caller)
    entry_points.check_conv_nchwc(caller, {5: False})
    for types, out in ("f32f32f32", "f16"), ("u8s8s32", None):
        run = caller.program(convolutions.source(types, out)).run
        convolutions.check_entry_points(caller, run, types, convolutions.layers(25), out)
    entry_points.check_rounding_and_unknown_types(caller)
    entry_points.check_info_and_query(caller, dict.fromkeys(batch.target for batch in batches))
