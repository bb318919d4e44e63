//! Gathers the facts about a QP's oldest request, for the code that explains it.

use softverbs_engine::requester::Fragment;
use softverbs_observe::explain::requester::{OldestRequest, RequestHistory};

use super::context::QpContext;
use crate::process::Process;

/// `fragment` is the first of the oldest request that has no response.
#[cold]
pub fn with_oldest<T>(
    process: &Process,
    qp: &mut QpContext,
    fragment: &Fragment,
    explain: impl FnOnce(&OldestRequest<'_>, &mut RequestHistory) -> T,
) -> T {
    let mut history = std::mem::take(qp.history());
    let wqe = qp.wqe(fragment);
    let sges = qp.queue.data(wqe).1;
    let oldest = OldestRequest {
        explainer: &process.explainer,
        attr: &qp.attr_with_peer(),
        pd: qp.setup.identity.pd,
        adapter: qp.setup.adapter,
        wr_id: wqe.wr_id,
        len: sges.iter().map(|sge| u64::from(sge.length)).sum::<u64>().max(wqe.len.into()),
        sges,
        is_multicast: qp.queue.datagrams.front().is_some_and(|path| path.group.is_some()),
        request: qp.request(fragment),
        peer: qp.peer.as_deref().map(|peer| peer.view()),
        xrc_target: process.xrc.target(qp.attr.dest_qpn).map(|target| target.record),
        obstacle: qp.paths.obstacle(),
    };
    let result = explain(&oldest, &mut history);
    *qp.history() = history;
    result
}
