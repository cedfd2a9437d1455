"""The command that runs a bare-metal program on the vendor's emulator."""

import math
import shlex

from .chip import ARGUMENTS_ADDRESS, MINIONS, MINIONS_IN_A_SHIRE
from .launch import Launch

_CHECKS = "-mem_check -l1_scp_check -tstore_check -vpurf_check -Werror"
_CYCLES = 10_000_000  # where it gives up, unless told otherwise


def command(launch: Launch, elf: str, static: bool) -> str:
    """Runs `sys_emu` with all its checks, on the files `<name>.bin`."""
    minions = min(launch.workers, MINIONS)
    shires = math.ceil(minions / MINIONS_IN_A_SHIRE)
    words = [
        f"sys_emu -elf_load {shlex.quote(elf)}",
        f"-shires {2**shires - 1:#x} -minions {2 ** min(minions, MINIONS_IN_A_SHIRE) - 1:#x}",
    ]
    if launch.workers <= MINIONS:
        words.append("-single_thread")
    for name, address in launch.addresses.items():
        if name != "out" and launch.matrices[name].size:
            words.append(f"-file_load {address:#x},{name}.bin")
    if not static:
        words.append(f"-file_load {ARGUMENTS_ADDRESS:#x},arguments.bin")
    # Given a size of 0, the emulator writes until the disk is full.
    if size := launch.matrices["out"].size:
        words.append(f"-dump_addr {launch.addresses['out']:#x} -dump_size {size} -dump_file out.bin")
    words.append(_CHECKS)
    if launch.most_instructions > _CYCLES:
        words.append(f"-max_cycles {launch.most_instructions}")
    return " ".join(words)
