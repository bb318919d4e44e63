//! The control channel between the two processes.

use std::io::{BufRead, Write};

use super::error::{BenchError, Result};

/// The pipes by which the two processes introduce themselves and keep in step.
pub(super) struct Control {
    pub input: Box<dyn BufRead>,
    pub output: Box<dyn Write>,
}

impl Control {
    /// Gives the other process a number, and waits for its own.
    pub(super) fn exchange(&mut self, ours: u64) -> Result<u64> {
        self.output.write_all(&ours.to_ne_bytes()).and_then(|()| self.output.flush())?;
        let mut theirs = [0; 8];
        self.input.read_exact(&mut theirs).map_err(|_| BenchError::PeerEnded)?;
        Ok(u64::from_ne_bytes(theirs))
    }
}
