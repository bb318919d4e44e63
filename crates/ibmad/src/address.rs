//! Where a MAD goes: by LID, by directed route, or by one and then the other.

use std::fmt;
use std::net::Ipv6Addr;

use crate::{Error, Result, class};

pub type Gid = [u8; 16];

pub(crate) const PERMISSIVE_LID: u16 = 0xffff;
const GSI_QKEY: u32 = 0x8001_0000;
const PATH_BYTES: usize = 64;

/// `ib_dr_path_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DrPath {
    pub hops: i32,
    /// The port by which each hop leaves, from index 1.
    pub ports: [u8; PATH_BYTES],
    pub slid: u16,
    pub dlid: u16,
}

/// `ib_portid_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PortId {
    /// Zero for a purely directed route.
    pub lid: i32,
    pub path: DrPath,
    pub grh_present: i32,
    pub gid: Gid,
    pub qp: u32,
    pub qkey: u32,
    pub sl: u8,
    /// Spelled out so that it is zero: programs compare these structures as bytes.
    pub padding: [u8; 3],
    pub pkey_index: u32,
}

/// What libibumad needs to know of a destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub lid: u16,
    pub qp: u32,
    pub qkey: u32,
    pub sl: u8,
    pub pkey_index: u16,
    pub gid: Option<Gid>,
}

impl Default for DrPath {
    fn default() -> Self {
        Self { hops: 0, ports: [0; PATH_BYTES], slid: 0, dlid: 0 }
    }
}

impl DrPath {
    /// Reads `0,1,7`. Text with no ports, or with more than a path holds, leaves `hops` at -1.
    pub fn parse(&mut self, text: &str, slid: u16, dlid: u16) {
        (self.slid, self.dlid) = (or_permissive(slid), or_permissive(dlid));
        self.hops = -1;
        if text.split_terminator(',').count() <= PATH_BYTES {
            for (slot, port) in self.ports.iter_mut().zip(text.split_terminator(',')) {
                *slot = leading_number(port, 10).0 as u8;
                self.hops += 1;
            }
        }
    }

    /// The ports of its hops.
    pub fn taken(&self) -> &[u8] {
        &self.ports[1..=self.hops.clamp(0, PATH_BYTES as i32 - 1) as usize]
    }

    pub fn push(&mut self, port: u8) -> Result {
        let slot = self.ports.get_mut(self.hops.saturating_add(1) as usize);
        *slot.ok_or(Error::Invalid("a directed route has at most 63 hops"))? = port;
        self.hops += 1;
        Ok(())
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.hops < PATH_BYTES as i32
    }
}

impl fmt::Display for DrPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "slid {}; dlid {}; {}", self.slid, self.dlid, self.ports[0])?;
        self.taken().iter().try_for_each(|port| write!(f, ",{port}"))
    }
}

impl PortId {
    /// Aims it at a LID, and at no QP yet.
    pub fn set_lid(&mut self, lid: u16) {
        (self.lid, self.qp, self.qkey, self.grh_present) = (lid.into(), 0, 0, 0);
    }

    /// The class of an SMP that is sent to it.
    pub fn smp_class(&self) -> u8 {
        if self.lid <= 0 || self.path.slid == PERMISSIVE_LID || self.path.dlid == PERMISSIVE_LID {
            class::DIRECTED
        } else {
            class::SUBNET
        }
    }

    /// Aims it at the general services' QP, unless a redirection has named another.
    pub(crate) fn default_to_gsi(&mut self) {
        if self.qp == 0 {
            self.qp = 1;
        }
        if self.qkey == 0 {
            self.qkey = GSI_QKEY;
        }
    }

    /// The last port but one of a directed route, which is what `portid2portnum` gives.
    pub fn port_number(&self) -> Option<u8> {
        let index = if self.path.hops == 0 { 0 } else { self.path.hops.wrapping_sub(1) };
        (self.lid <= 0).then(|| self.path.ports.get(index as usize).copied().unwrap_or(0))
    }

    pub fn address(&self, class: u8) -> Address {
        let lid = self.lid as u16;
        match class {
            class::SUBNET => Address { lid, qp: self.qp, ..Address::default() },
            class::DIRECTED if self.path.slid != PERMISSIVE_LID && self.lid > 0 => {
                Address { lid, ..Address::default() }
            }
            class::DIRECTED => Address { lid: PERMISSIVE_LID, ..Address::default() },
            _ => Address {
                lid,
                qp: self.qp,
                qkey: self.qkey,
                sl: self.sl,
                pkey_index: self.pkey_index as u16,
                gid: (self.grh_present != 0).then_some(self.gid),
            },
        }
    }
}

impl From<Address> for PortId {
    fn from(Address { lid, qp, qkey, sl, pkey_index, gid }: Address) -> Self {
        let (grh_present, gid) = (gid.is_some().into(), gid.unwrap_or_default());
        let (lid, pkey_index) = (lid.into(), pkey_index.into());
        Self { lid, grh_present, gid, qp, qkey, sl, pkey_index, ..Self::default() }
    }
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.lid > 0 {
            write!(f, "Lid {}", self.lid)?;
            if self.grh_present != 0 {
                write!(f, " Gid {}", Ipv6Addr::from(self.gid))?;
            }
            if self.path.hops == 0 {
                return Ok(());
            }
            f.write_str(" ")?;
        }
        write!(f, "DR path {}", self.path)
    }
}

pub(crate) fn or_permissive(lid: u16) -> u16 {
    if lid == 0 { PERMISSIVE_LID } else { lid }
}

/// As `strtoull`: the number that starts `text`, or zero, and the rest. Radix 0 goes by the prefix.
pub(crate) fn leading_number(text: &str, radix: u32) -> (u64, &str) {
    let text = text.trim_start();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] if radix == 0 => (16, &unsigned[2..]),
        [b'0', ..] if radix == 0 => (8, unsigned),
        _ => (10, unsigned),
    };
    let end = digits.find(|digit: char| !digit.is_digit(radix)).unwrap_or(digits.len());
    let fallback = if end == 0 { 0 } else { u64::MAX };
    let value = u64::from_str_radix(&digits[..end], radix).unwrap_or(fallback);
    (if text.starts_with('-') { value.wrapping_neg() } else { value }, &digits[end..])
}
