//! The vendor libraries' calls that make ordinary queues, or that give a program direct access to some.

use std::ffi::c_int;

use softverbs_proto::qp::Transport;
use softverbs_sys::*;

use super::call::wrapped;
use super::context::meet;
use super::{qp, queues};
use crate::aside::aside;
use crate::explain::unseen;
use crate::objects::Device;
use crate::original::{Original, Words, originals};

macro_rules! cq_makers {
    ($($name:ident),+) => {$(
        pub unsafe extern "C" fn $name(context: usize, attr: *mut ibv_cq_init_attr_ex, c: usize, d: usize) -> usize {
            // SAFETY: the program's argument.
            unsafe { meet(context) };
            let call = wrapped!($name on Context -> Pointer, [context, attr as usize, c, d]);
            // SAFETY: the program's arguments.
            unsafe { queues::create_extended(call, context, attr, false) }
        }
    )+};
}
cq_makers!(mlx5dv_create_cq, efadv_create_cq);

pub unsafe extern "C" fn efadv_create_qp_ex(
    context: usize,
    attr: *mut ibv_qp_init_attr_ex,
    c: usize,
    d: usize,
) -> usize {
    let call = wrapped!(efadv_create_qp_ex on Context -> Pointer, [context, attr as usize, c, d]);
    // SAFETY: the program's arguments.
    unsafe { qp::create_extended(call, context, attr, Some(Transport::Srd)) }
}

pub unsafe extern "C" fn efadv_create_driver_qp(
    pd: *mut ibv_pd,
    attr: *mut ibv_qp_init_attr,
    kind: usize,
) -> usize {
    let call =
        wrapped!(efadv_create_driver_qp on Object -> Pointer, [pd as usize, attr as usize, kind]);
    // SAFETY: the program's arguments.
    unsafe { qp::create(call, (*pd).context as usize, attr, Some(Transport::Srd), 0) }
}

fn note_direct_queues() {
    aside(|| {
        Device::all()
            .iter()
            .for_each(|it| unseen::queues(it, "writes to the adapter's queues directly"))
    });
}

/// For a call that returns an error number, and that gives away a queue if `is_of_queue`.
///
/// # Safety
/// The arguments are the program's.
unsafe fn expose(original: &Original, arguments: Words, is_of_queue: bool) -> c_int {
    // SAFETY: the caller's promise.
    let code = unsafe { original.call(&arguments) }.map_or(libc::EOPNOTSUPP, |word| word as c_int);
    (code == 0 && is_of_queue).then(note_direct_queues);
    code
}

/// In each library's mask of object types, the lowest four bits are of queues.
macro_rules! exposers {
    ($($name:ident),+) => {$(
        pub unsafe extern "C" fn $name(objects: usize, types: usize) -> c_int {
            // SAFETY: the program's arguments.
            unsafe { expose(&originals::$name, [objects, types, 0, 0, 0, 0], types & 0xf != 0) }
        }
    )+};
}
exposers!(mlx5dv_init_obj, mlx4dv_init_obj, manadv_init_obj);

pub unsafe extern "C" fn efadv_query_qp_wqs(qp: usize, b: usize, c: usize, d: usize) -> c_int {
    // SAFETY: the program's arguments.
    unsafe { expose(&originals::efadv_query_qp_wqs, [qp, b, c, d, 0, 0], true) }
}

pub unsafe extern "C" fn mlx5dv_devx_obj_create(
    context: usize,
    command: *const [u8; 2],
    c: usize,
    d: usize,
    e: usize,
) -> usize {
    /// The opcodes of the firmware's CREATE_CQ and CREATE_QP.
    const QUEUES: [u16; 2] = [0x400, 0x500];
    // SAFETY: the program's arguments. A command that has succeeded starts with its opcode.
    unsafe {
        let object = originals::mlx5dv_devx_obj_create
            .call(&[context, command as usize, c, d, e])
            .unwrap_or(0);
        (object != 0 && QUEUES.contains(&u16::from_be_bytes(*command))).then(note_direct_queues);
        object
    }
}
