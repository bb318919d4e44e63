"""Drives the softverbs command, which runs RDMA programs without the hardware."""

from softverbs.command import Error
from softverbs.fabric import Fabric, Report

__all__ = ["Error", "Fabric", "Report"]
