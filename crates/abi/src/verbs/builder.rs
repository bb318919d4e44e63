//! The work requests that a QP collects between `wr_start` and `wr_complete`.

use std::cell::RefCell;
use std::ffi::c_int;

use rustix::io::Errno;
use softverbs_proto::qp::QpCap;
use softverbs_proto::work::Placement;

use crate::arguments::array;
use crate::errno::{Error, INVALID, Result, invalid};
use crate::section::Section;
use crate::sys::*;

/// The state of a QP that was created with `send_ops_flags`.
pub struct Builder {
    /// Held from `wr_start` to `wr_complete` or `wr_abort`; it guards `batch`.
    pub section: Section,
    pub batch: RefCell<Batch>,
}

/// Where a request of a DC initiator or an SRD QP goes. `ibv_send_wr` has no room for that beside a
/// remote address.
#[derive(Clone, Copy)]
pub struct Remote {
    pub ah: *mut ibv_ah,
    pub qpn: u32,
    /// The DC key, or the Q_Key.
    pub key: u64,
}

/// The vectors keep their capacity, so a steady flow of batches allocates nothing.
#[derive(Default)]
pub struct Batch {
    cap: QpCap,
    /// Their `sg_list` is set by `link`, once the vectors have stopped moving.
    pub requests: Vec<(ibv_send_wr, Placement)>,
    /// For each request, up to the last that has one.
    pub remotes: Vec<Option<Remote>>,
    sges: Vec<ibv_sge>,
    inline: Vec<u8>,
    /// The first mistake, which only `wr_complete` can report.
    pub error: Option<Error>,
}

impl Builder {
    pub fn new(cap: QpCap) -> Self {
        Self { section: Section::new(), batch: RefCell::new(Batch { cap, ..Batch::default() }) }
    }
}

impl Batch {
    pub fn begin(&mut self, request: ibv_send_wr) -> Result {
        if self.requests.len() >= self.cap.max_send_wr as usize {
            return Err(Error::mistake(
                Errno::NOMEM,
                "the batch has more requests than max_send_wr",
            ));
        }
        self.requests.push((request, Placement::empty()));
        Ok(())
    }

    pub fn latest(&mut self) -> Result<&mut ibv_send_wr> {
        Ok(&mut self.requests.last_mut().ok_or(INVALID)?.0)
    }

    pub fn set_remote(&mut self, remote: Remote) -> Result {
        self.remotes.resize(self.requests.len(), None);
        self.remotes.last_mut().map(|latest| *latest = Some(remote)).ok_or(INVALID)
    }

    /// The latest request, which must have no data yet.
    fn bare_request(&mut self) -> Result<&mut ibv_send_wr> {
        Some(self.latest()?)
            .filter(|request| request.num_sge == 0)
            .ok_or(invalid("data is set once for each request, after the call that begins it"))
    }

    pub fn set_sges(&mut self, sges: &[ibv_sge]) -> Result {
        if sges.len() > self.cap.max_send_sge as usize {
            return Err(invalid("a request has more SGEs than max_send_sge"));
        }
        self.bare_request()?.num_sge = sges.len() as c_int;
        self.sges.extend_from_slice(sges);
        Ok(())
    }

    /// Copies the data now, since the program may reuse its buffers before `wr_complete`.
    ///
    /// # Safety
    /// Each buffer is readable.
    pub unsafe fn set_inline(&mut self, buffers: &[ibv_data_buf]) -> Result {
        let length = buffers.iter().fold(0, |sum, buffer| buffer.length.saturating_add(sum));
        if length > self.cap.max_inline_data as usize {
            return Err(Error::mistake(
                Errno::NOMEM,
                "a request has more inline data than max_inline_data",
            ));
        }
        self.bare_request()?.send_flags |= IBV_SEND_INLINE;
        self.set_sges(&[ibv_sge {
            addr: self.inline.len() as u64,
            length: length as u32,
            lkey: 0,
        }])?;
        for buffer in buffers {
            // SAFETY: the caller's promise.
            self.inline.extend_from_slice(unsafe { array(buffer.addr.cast(), buffer.length)? });
        }
        Ok(())
    }

    /// Points each request at its SGEs, and each inline SGE at its bytes.
    pub fn link(&mut self) {
        let mut rest = &mut self.sges[..];
        for (request, _) in &mut self.requests {
            let own = rest.split_off_mut(..request.num_sge as usize).unwrap_or_default();
            if request.send_flags & IBV_SEND_INLINE != 0 {
                own.iter_mut().for_each(|sge| sge.addr += self.inline.as_ptr() as u64);
            }
            request.sg_list = own.as_mut_ptr();
        }
    }

    pub fn clear(&mut self) {
        self.requests.clear();
        self.remotes.clear();
        self.sges.clear();
        self.inline.clear();
        self.error = None;
    }
}
