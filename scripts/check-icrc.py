#!/usr/bin/env python3
"""Check the ICRC of each RoCEv2 packet in a pcap file of IPv4 over Ethernet, as an adapter would.

Our own receiver cannot see the IPv4 identification, and accepts an ICRC that is right for any. So
only a capture of the real frames shows whether the sender has foreseen the kernel's choice.
"""

import argparse
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

FILE_HEADER, RECORD_HEADER, ETHERNET_HEADER = 24, 16, 14
# What may change on the way: the traffic class, the TTL, both checksums and a byte of the BTH.
MASKED_BYTES = (1, 8, 10, 11, 26, 27, 32)


def ip_packets(capture: bytes) -> Iterator[bytes]:
    at = FILE_HEADER
    while at < len(capture):
        (length,) = struct.unpack_from("=I", capture, at + 8)
        at += RECORD_HEADER + length
        yield capture[at - length + ETHERNET_HEADER : at]


def has_right_icrc(packet: bytes) -> bool:
    masked = bytearray(packet[:-4])
    for at in MASKED_BYTES:
        masked[at] = 0xFF
    return zlib.crc32(b"\xff" * 8 + masked) == int.from_bytes(packet[-4:], "little")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    packets = list(ip_packets(parser.parse_args().capture.read_bytes()))
    wrong = sum(not has_right_icrc(packet) for packet in packets)
    identifications = len({packet[4:6] for packet in packets})
    print(f"{len(packets)} packets, {wrong} wrong, {identifications} identifications")
    return int(wrong > 0 or not packets)


if __name__ == "__main__":
    sys.exit(main())
