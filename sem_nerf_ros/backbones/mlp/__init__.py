"""The papers' MLPs in plain torch. The fast kernels are tested against `rendering` and `losses`."""
