//! Taking completions, which gives the buffers back.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use softverbs_device::seam::Aim;
use softverbs_os::Errno;
use softverbs_proto::work::{self, CompletionFlags, CompletionOpcode};

use super::{InFlight, QueuePair};
use crate::error::Attempt;
use crate::{Completion, Error, ErrorKind, Operation, RequestId, Result, Status};

impl QueuePair {
    /// Takes the next completion, if there is one.
    ///
    /// A request that has failed comes as an error of the kind [`ErrorKind::Failed`], with the
    /// cause and the buffer. Go on polling for the buffers of the others.
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let mut next = None;
        self.cq.poll(1, |entry| next = Some(*entry)).trying_to("poll")?;
        let ended = next.and_then(|it| Some((it, self.in_flight.remove(&RequestId(it.wr_id))?)));
        ended.map(|(entry, request)| self.finish(&entry, request)).transpose()
    }

    /// Like [`Self::poll`], but sleeps until there is a completion. After `timeout` it fails with
    /// [`ErrorKind::TimedOut`], and says what is being waited for.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        let start = Instant::now();
        let mut is_armed = false;
        loop {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            match timeout.saturating_sub(start.elapsed()) {
                Duration::ZERO => return Err(self.timed_out(timeout)),
                left if is_armed => self.sleep(left)?,
                _ => self.arm()?,
            }
            is_armed = !is_armed;
        }
    }

    /// Clears the [descriptor](Self::as_fd), and has the next completion make it readable.
    ///
    /// Those that are there already do not count. So an event loop arms, polls until `None`, waits
    /// for the descriptor, and starts again. It may be woken for nothing.
    pub fn arm(&mut self) -> Result<()> {
        while self.channel.next_event().is_ok() {
            self.cq.acknowledge_completion_events(1);
        }
        self.cq.request_notification(false).trying_to("arm the queue pair")
    }

    fn sleep(&self, longest: Duration) -> Result<()> {
        let longest = Timespec::try_from(longest).ok();
        match rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], longest.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno).trying_to("wait"),
        }
    }

    fn finish(&mut self, entry: &work::Completion, request: InFlight) -> Result<Completion> {
        let InFlight { mut operation, mut buffer } = request;
        let request = RequestId(entry.wr_id);
        let is_atomic = matches!(operation, Operation::FetchAdd | Operation::CompareSwap);
        if let Some(status) = Status::of(entry.status) {
            let error = Error::new(ErrorKind::Failed(status), self.why_failed(entry));
            return Err(error.about(request).returning((!is_atomic).then_some(buffer)));
        }
        let mut immediate = None;
        if operation == Operation::Receive {
            let has_immediate = entry.flags.contains(CompletionFlags::WITH_IMM);
            immediate = has_immediate.then_some(u32::from_be(entry.imm));
            if entry.opcode == CompletionOpcode::ReceiveWriteWithImm {
                operation = Operation::ReceiveWrite;
                buffer.set_len(0);
            } else {
                buffer.set_len(entry.byte_len as usize);
            }
        }
        let (buffer, previous) = if is_atomic {
            let previous = buffer.first_chunk().copied().map(u64::from_ne_bytes);
            self.spare_words.push(buffer);
            (None, previous)
        } else {
            (Some(buffer), None)
        };
        Ok(Completion { request, operation, buffer, immediate, previous })
    }

    fn why_failed(&self, entry: &work::Completion) -> String {
        let work::Completion { wr_id, qpn, status, .. } = *entry;
        let what = format!("wr_id {wr_id} on QP {qpn} failed with {status}");
        match (status, self.inquest.cause()) {
            (work::Status::Flushed, Some(cause)) => format!("{what}, after {cause}"),
            (_, None) if self.qp.target().has_failed => {
                format!("{what}: a fault rule has made the adapter fail")
            }
            (work::Status::Flushed, None) => format!("{what}: the QP is in the error state"),
            (_, cause) => cause.unwrap_or(what),
        }
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        let is_receive = |request: &InFlight| request.operation == Operation::Receive;
        let why = match self.qp.waiting_for() {
            Some(why) => why,
            None if self.in_flight.is_empty() => "nothing is in flight".into(),
            None if !self.is_connected => "it is not connected".into(),
            None if self.in_flight.values().all(is_receive) => "no message has arrived".into(),
            None => "its requests are still on their way".into(),
        };
        let what = format!("nothing completed on QP {} in {timeout:?}", self.endpoint.qpn);
        Error::new(ErrorKind::TimedOut, format_args!("{what}: {why}"))
    }
}

/// For `poll`, `epoll` or an async runtime, with [`QueuePair::arm`]. Wait for it, but do not read
/// it or change its flags.
impl AsFd for QueuePair {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.fd()
    }
}
