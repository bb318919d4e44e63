//! The BTH's opcode: a service and an operation (IBA 9.2.1, table 38).

use softverbs_proto::numbered;

numbered! {
    /// The high three bits of an opcode.
    #[derive(Default)]
    pub enum Service {
        #[default]
        Rc = 0,
        Uc = 1,
        Ud = 3,
        Xrc = 5,
        /// The formats of DC and SRD are not published. These two are ours, in the range that the
        /// specification leaves to manufacturers.
        Dc = 6,
        Srd = 7,
    }
}

numbered! {
    /// The low five bits of an opcode.
    #[derive(Default)]
    pub enum Operation {
        SendFirst = 0x00,
        SendMiddle = 0x01,
        SendLast = 0x02,
        SendLastWithImm = 0x03,
        #[default]
        SendOnly = 0x04,
        SendOnlyWithImm = 0x05,
        WriteFirst = 0x06,
        WriteMiddle = 0x07,
        WriteLast = 0x08,
        WriteLastWithImm = 0x09,
        WriteOnly = 0x0a,
        WriteOnlyWithImm = 0x0b,
        ReadRequest = 0x0c,
        ReadResponseFirst = 0x0d,
        ReadResponseMiddle = 0x0e,
        ReadResponseLast = 0x0f,
        ReadResponseOnly = 0x10,
        Acknowledge = 0x11,
        AtomicAcknowledge = 0x12,
        CompareSwap = 0x13,
        FetchAdd = 0x14,
        SendLastWithInvalidate = 0x16,
        SendOnlyWithInvalidate = 0x17,
        Flush = 0x1c,
        AtomicWrite = 0x1d,
    }
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

use Operation::*;

impl Service {
    /// Whether its packets themselves open the connection that they belong to.
    pub const fn is_connectionless(self) -> bool {
        matches!(self, Self::Dc | Self::Srd)
    }

    pub const fn offers(self, operation: Operation) -> bool {
        match self {
            Self::Rc | Self::Xrc | Self::Dc => true,
            Self::Srd => operation as u8 <= Acknowledge as u8,
            Self::Uc => operation as u8 <= WriteOnlyWithImm as u8,
            Self::Ud => matches!(operation, SendOnly | SendOnlyWithImm),
        }
    }
}

impl Operation {
    /// The packet at `position` of a send. Only the last has room for an immediate or a key.
    pub const fn send(position: Position, immediate: bool, invalidate: bool) -> Self {
        match position {
            Position::First => SendFirst,
            Position::Middle => SendMiddle,
            Position::Last if immediate => SendLastWithImm,
            Position::Last if invalidate => SendLastWithInvalidate,
            Position::Last => SendLast,
            Position::Only if immediate => SendOnlyWithImm,
            Position::Only if invalidate => SendOnlyWithInvalidate,
            Position::Only => SendOnly,
        }
    }

    pub const fn write(position: Position, immediate: bool) -> Self {
        match position {
            Position::First => WriteFirst,
            Position::Middle => WriteMiddle,
            Position::Last if immediate => WriteLastWithImm,
            Position::Last => WriteLast,
            Position::Only if immediate => WriteOnlyWithImm,
            Position::Only => WriteOnly,
        }
    }

    pub const fn read_response(position: Position) -> Self {
        match position {
            Position::First => ReadResponseFirst,
            Position::Middle => ReadResponseMiddle,
            Position::Last => ReadResponseLast,
            Position::Only => ReadResponseOnly,
        }
    }

    pub const fn position(self) -> Position {
        match self {
            SendFirst | WriteFirst | ReadResponseFirst => Position::First,
            SendMiddle | WriteMiddle | ReadResponseMiddle => Position::Middle,
            SendLast | SendLastWithImm | SendLastWithInvalidate => Position::Last,
            WriteLast | WriteLastWithImm | ReadResponseLast => Position::Last,
            _ => Position::Only,
        }
    }

    pub const fn is_send(self) -> bool {
        self as u8 <= SendOnlyWithImm as u8 || self.has_ieth()
    }

    pub const fn is_write(self) -> bool {
        WriteFirst as u8 <= self as u8 && self as u8 <= WriteOnlyWithImm as u8
    }

    pub const fn is_read_response(self) -> bool {
        ReadResponseFirst as u8 <= self as u8 && self as u8 <= ReadResponseOnly as u8
    }

    pub const fn is_response(self) -> bool {
        self.is_read_response() || matches!(self, Acknowledge | AtomicAcknowledge)
    }

    pub const fn has_payload(self) -> bool {
        self.is_send() || self.is_write() || self.is_read_response() || matches!(self, AtomicWrite)
    }

    pub const fn has_reth(self) -> bool {
        self.is_write() && self.position().starts()
            || matches!(self, ReadRequest | Flush | AtomicWrite)
    }

    pub const fn has_atomic_eth(self) -> bool {
        matches!(self, CompareSwap | FetchAdd)
    }

    pub const fn has_aeth(self) -> bool {
        self.is_response() && !matches!(self, ReadResponseMiddle)
    }

    pub const fn has_immediate(self) -> bool {
        matches!(self, SendLastWithImm | SendOnlyWithImm | WriteLastWithImm | WriteOnlyWithImm)
    }

    pub const fn has_ieth(self) -> bool {
        matches!(self, SendLastWithInvalidate | SendOnlyWithInvalidate)
    }
}
