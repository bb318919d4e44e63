//! The InfiniBand transport's rules, with no I/O, no clock and no `unsafe`.
//!
//! Enumerations and flags carry the numbers that libibverbs gives them.

#![forbid(unsafe_code)]

/// Declares an enumeration whose numbers are part of an interface, with the way back from them.
#[macro_export]
macro_rules! numbered {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $number:literal,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        $vis enum $name {
            $($(#[$variant_meta])* $variant = $number,)+
        }

        impl $name {
            /// The value with this number, if there is one.
            #[inline]
            pub const fn from_raw(number: u32) -> Option<Self> {
                // A table, since a `match` can become an indirect jump.
                const TABLE: &[Option<$name>] = &{
                    let mut table = [None; 256];
                    $(table[$number] = Some($name::$variant);)+
                    table
                };
                if number < 256 { TABLE[number as usize] } else { None }
            }
        }
    };
}

pub mod adapter;
pub mod address;
pub mod attributes;
pub mod efa;
pub mod ethernet;
pub mod event;
pub mod gids;
pub mod grh;
pub mod hardware_counters;
pub mod ids;
pub mod limits;
pub mod moderation;
mod names;
pub mod pacing;
pub mod profile;
pub mod qp;
pub mod read_depth;
pub mod region;
pub mod responder;
pub mod retry;
pub mod route;
pub mod statistics;
pub mod tags;
pub mod transition;
pub mod window;
pub mod work;
