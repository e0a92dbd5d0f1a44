"""Put this folder on PYTHONPATH to poison a trainer from outside.

While the file that $NAN_ORDER names holds "RANK COUNT", that rank's generator gives NaN in its next COUNT steps.
"""

import os
import sys
from pathlib import Path

if "vocoderlib.training" in sys.orig_argv and "NAN_ORDER" in os.environ:
    import torch

    def poison(module, inputs, output):
        order = Path(os.environ["NAN_ORDER"])
        if type(module).__name__ != "HifiGan" or not module.training or not order.exists():
            return None
        rank, count = order.read_text().split()
        if rank != os.environ["RANK"]:
            return None
        order.unlink()
        if int(count) > 1:
            order.with_suffix(".next").write_text(f"{rank} {int(count) - 1}")
            order.with_suffix(".next").replace(order)
        return output * torch.nan

    torch.nn.modules.module.register_module_forward_hook(poison)
