"""How many compilers an engine may run at once."""

import os

_BYTES_FOR_A_COMPILER = 4 << 30


def jobs_that_fit(cores: int, memory: int) -> int:
    """Build systems start a compiler for each core, whatever the memory."""
    return max(1, min(cores, memory // _BYTES_FOR_A_COMPILER))


def jobs_here() -> int:
    return jobs_that_fit(
        len(os.sched_getaffinity(0)), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )
