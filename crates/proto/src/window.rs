//! Memory windows: what may be bound to a region, and the key that results (IBA 10.6.7).

use crate::ids::{Key, PdId, Qpn};
use crate::region::{Access, KeyFault, Region, RegionKind};

numbered! {
    pub enum WindowType {
        One = 1,
        /// Type 2B: it is checked against both the domain and the QP that bound it.
        Two = 2,
    }
}

/// What a bind request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The key that the window is to have.
    pub key: Key,
    pub region: Key,
    pub va: u64,
    pub len: u64,
    pub access: Access,
}

/// Why a window is not bound or invalidated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WindowError {
    #[error("no memory window has that key; a memory region cannot be invalidated")]
    NoSuchWindow,
    #[error("the window, the region and the QP must be of one protection domain")]
    OtherPd,
    #[error("a type 2 window must be invalidated before it is bound again")]
    StillBound,
    #[error("a type 1 window is invalidated by binding it to zero bytes")]
    WrongType,
    #[error("a type 2 window is invalidated through the QP that bound it")]
    OtherQp,
    #[error("a type 2 window cannot be empty")]
    Empty,
    #[error("the region has been deregistered")]
    NoSuchRegion,
    #[error("the region lacks {0}")]
    RegionLacks(Access),
    #[error("the window does not lie within its region")]
    OutOfRange,
}

impl Binding {
    /// The window that a QP of `pd` makes of `region`. Its rights are its own, not the region's.
    pub fn apply(
        &self,
        kind: WindowType,
        pd: PdId,
        qpn: Qpn,
        region: &Region,
    ) -> Result<Region, WindowError> {
        let writes = self.access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
        let needed = Access::MW_BIND | if writes { Access::LOCAL_WRITE } else { Access::empty() };
        let address = match region.translate(pd, needed, self.va, 0) {
            Ok(address) if self.len <= region.len - (self.va - region.iova) => address,
            Err(KeyFault::OtherPd) => return Err(WindowError::OtherPd),
            Err(KeyFault::MissingRight) => {
                return Err(WindowError::RegionLacks(needed - region.access));
            }
            _ => return Err(WindowError::OutOfRange),
        };
        Ok(Region {
            kind: match kind {
                WindowType::One => RegionKind::Window,
                WindowType::Two => RegionKind::WindowOf(qpn),
            },
            pd,
            access: self.access & Access::REMOTE | region.access & Access::ON_DEMAND,
            iova: if self.access.contains(Access::ZERO_BASED) { 0 } else { self.va },
            address,
            len: self.len,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bind(va: u64, len: u64) -> Result<(u64, u64), WindowError> {
        let region = Region::new(PdId(0), 0x1000, 100, u64::MAX - 99, Access::MW_BIND).unwrap();
        let binding = Binding { key: Key(1), region: Key(2), va, len, access: Access::REMOTE_READ };
        let window = binding.apply(WindowType::One, PdId(0), Qpn::new(1), &region)?;
        Ok((window.address, window.len))
    }

    #[test]
    fn a_window_stays_within_its_region_at_the_end_of_the_address_space() {
        assert_eq!(bind(u64::MAX - 99, 100), Ok((0x1000, 100)));
        assert_eq!(bind(u64::MAX, 1), Ok((0x1000 + 99, 1)));
        for (va, len) in [(u64::MAX, 2), (u64::MAX - 100, 1), (u64::MAX - 98, u64::MAX), (0, 1)] {
            assert_eq!(bind(va, len), Err(WindowError::OutOfRange));
        }
    }

    #[test]
    fn only_the_low_byte_of_a_key_changes() {
        assert_eq!(Key(0x12ff).next(), Key(0x1200));
    }
}
