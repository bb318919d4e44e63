//! Attaching UD queue pairs to multicast groups.

use std::ffi::c_int;

use softverbs_proto::ids::{Gid, Lid};

use super::qp::Qp;
use crate::errno::{Call, INVALID};

pub extern "C" fn ibv_attach_mcast(qp: Option<&Qp>, gid: Option<&[u8; 16]>, lid: u16) -> c_int {
    Call("ibv_attach_mcast").on(qp).or_errno(|| {
        let (qp, gid) = qp.zip(gid).ok_or(INVALID)?;
        Ok(qp.pair.attach_multicast(Gid(*gid), Lid(lid))?)
    })
}

pub extern "C" fn ibv_detach_mcast(qp: Option<&Qp>, gid: Option<&[u8; 16]>, lid: u16) -> c_int {
    Call("ibv_detach_mcast").on(qp).or_errno(|| {
        let (qp, gid) = qp.zip(gid).ok_or(INVALID)?;
        qp.check_open()?;
        Ok(qp.pair.detach_multicast(Gid(*gid), Lid(lid))?)
    })
}
