"""The few verbs that the tests need, as a module and as a program that calls the one it is given."""

from __future__ import annotations

import ctypes
import mmap
import sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any


def _call(name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(ctypes.CDLL("libibverbs.so.1"), name)
    function.restype = result
    return function(*arguments)


def _devices() -> list[c_void_p]:
    count = c_int()
    devices = _call("ibv_get_device_list", POINTER(c_void_p), ctypes.byref(count))
    return [c_void_p(devices[index]) for index in range(count.value)]


def names() -> list[str]:
    return [_call("ibv_get_device_name", c_char_p, device).decode() for device in _devices()]


def open_device() -> c_void_p:
    return c_void_p(_call("ibv_open_device", c_void_p, _devices()[0]))


def alloc_pd() -> c_void_p:
    return c_void_p(_call("ibv_alloc_pd", c_void_p, open_device()))


def fail() -> None:
    """Makes a call that is refused, with an explanation."""
    assert not _call("ibv_create_cq", c_void_p, open_device(), c_int(1 << 30), None, None, c_int(0))


def offend() -> None:
    """Makes a call that works here, and that `strict` objects to."""
    page = mmap.mmap(-1, mmap.PAGESIZE)
    address = c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    region = _call("ibv_reg_mr_iova", c_void_p, alloc_pd(), address, c_size_t(8), c_uint64(1), c_int(0))
    assert _call("ibv_dereg_mr", c_int, c_void_p(region)) == 0


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
