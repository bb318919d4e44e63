//! The C types and constants of rdma-core 65, under their C names.
//!
//! An enumeration is a plain integer here, because a program can put any value in one. Everything
//! declared through these macros is compared with the installed headers by the tests in `check`.

#![allow(non_camel_case_types)]

/// Declares C structures and unions. `in outer.field` names the place of a type that has no name
/// in C. All-zero bytes must be valid for every field.
macro_rules! c_types {
    ($(
        $(#[$meta:meta])*
        $kind:ident $name:ident $(in $outer:ident $(.$path:ident)+)? {
            $($(#[$field_meta:meta])* $field:ident: $type:ty,)*
        }
    )*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub $kind $name {
                $($(#[$field_meta])* pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are integers, raw pointers and aggregates of those.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub(crate) const LAYOUTS: &[$crate::check::Layout] = &[$(
            $crate::check::Layout {
                name: stringify!($name),
                place: concat!($(stringify!($outer), $(".", stringify!($path),)+)?),
                size: size_of::<$name>(),
                align: align_of::<$name>(),
                fields: &[$(
                    (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
                )*],
            },
        )*];
    };
}

macro_rules! c_constants {
    ($($name:ident = $value:expr,)*) => {
        $(pub const $name: u32 = $value;)*

        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name),)*];
    };
}

#[cfg(test)]
mod check;
pub mod cm;
mod constants;
mod context;
pub mod convert;
mod cq;
mod device;
pub mod efa;
mod event;
mod flow;
mod kernel;
mod memory;
pub mod mlx5;
mod qp;
mod umad;
mod wr;

pub use constants::*;
pub use context::*;
pub use cq::*;
pub use device::*;
pub use event::*;
pub use flow::*;
pub use kernel::*;
pub use memory::*;
pub use qp::*;
pub use umad::*;
pub use wr::*;

/// A function pointer that an inline function of the headers calls. Null means unsupported.
pub type Slot = *const ();
