"""Runs Torch code on tensors that have no data.

Torch's meta kernels give each result's layout at the example's sizes. The canonical rules give
its value and its symbolic shape, so Torch's own symbolic shapes, which assume that no size is 1,
are not involved.
"""
