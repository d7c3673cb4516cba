"""Runs TorchAcc's tool from the checkout in $TORCHACC. The package needs a GPU, so its __init__ is passed over."""

import os
import runpy
import sys
import types
from pathlib import Path

package = Path(os.environ["TORCHACC"], "torchacc")
for name in ("", ".dist", ".utils"):
    module = sys.modules[f"torchacc{name}"] = types.ModuleType(f"torchacc{name}")
    module.__path__ = [str(package / name[1:])]
runpy.run_path(str(package / "utils/consolidate_and_reshard_ckpts.py"), run_name="__main__")
