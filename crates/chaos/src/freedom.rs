//! The freedoms by name, and what each asks of a program.

use std::fmt;
use std::str::FromStr;

/// Something that hardware may do, and a friendly adapter never does.
///
/// Some of them can bring out the same bug. Of those, the one that says most about it comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freedom {
    Grants,
    FailedWc,
    DatagramOrder,
    Events,
    CqOrder,
    LateFill,
    LateRead,
    Unfenced,
    QpOrder,
    EarlyAck,
    Placement,
}

use Freedom::*;

impl Freedom {
    pub const ALL: [Self; 11] = [
        Grants,
        FailedWc,
        DatagramOrder,
        Events,
        CqOrder,
        LateFill,
        LateRead,
        Unfenced,
        QpOrder,
        EarlyAck,
        Placement,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Grants => "grants",
            FailedWc => "failed-wc",
            DatagramOrder => "datagram-order",
            Events => "events",
            CqOrder => "cq-order",
            LateFill => "late-fill",
            QpOrder => "qp-order",
            LateRead => "late-read",
            EarlyAck => "early-ack",
            Placement => "placement",
            Unfenced => "unfenced",
        }
    }

    /// What the adapter did, and what a program must do about that.
    pub fn advice(self) -> &'static str {
        match self {
            Grants => {
                "The adapter granted exactly the sizes that were asked for, so a program must ask \
                 for all the CQ entries, SGEs and inline bytes that it uses."
            }
            FailedWc => {
                "The adapter left arbitrary values in a failed completion, so a program must check \
                 its status first, and then use only wr_id, qp_num and vendor_err."
            }
            DatagramOrder => {
                "The adapter delivered datagrams or SRD requests out of order, so a program must \
                 number them, or use a connected QP."
            }
            Events => {
                "The adapter added a completion just before ibv_req_notify_cq, raised an event for \
                 an empty CQ, or completed a receive before RDMA_CM_EVENT_ESTABLISHED, so a program \
                 must poll after arming, allow for an event with no completion, and be ready for \
                 data once it accepts."
            }
            CqOrder => {
                "The adapter interleaved the completions of different work queues, or handed over \
                 fewer than were asked for, so a program must tell them apart by wr_id, and poll \
                 until it gets none."
            }
            LateFill => {
                "The adapter filled the buffer of a receive, read or atomic only just before its \
                 completion, so a program must poll that completion before it uses the data."
            }
            QpOrder => {
                "The adapter let a request of one QP overtake a request of another, so a program \
                 must send data and its notice on the same QP."
            }
            LateRead => {
                "The adapter read a request's buffer well after the post, so a program must leave \
                 the buffer unchanged and registered until it has polled that completion or a later \
                 one, or else send it inline."
            }
            EarlyAck => {
                "The adapter completed a write before the target's processor could see it, so a \
                 program must announce the data by a send or an immediate on the same QP, or first \
                 complete a read on that QP."
            }
            Placement => {
                "The adapter placed bytes out of order in a region with \
                 IBV_ACCESS_RELAXED_ORDERING, so a program must wait for a completion there, or \
                 poll only memory that is registered without that flag."
            }
            Unfenced => {
                "The adapter started a request before an earlier read or atomic of its QP had \
                 ended, so a program must set IBV_SEND_FENCE on a request that depends on one, and \
                 keep max_rd_atomic within the peer's max_dest_rd_atomic."
            }
        }
    }

    /// The freedoms whose bugs this one can bring out too, as a side effect. Holding a read back, for
    /// one, also leaves its buffer unfilled.
    pub fn imitates(self) -> &'static [Self] {
        match self {
            QpOrder => &[Events, CqOrder, LateFill, LateRead, Unfenced],
            LateRead | Unfenced => &[Events, CqOrder, LateFill],
            LateFill => &[Events, CqOrder],
            CqOrder => &[Events],
            EarlyAck => &[QpOrder],
            Placement => &[QpOrder, EarlyAck],
            Grants | FailedWc | DatagramOrder | Events => &[],
        }
    }
}

/// A set of freedoms. As text, it is their names with commas between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Freedoms(u16);

impl Freedoms {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self((1 << Freedom::ALL.len()) - 1);

    pub fn has(self, freedom: Freedom) -> bool {
        self.0 >> freedom as u16 & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn without(self, others: impl IntoIterator<Item = Freedom>) -> Self {
        Self(self.0 & !Self::from_iter(others).0)
    }

    pub fn iter(self) -> impl Iterator<Item = Freedom> {
        Freedom::ALL.into_iter().filter(move |&freedom| self.has(freedom))
    }
}

impl FromIterator<Freedom> for Freedoms {
    fn from_iter<I: IntoIterator<Item = Freedom>>(freedoms: I) -> Self {
        Self(freedoms.into_iter().fold(0, |bits, freedom| bits | 1 << freedom as u16))
    }
}

impl From<Freedom> for Freedoms {
    fn from(freedom: Freedom) -> Self {
        Self::from_iter([freedom])
    }
}

impl fmt::Display for Freedoms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Freedom::name).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a freedom; name all, or some of {names}", names = Freedoms::ALL)]
pub struct UnknownFreedom(String);

impl FromStr for Freedoms {
    type Err = UnknownFreedom;

    fn from_str(list: &str) -> Result<Self, UnknownFreedom> {
        let mut found = Self::NONE;
        for word in list.split([',', ' ']).map(str::trim).filter(|word| !word.is_empty()) {
            let name = word.to_ascii_lowercase().replace('_', "-");
            found.0 |= match Freedom::ALL.into_iter().find(|freedom| freedom.name() == name) {
                Some(freedom) => Self::from(freedom).0,
                None if name == "all" => Self::ALL.0,
                None => return Err(UnknownFreedom(word.into())),
            };
        }
        if found.is_empty() { Err(UnknownFreedom(list.into())) } else { Ok(found) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_as_people_type_it() {
        assert_eq!(" Late_Read, qp-order,".parse(), Ok(Freedoms::from_iter([LateRead, QpOrder])));
        assert_eq!("ALL".parse(), Ok(Freedoms::ALL));
        assert_eq!(Freedoms::ALL.to_string().parse(), Ok(Freedoms::ALL));
        for bad in ["", ",", "late", "late-read;qp-order"] {
            assert_eq!(bad.parse::<Freedoms>(), Err(UnknownFreedom(bad.into())));
        }
    }

    #[test]
    fn a_freedom_comes_after_those_that_it_imitates() {
        for freedom in Freedom::ALL {
            assert!(freedom.imitates().iter().all(|&other| (other as u8) < freedom as u8));
        }
    }
}
