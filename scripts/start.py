"""Runs the script that its first argument names, without the seconds that Python would spend on garbage.

Importing torch or pandas makes millions of objects that live to the end. By default the collector walks them
again and again, and once more at exit.
"""

import gc
import os
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 50)
    # On CUDA, torch would compile some operations when they are first used, and few compute nodes have a compiler.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    script = Path(__file__).with_name(f"{sys.argv.pop(1)}.py")
    runpy.run_path(str(script), run_name="__main__")
    gc.freeze()
