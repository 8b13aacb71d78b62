"""Turns the simulated device on as soon as care-eval is about to look for one."""

import os
import sys


class AtFirstUse:
    def find_spec(self, name, path=None, target=None):
        if name in ("care_eval.models.devices", "care_eval.models.resources"):
            sys.meta_path.remove(self)
            from support.simulated_cuda import simulated_cuda

            sys.simulated_cuda = simulated_cuda(gigabytes=float(os.environ.get("SIMULATED_GIGABYTES", 80)))
            sys.simulated_cuda.__enter__()


if os.environ.get("CUDA_VISIBLE_DEVICES"):
    sys.meta_path.insert(0, AtFirstUse())
