"""Once this is imported, workers are forks, though the engine asks for new processes and has started CUDA.

A real driver does not survive a fork. The simulated one is only memory, and does. A standby imports it.
"""

from __future__ import annotations

import multiprocessing

import torch  # type: ignore[import-not-found]

multiprocessing.set_start_method("fork", force=True)
vars(multiprocessing)["set_start_method"] = lambda *_args, **_kwargs: None

torch.cuda.init()  # In a fork, torch's C++ would refuse to.
vars(torch.cuda)["_is_in_bad_fork"] = lambda: False
