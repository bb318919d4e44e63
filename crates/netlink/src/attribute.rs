//! Netlink's attributes: a length, a type, and a value that is padded to four bytes.
//!
//! Numbers are in the machine's own byte order.

const HEADER_LEN: usize = 4;
/// The two bits above it say that the value is nested, or in network order.
const TYPE_MASK: u16 = 0x3fff;

/// Attributes that are being written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes(pub Vec<u8>);

impl Attributes {
    pub fn bytes(&mut self, kind: u16, value: &[u8]) -> &mut Self {
        self.0.extend(((HEADER_LEN + value.len()) as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn u8(&mut self, kind: u16, value: u8) -> &mut Self {
        self.bytes(kind, &[value])
    }

    pub fn u32(&mut self, kind: u16, value: impl Into<u32>) -> &mut Self {
        self.bytes(kind, &value.into().to_ne_bytes())
    }

    pub fn u64(&mut self, kind: u16, value: impl Into<u64>) -> &mut Self {
        self.bytes(kind, &value.into().to_ne_bytes())
    }

    pub fn text(&mut self, kind: u16, value: &str) -> &mut Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    /// An attribute whose value is those that `fill` writes.
    pub fn nest(&mut self, kind: u16, fill: impl FnOnce(&mut Self)) -> &mut Self {
        let mut inner = Self::default();
        fill(&mut inner);
        self.bytes(kind, &inner.0)
    }
}

/// Each attribute's type and value. As in Linux, one with an impossible length ends the list.
pub fn parse(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let &[a, b, c, d] = bytes.first_chunk()?;
        let len = usize::from(u16::from_ne_bytes([a, b]));
        let value = bytes.get(HEADER_LEN..len)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([c, d]) & TYPE_MASK, value))
    })
}

/// The value of the last attribute of this type.
pub fn find(bytes: &[u8], kind: u16) -> Option<&[u8]> {
    parse(bytes).filter(|it| it.0 == kind).last().map(|it| it.1)
}

/// `None` also if the value is too short.
pub fn find_u32(bytes: &[u8], kind: u16) -> Option<u32> {
    find(bytes, kind)?.first_chunk().copied().map(u32::from_ne_bytes)
}
