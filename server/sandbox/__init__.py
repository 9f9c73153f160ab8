"""Runs untrusted Python and returns plain values. It knows nothing of games."""

from sparring.server.sandbox.cores import CORES
from sparring.server.sandbox.runner import Limits, Run, Sandbox, SandboxFault
from sparring.server.sandbox.values import Opaque, Printed, Raised, Stopped

__all__ = [
    "CORES",
    "Limits",
    "Opaque",
    "Printed",
    "Raised",
    "Run",
    "Sandbox",
    "SandboxFault",
    "Stopped",
]
