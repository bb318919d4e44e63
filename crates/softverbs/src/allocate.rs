//! Allocating and registering memory.

use std::sync::Arc;

use softverbs_observe::calls::Scoped;
use softverbs_os::mapping::Mapping;
use softverbs_proto::limits::MAX_MESSAGE;
use softverbs_proto::qp::within;
use softverbs_proto::region::Access;

use crate::domain::Domain;
use crate::error::{Attempt, admit};
use crate::memory::{Memory, WORD};
use crate::{Buffer, Result};

pub fn memory(domain: &Arc<Domain>, len: usize, access: Access) -> Result<Memory> {
    admit(&domain.context, "ibv_reg_mr", domain.context.scope())?;
    let pages = Mapping::private(len.max(1).div_ceil(WORD).saturating_mul(WORD))
        .trying_to(&format!("allocate {len} bytes"))?;
    Memory::register(domain, pages, len, access).trying_to(&format!("register {len} bytes"))
}

pub fn buffer(domain: &Arc<Domain>, len: usize) -> Result<Buffer> {
    within("the length", len as u64, MAX_MESSAGE).trying_to("make a buffer")?;
    // A message may be empty, but a registration may not.
    Ok(Buffer::new(memory(domain, len.max(1), Access::LOCAL_WRITE)?, len))
}
