"""The options that a test's `rdma` markers and its seed give to its fabric."""

from __future__ import annotations

from typing import Any

import pytest

SEED = "_rdma_seed"
"""The fixture that --rdma-seeds varies."""


def options(test: pytest.Item) -> dict[str, Any]:
    """A function's marker overrides that of its class or module, one keyword at a time."""
    merged: dict[str, Any] = {}
    for mark in test.iter_markers("rdma"):
        if mark.args:
            pytest.fail('@pytest.mark.rdma takes only keywords, as in adapter="mlx5"', pytrace=False)
        merged = {**mark.kwargs, **merged}
    if hasattr(test, "callspec") and SEED in test.callspec.params:
        merged.update(seed=test.callspec.params[SEED], chaos=merged.get("chaos") or True)
    return merged
