//! An open adapter and its protection domain, which all objects of a device share.

use softverbs_device::{Context, Pd};

/// The fields drop in this order.
pub struct Domain {
    pub pd: Pd,
    pub context: Context,
}
