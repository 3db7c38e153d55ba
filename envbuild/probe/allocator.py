"""Once this is imported, Triton has an allocator for the workspace of its kernels.

torch.compile sets one as it runs any kernel, and some of an engine's own kernels count on that.
A standby imports it.
"""

from __future__ import annotations

import torch  # type: ignore[import-not-found]
import triton  # type: ignore[import-not-found]

triton.set_allocator(lambda size, _alignment, _stream: torch.empty(size, dtype=torch.int8, device="cuda"))
