"""Estimates the speed of the contraction's inner loops on llvm-mca's models of CPUs."""
