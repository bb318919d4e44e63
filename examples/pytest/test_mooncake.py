"""Moves a block of a KV cache with Mooncake's transfer engine, in the test process.

pytest --rdma test_mooncake.py
"""

from __future__ import annotations

import ctypes
import os

from mooncake.engine import TransferEngine

from softverbs import Fabric

SIZE = 1 << 20


def start_engine(memory: ctypes.Array[ctypes.c_char]) -> TransferEngine:
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
    assert engine.register_memory(ctypes.addressof(memory), SIZE) == 0
    return engine


def test_a_block_reaches_the_decoder(rdma: Fabric) -> None:
    # Mooncake uses TCP when it finds no adapter. This rule would then not fire, which fails the test.
    rdma.add_fault("delay,op=write,nth=1,time=1ms")
    block, cache = (
        ctypes.create_string_buffer(os.urandom(SIZE), SIZE),
        ctypes.create_string_buffer(SIZE),
    )
    prefiller, decoder = start_engine(block), start_engine(cache)

    peer = f"127.0.0.1:{decoder.get_rpc_port()}"
    source, target = ctypes.addressof(block), ctypes.addressof(cache)
    assert prefiller.transfer_sync_write(peer, source, target, SIZE) == 0
    assert cache.raw == block.raw
