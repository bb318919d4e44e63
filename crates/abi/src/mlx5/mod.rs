//! libmlx5.
//!
//! A structure with a `comp_mask` may be an older and shorter one. So its later fields are touched
//! only if the mask names them, and never through a reference to the whole.

pub mod create;
pub mod device;
pub mod devx;
pub mod events;
pub mod init_obj;
mod parts;
pub mod wr;
