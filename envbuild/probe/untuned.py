"""Once this is imported, Triton's tuner takes the first variant of a kernel that fits the GPU.

It would compile them all, to compare timings that mean nothing on the simulator. A standby imports it.
"""

from __future__ import annotations

import math
from typing import Any

from triton.runtime.autotuner import Autotuner  # type: ignore[import-not-found]

_UNFIT = [math.inf] * 3
"""The quantiles that Triton gives a variant that cannot be launched."""
_list_variants, _time_variant = Autotuner.prune_configs, Autotuner._bench


def _begin_search(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    tuner.has_found = False
    return _list_variants(tuner, *args, **kwargs)


def _time_until_found(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    if tuner.has_found:
        return _UNFIT
    timings = _time_variant(tuner, *args, **kwargs)
    tuner.has_found = timings != _UNFIT
    return timings


Autotuner.has_found = False
Autotuner.prune_configs, Autotuner._bench = _begin_search, _time_until_found
