//! DEVX's commands and objects, its umems and its UARs.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use rustix::io::Errno;
use softverbs_device as device;
use softverbs_mlx5::{self as mlx5, DevxObject};
use softverbs_prm::command::{BAD_OPCODE, BAD_PARAMETER, HEADER_LEN, STATUS};
use softverbs_proto::qp::QpState;

use super::parts::{hca, hca_of};
use crate::arguments::{Out, array, array_mut, store};
use crate::errno::{Call, Error, INVALID, Result, UNSUPPORTED, invalid};
use crate::object::Object;
use crate::sys::mlx5::*;
use crate::verbs::context::Context;
use crate::verbs::qp::Qp;

pub type Devx = Object<mlx5dv_devx_obj, DevxObject>;
type Umem = Object<mlx5dv_devx_umem, Arc<mlx5::Umem>>;
type Uar = Object<mlx5dv_devx_uar, Arc<mlx5::Uar>>;

/// Lets `execute` fill the output, which tells of a failure too.
///
/// # Safety
/// Each buffer is null, or as long as it is said to be.
unsafe fn command<T>(
    (input, input_len): (*const u8, usize),
    (output, output_len): (*mut u8, usize),
    execute: impl FnOnce(&[u8], &mut [u8]) -> Result<T, device::Error>,
) -> Result<T> {
    // SAFETY: the caller's promise. Programs may pass one buffer as both, so the input is copied.
    let (input, output) =
        unsafe { (array(input, input_len)?.to_vec(), array_mut(output, output_len)?) };
    if input.len().min(output.len()) < HEADER_LEN {
        return Err(invalid("a command's input and output each have at least 16 bytes"));
    }
    output.fill(0);
    execute(&input, output).map_err(|error| {
        let is_unknown = matches!(error, device::Error::Unsupported(_));
        STATUS.set(output, if is_unknown { BAD_OPCODE } else { BAD_PARAMETER });
        error.into()
    })
}

/// Defines entry points whose last four parameters are a command's input and output.
macro_rules! commands {
    ($($name:ident($subject:ident: $type:ty) -> $result:ty, $report:ident, $body:expr;)+) => {$(
        /// # Safety
        /// Each buffer is null, or as long as it is said to be.
        pub unsafe extern "C" fn $name(
            $subject: Option<&$type>,
            input: *const u8,
            input_len: usize,
            output: *mut u8,
            output_len: usize,
        ) -> $result {
            Call(stringify!($name)).$report(|| {
                let $subject = $subject.ok_or(INVALID)?.usable()?;
                let execute = $body;
                // SAFETY: the caller's promise.
                unsafe { command((input, input_len), (output, output_len), execute) }
            })
        }
    )+};
}

commands! {
    mlx5dv_devx_general_cmd(context: Context) -> c_int, or_errno, {
        hca(Some(context))?;
        |input: &[u8], output: &mut [u8]| mlx5::general_command(context, input, output)
    };
    mlx5dv_devx_obj_create(context: Context) -> *mut Devx, or_null, {
        let hca = hca(Some(context))?;
        |input: &[u8], output: &mut [u8]| {
            let object = DevxObject::new(context, hca, input, output)?;
            Ok(Devx::create_in(context, mlx5dv_devx_obj, object))
        }
    };
    mlx5dv_devx_obj_modify(object: Devx) -> c_int, or_errno,
        |input: &[u8], _: &mut [u8]| object.modify(input);
    mlx5dv_devx_obj_query(object: Devx) -> c_int, or_errno,
        |input: &[u8], output: &mut [u8]| object.query(input, output);
    mlx5dv_devx_qp_modify(qp: Qp) -> c_int, or_errno, {
        let hca = hca_of_qp(qp)?;
        |input: &[u8], _: &mut [u8]| {
            if mlx5::modify_qp(hca, &qp.pair, input)? == QpState::Reset {
                qp.note_reset();
            }
            Ok(())
        }
    };
    mlx5dv_devx_qp_query(qp: Qp) -> c_int, or_errno, {
        hca_of_qp(qp)?;
        |input: &[u8], output: &mut [u8]| mlx5::query_qp(&qp.pair, input, output)
    };
}

fn hca_of_qp(qp: &Qp) -> Result<&Arc<mlx5::Hca>> {
    // SAFETY: the QP is usable.
    unsafe { hca_of(qp.usable()?.public().qp_base.context) }
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn mlx5dv_devx_obj_destroy(object: *mut Devx) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Devx::destroy(Call("mlx5dv_devx_obj_destroy"), object, |object| Ok(object.retire()?)) }
}

/// A vector is its own event queue.
pub extern "C" fn mlx5dv_devx_query_eqn(
    context: Option<&Context>,
    vector: u32,
    eqn: Out<u32>,
) -> c_int {
    Call("mlx5dv_devx_query_eqn").on(context).or_errno(|| {
        let adapter = hca(context).and(context.ok_or(INVALID))?.adapter();
        if vector >= adapter.profile.limits.num_comp_vectors {
            return Err(invalid("the vector is not below num_comp_vectors"));
        }
        store(eqn, vector)
    })
}

/// # Safety
/// The program lends the range to the adapter.
pub unsafe extern "C" fn mlx5dv_devx_umem_reg(
    context: Option<&Context>,
    address: *mut c_void,
    len: usize,
    _access: u32,
) -> *mut Umem {
    Call("mlx5dv_devx_umem_reg").on(context).or_null(|| {
        let (hca, context) = (hca(context)?, context.ok_or(INVALID)?);
        // SAFETY: the caller's promise.
        let umem =
            unsafe { mlx5::Umem::new(context, address.expose_provenance() as u64, len as u64) }?;
        let (umem, umem_id) = hca.number_umem(umem)?;
        Ok(Umem::create_in(context, mlx5dv_devx_umem { umem_id }, umem))
    })
}

/// # Safety
/// `wanted` is null or valid, and the program lends its range to the adapter.
pub unsafe extern "C" fn mlx5dv_devx_umem_reg_ex(
    context: Option<&Context>,
    wanted: *const mlx5dv_devx_umem_in,
) -> *mut Umem {
    // SAFETY: the caller's promise.
    unsafe {
        if wanted.is_null() || (*wanted).comp_mask != 0 {
            return crate::errno::or_null(|| {
                Err(if wanted.is_null() { INVALID } else { UNSUPPORTED })
            });
        }
        mlx5dv_devx_umem_reg(context, (*wanted).addr, (*wanted).size, (*wanted).access)
    }
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn mlx5dv_devx_umem_dereg(umem: *mut Umem) -> c_int {
    let check_unused = |umem: &Umem| match Arc::strong_count(umem) {
        1 => Ok(()),
        _ => {
            Err(Error::mistake(Errno::BUSY, "a queue or a doorbell record still lies in the umem"))
        }
    };
    // SAFETY: the caller's promise.
    unsafe { Umem::destroy(Call("mlx5dv_devx_umem_dereg"), umem, check_unused) }
}

/// The flags choose how the page is cached, which makes no difference here.
pub extern "C" fn mlx5dv_devx_alloc_uar(context: Option<&Context>, _flags: u32) -> *mut Uar {
    Call("mlx5dv_devx_alloc_uar").on(context).or_null(|| {
        let uar = hca(context)?.new_uar()?;
        let (reg_addr, base_addr, page_id) = (uar.send_register(), uar.address(), uar.number());
        let c = mlx5dv_devx_uar { reg_addr, base_addr, page_id, ..Default::default() };
        Ok(Uar::create_in(context.ok_or(INVALID)?, c, uar))
    })
}

/// # Safety
/// As for [`Object::free`].
pub unsafe extern "C" fn mlx5dv_devx_free_uar(uar: *mut Uar) {
    // SAFETY: the caller's promise.
    unsafe { Uar::free(uar) }
}
