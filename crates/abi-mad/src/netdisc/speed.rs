//! The extended speeds of a port, as one mask.

use std::ffi::{c_char, c_int};

use softverbs_ibmad::speed::{self, Extended};
use softverbs_ibnetdisc::Attribute;

use crate::c;
use crate::mad::fields::field;

type Info<'a> = Option<&'a Attribute>;

fn read(capabilities: Info, info: Info, mask: impl FnOnce(Extended) -> u32) -> c_int {
    capabilities
        .zip(info)
        .map_or(0, |(capabilities, info)| mask(Extended { capabilities, info }) as c_int)
}

pub extern "C" fn ibnd_get_agg_linkspeedext_field(
    capabilities: Info,
    info: Info,
    first: c_int,
    second: c_int,
) -> c_int {
    let in_port_info = |number| field(number).filter(|field| field.end() <= size_of::<Attribute>());
    let Some((first, second)) = in_port_info(first).zip(in_port_info(second)) else { return 0 };
    read(capabilities, info, |port| port.combined(first, second))
}

pub extern "C" fn ibnd_get_agg_linkspeedext(capabilities: Info, info: Info) -> c_int {
    read(capabilities, info, |port| port.active())
}

pub extern "C" fn ibnd_get_agg_linkspeedexten(capabilities: Info, info: Info) -> c_int {
    read(capabilities, info, |port| port.enabled())
}

pub extern "C" fn ibnd_get_agg_linkspeedextsup(capabilities: Info, info: Info) -> c_int {
    read(capabilities, info, |port| port.supported())
}

macro_rules! texts {
    ($($name:ident: $text:path,)*) => {$(
        pub unsafe extern "C" fn $name(to: *mut c_char, size: c_int, speeds: c_int) -> *mut c_char {
            // SAFETY: the buffer has `size` bytes.
            unsafe { c::put(to, size, $text(speeds)) }
        }
    )*};
}

texts! {
    ibnd_dump_agg_linkspeedext: speed::active_text,
    ibnd_dump_agg_linkspeedext_bits: speed::mask_text,
    ibnd_dump_agg_linkspeedexten: speed::mask_text,
    ibnd_dump_agg_linkspeedextsup: speed::mask_text,
}
