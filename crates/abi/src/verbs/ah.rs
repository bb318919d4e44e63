//! Address handles.

use std::ffi::c_int;

use softverbs_device as device;
use softverbs_proto::address::AddressVector;
use softverbs_proto::grh::GRH_LEN;
use softverbs_proto::ids::Lid;
use softverbs_proto::work::CompletionFlags;

use super::context::Context;
use super::memory::Pd;
use crate::arguments::{Out, store};
use crate::errno::{Call, INVALID, Result};
use crate::object::Object;
use crate::sys::*;

pub type Ah = Object<ibv_ah, device::Ah>;

/// An `ibv_grh`, as bytes: it lies in a receive buffer, at any alignment.
type Header = [u8; GRH_LEN];
const _: () = assert!(size_of::<Header>() == size_of::<ibv_grh>());

fn create(pd: &Pd, address: &AddressVector) -> Result<*mut Ah> {
    let c = ibv_ah { context: pd.public().context, pd: pd.as_c(), handle: 0 };
    Ok(Ah::create_in(pd, c, device::Ah::new(pd, address)?))
}

fn reply_address(
    context: Option<&Context>,
    port_num: u8,
    wc: Option<&ibv_wc>,
    header: Option<&Header>,
) -> Result<AddressVector> {
    let (context, wc) = context.zip(wc).ok_or(INVALID)?;
    let has_header = wc.wc_flags & u32::from(CompletionFlags::GRH.bits()) != 0;
    let header = has_header.then(|| header.ok_or(INVALID)).transpose()?;
    Ok(softverbs_device::reply_address(
        context.port(port_num.into())?,
        Lid(wc.slid),
        wc.sl,
        header,
    )?)
}

pub extern "C" fn ibv_create_ah(pd: Option<&Pd>, attr: Option<&ibv_ah_attr>) -> *mut Ah {
    Call("ibv_create_ah")
        .on(pd)
        .or_null(|| create(pd.ok_or(INVALID)?, &attr.ok_or(INVALID)?.into()))
}

pub extern "C" fn ibv_init_ah_from_wc(
    context: Option<&Context>,
    port_num: u8,
    wc: Option<&ibv_wc>,
    header: Option<&Header>,
    attr: Out<ibv_ah_attr>,
) -> c_int {
    Call("ibv_init_ah_from_wc").on(context).or_minus_one(|| {
        store(attr, reply_address(context, port_num, wc, header)?.into()).map(|()| 0)
    })
}

/// # Safety
/// The context of `pd` is still open.
pub unsafe extern "C" fn ibv_create_ah_from_wc(
    pd: Option<&Pd>,
    wc: Option<&ibv_wc>,
    header: Option<&Header>,
    port_num: u8,
) -> *mut Ah {
    Call("ibv_create_ah_from_wc").on(pd).or_null(|| {
        let pd = pd.ok_or(INVALID)?;
        // SAFETY: the caller's promise.
        let context = unsafe { Context::from_c(pd.public().context) };
        create(pd, &reply_address(context, port_num, wc, header)?)
    })
}

/// # Safety
/// As for [`Object::destroy`].
pub unsafe extern "C" fn ibv_destroy_ah(ah: *mut Ah) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { Ah::destroy(Call("ibv_destroy_ah").on(ah.as_ref()), ah, |_| Ok(())) }
}
