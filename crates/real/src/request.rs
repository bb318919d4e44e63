//! A work request as a program has posted it.

use std::fmt;

use softverbs_observe::explain::range;
use softverbs_proto::ids::{Key, Qpn};
use softverbs_proto::qp::Transport;
use softverbs_proto::work::{Opcode, SendFlags, Sge};
use softverbs_sys::*;

/// A receive has only an id and buffers.
#[derive(Clone, Default)]
pub struct Request {
    /// Its pointers to the next request and to the SGEs mean nothing.
    pub wr: ibv_send_wr,
    /// No more than its queue takes, whatever `num_sge` says.
    pub sges: Vec<Sge>,
}

// SAFETY: only the provider follows its pointers, and that takes requests from any thread.
unsafe impl Send for Request {}

/// # Safety
/// `list` has `count` entries, or at least `most`.
pub unsafe fn sges_of<'a>(list: *const ibv_sge, count: i32, most: u32) -> &'a [Sge] {
    match count.cast_unsigned().min(most) {
        count if count == 0 || list.is_null() => &[],
        // SAFETY: the caller's promise, and the two types have one layout.
        count => unsafe { std::slice::from_raw_parts(list.cast(), count as usize) },
    }
}

impl Request {
    /// Copies a request, with up to `max_sge` of its SGEs.
    ///
    /// # Safety
    /// `wr` is a request. It may be an older release's, which lacks the last union.
    pub unsafe fn read(wr: *const ibv_send_wr, max_sge: u32) -> Self {
        let mut copy = ibv_send_wr::default();
        // SAFETY: the caller's promise. Only these two opcodes use that union.
        unsafe {
            let len = match (*wr).opcode {
                opcode if opcode == Opcode::BindWindow as u32 || opcode == IBV_WR_TSO => {
                    size_of_val(&copy)
                }
                _ => std::mem::offset_of!(ibv_send_wr, bind_mw),
            };
            (&raw mut copy).cast::<u8>().copy_from_nonoverlapping(wr.cast(), len);
            Self { wr: copy, sges: sges_of(copy.sg_list, copy.num_sge, max_sge).to_vec() }
        }
    }

    /// `None` for a vendor's own, and for TSO.
    pub fn opcode(&self) -> Option<Opcode> {
        Opcode::from_raw(self.wr.opcode)
    }

    pub fn flags(&self) -> SendFlags {
        SendFlags::from_bits_truncate(self.wr.send_flags as u8)
    }

    /// Providers ignore the flag of a request that sends no data.
    pub fn is_inline(&self) -> bool {
        self.wr.send_flags & IBV_SEND_INLINE != 0
            && !self.opcode().is_some_and(Opcode::returns_data)
    }

    pub fn len(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }

    /// The address and the key that it names at its target, if it is of such a kind.
    pub fn remote(&self) -> Option<(u64, Key)> {
        let opcode = self.opcode().filter(|opcode| !opcode.remote_access().is_empty())?;
        // SAFETY: all members of the union are integers and raw pointers.
        let (rdma, atomic) = unsafe { (self.wr.wr.rdma, self.wr.wr.atomic) };
        Some((rdma.remote_addr, Key(if opcode.is_atomic() { atomic.rkey } else { rdma.rkey })))
    }

    /// Where it goes, if it is a datagram.
    pub fn remote_qpn(&self) -> Qpn {
        // SAFETY: as in `remote`.
        Qpn::new(unsafe { self.wr.wr.ud.remote_qpn })
    }

    /// Its buffers, in words.
    pub fn buffers(&self) -> String {
        let describe = |sge: &Sge| match range(sge.addr, sge.length.into()) {
            bytes if self.is_inline() => format!("{bytes} inline"),
            bytes => format!("{bytes} with lkey {:#x}", sge.lkey.0),
        };
        let buffers: Vec<_> = self.sges.iter().map(describe).collect();
        if buffers.is_empty() { "no buffer".into() } else { buffers.join(" and ") }
    }

    /// All that a send request was posted with, in words.
    pub fn describe(&self, transport: Transport) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            f.write_str(&self.buffers())?;
            match self.remote() {
                Some((address, key)) => write!(f, ", remote_addr {address:#x}, rkey {:#x}", key.0)?,
                None if transport == Transport::Ud => write!(f, ", to QP {}", self.remote_qpn())?,
                None => {}
            }
            if self.opcode().is_some_and(Opcode::has_immediate) {
                write!(f, ", imm_data {:#x}", u32::from_be(self.wr.imm_data))?;
            }
            self.flags().iter_names().try_for_each(|(name, _)| write!(f, ", IBV_SEND_{name}"))
        })
    }
}
