//! Sending and receiving.

use std::net::SocketAddr;

use softverbs_device::Mr;
use softverbs_proto::region::Access;

use super::Socket;
use super::state::{Kind, State};
use crate::stream::connection::Region;
use crate::vectored::{Sink, Source};
use crate::{Error, Received, Result};

#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveFlags {
    pub dont_wait: bool,
    pub peek: bool,
    pub wait_all: bool,
}

impl Socket {
    /// A stream ignores `to`. Failing after some bytes have gone gives their count instead.
    pub fn send(&self, parts: &[&[u8]], to: Option<SocketAddr>, dont_wait: bool) -> Result<usize> {
        self.transmit(parts, dont_wait, |state, source| match &mut state.kind {
            Kind::Datagrams(datagrams) => datagrams.send(&mut state.base, source, to),
            _ => send_to_stream(state, source, None),
        })
    }

    /// Writes to the memory that the peer mapped at `offset`, in order with the stream.
    pub fn write_mapped(&self, bytes: &[u8], offset: u64, dont_wait: bool) -> Result<usize> {
        offset.checked_add(bytes.len() as u64).ok_or(Error::Invalid("the offset is too large"))?;
        self.transmit(&[bytes], dont_wait, |state, source| {
            send_to_stream(state, source, Some(offset))
        })
    }

    fn transmit(
        &self,
        parts: &[&[u8]],
        dont_wait: bool,
        step: impl Fn(&mut State, &mut Source<'_>) -> Result,
    ) -> Result<usize> {
        let mut source = Source::new(parts);
        let timeout = self.timeout(dont_wait, |options| options.send_timeout);
        match self.retry(timeout, |state| step(state, &mut source)) {
            Err(error) if source.done() == 0 => Err(error),
            _ => Ok(source.done()),
        }
    }

    pub fn receive(&self, parts: &mut [&mut [u8]], flags: ReceiveFlags) -> Result<Received> {
        let mut sink = Sink::new(parts);
        let timeout = self.timeout(flags.dont_wait, |options| options.receive_timeout);
        let outcome = self.retry(timeout, |State { kind, base, .. }| {
            if let Kind::Datagrams(datagrams) = kind {
                return datagrams.receive(base, &mut sink, flags.peek).map(Some);
            }
            let outcome = kind.connection().and_then(|it| it.receive(&mut sink, flags));
            // Data that arrived before a failure is delivered first.
            if sink.done() == 0 {
                base.take_error()?;
            }
            outcome.map(|()| None)
        });
        match outcome {
            Ok(Some(datagram)) => Ok(datagram),
            Err(error) if sink.done() == 0 => Err(error),
            _ => Ok(Received { copied: sink.done(), len: sink.done(), source: None }),
        }
    }

    /// Registers `len` bytes at `address`. With an offset, the peer may write them there.
    ///
    /// # Safety
    /// With an offset, those bytes may change at any time until they are unmapped or the socket is
    /// closed.
    #[allow(unsafe_code)]
    pub unsafe fn map(&self, address: u64, len: u64, offset: Option<u64>) -> Result {
        let access = offset.map_or(Access::empty(), |_| Access::LOCAL_WRITE | Access::REMOTE_WRITE);
        self.visit(|state| {
            let connection = state.kind.connection()?;
            // SAFETY: the caller's promise. No request of ours reads the region.
            let mr = unsafe { Mr::new(&connection.queues().pd, address, len, address, access) }?;
            connection.map(Region { mr, address, len, offset })
        })
    }

    pub fn unmap(&self, address: u64, len: u64) -> Result {
        self.visit(|state| state.kind.connection()?.unmap(address, len))
    }
}

fn send_to_stream(state: &mut State, source: &mut Source<'_>, offset: Option<u64>) -> Result {
    // After some bytes, the call returns their count, and the error is for the next.
    if source.done() == 0 {
        state.base.take_error()?;
    }
    state.kind.connection()?.send(source, offset)
}
