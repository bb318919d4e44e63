//! Memory regions and the check that guards every access to one (IBA 10.6).

use crate::ids::{PdId, Qpn};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 1 << 1;
        const REMOTE_READ = 1 << 2;
        const REMOTE_ATOMIC = 1 << 3;
        const MW_BIND = 1 << 4;
        const ZERO_BASED = 1 << 5;
        const ON_DEMAND = 1 << 6;
        const HUGETLB = 1 << 7;
        const FLUSH_GLOBAL = 1 << 8;
        const FLUSH_PERSISTENT = 1 << 9;
        /// Hints that an adapter may ignore, relaxed ordering among them.
        const OPTIONAL = 0x3ff << 20;
    }
}

impl Access {
    pub const RELAXED_ORDERING: Self = Self::from_bits_retain(1 << 20);
    pub const REMOTE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_READ).union(Self::REMOTE_ATOMIC);
}

/// What a key stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegionKind {
    Memory,
    /// Every address reads as zero and forgets what is written. The zeros are at `address`, and
    /// writes go to `iova`; both have room for `len` bytes.
    Null,
    /// A window of type 1, which serves every QP of its domain.
    Window,
    /// A window of type 2, which serves the QP that bound it.
    WindowOf(Qpn),
}

/// A registered range of a process's memory, or a window on one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub kind: RegionKind,
    pub pd: PdId,
    pub access: Access,
    /// The address by which work requests name the first byte.
    pub iova: u64,
    /// Where that byte is in the process.
    pub address: u64,
    pub len: u64,
}

/// Why a range cannot be registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegisterError {
    #[error("access flags {0:#x} are unknown")]
    UnknownAccess(u32),
    #[error("remote write and remote atomic access need IBV_ACCESS_LOCAL_WRITE too")]
    NeedsLocalWrite,
    #[error("the range wraps around the end of the address space")]
    Wraps,
    #[error("the range is empty, and lies in no page")]
    Empty,
}

numbered! {
    /// Why a key does not grant an access.
    pub enum KeyFault {
        Unknown = 0,
        OtherPd = 1,
        MissingRight = 2,
        OutOfRange = 3,
        /// The key is good, but the process no longer has the memory.
        Unmapped = 4,
        /// The key is of a window that another QP bound.
        OtherQp = 5,
        /// A window's key was used for a local buffer, or a region's to bind or invalidate.
        WrongKind = 6,
    }
}

impl Region {
    /// Whether it is host memory whose pages stay where they were at registration.
    pub fn is_pinned(&self) -> bool {
        self.kind == RegionKind::Memory && !self.access.contains(Access::ON_DEMAND)
    }

    pub fn new(
        pd: PdId,
        address: u64,
        len: u64,
        iova: u64,
        access: Access,
    ) -> Result<Self, RegisterError> {
        let unknown = access.bits() & !Access::all().bits();
        if unknown != 0 {
            return Err(RegisterError::UnknownAccess(unknown));
        }
        if access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC)
            && !access.contains(Access::LOCAL_WRITE)
        {
            return Err(RegisterError::NeedsLocalWrite);
        }
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        let last = len.saturating_sub(1);
        if address.checked_add(len).is_none() || iova.checked_add(last).is_none() {
            return Err(RegisterError::Wraps);
        }
        Ok(Self { kind: RegionKind::Memory, pd, access, iova, address, len })
    }

    /// Whether requests that arrive at the QP may use it.
    #[inline]
    pub fn serves(&self, qpn: Qpn) -> bool {
        !matches!(self.kind, RegionKind::WindowOf(owner) if owner != qpn)
    }

    /// Where the `len` bytes at `va` are in the process, if a QP of `pd` may have `access` to them.
    #[inline(always)]
    pub fn translate(&self, pd: PdId, access: Access, va: u64, len: u32) -> Result<u64, KeyFault> {
        if !matches!(self.kind, RegionKind::Memory) && Access::LOCAL_WRITE.contains(access) {
            return self.translate_local(pd, access, len);
        } else if pd != self.pd {
            return Err(KeyFault::OtherPd);
        } else if !self.access.contains(access) {
            return Err(KeyFault::MissingRight);
        }
        match (va.checked_sub(self.iova), self.len.checked_sub(len.into())) {
            (Some(offset), Some(room)) if offset <= room => Ok(self.address.wrapping_add(offset)),
            _ => Err(KeyFault::OutOfRange),
        }
    }

    #[inline(always)]
    fn translate_local(&self, pd: PdId, access: Access, len: u32) -> Result<u64, KeyFault> {
        match self.kind {
            _ if pd != self.pd => Err(KeyFault::OtherPd),
            RegionKind::Null if u64::from(len) > self.len => Err(KeyFault::OutOfRange),
            RegionKind::Null => Ok(if access.is_empty() { self.address } else { self.iova }),
            _ => Err(KeyFault::WrongKind),
        }
    }
}
