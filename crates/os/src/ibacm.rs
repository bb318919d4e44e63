//! Reaching the ibacm of this host of the fabric. The machine's own is never asked: its paths are
//! those of another network.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::redirect::IBACM_VARIABLE;

/// ibacm gives up by itself well before this, unless it is stopped.
const PATIENCE: Duration = Duration::from_secs(60);

/// A connection to it. Call its functions with cancellation postponed.
pub struct Ibacm(UnixStream);

impl Ibacm {
    /// `None` if it does not run. As librdmacm does, this prefers a port that it has published.
    pub fn connect() -> Option<Self> {
        let dir = PathBuf::from(crate::settings::environ::variable(IBACM_VARIABLE)?);
        let port = fs::read_to_string(dir.join("ibacm.port")).ok();
        let socket: OwnedFd = match port.and_then(|text| text.trim().parse::<u16>().ok()) {
            Some(port) => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?.into(),
            None => {
                // The directory's own path may be too long for a socket's address.
                let dir = fs::File::open(dir).ok()?;
                UnixStream::connect(format!("/proc/self/fd/{}/ibacm.sock", dir.as_raw_fd()))
                    .ok()?
                    .into()
            }
        };
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE)).ok()?;
        // Either kind is read and written in the same way.
        Some(Self(socket.into()))
    }

    /// Sends a request, and reads the answer. Its first `N` bytes tell `len_of` how long it is.
    pub fn ask<const N: usize>(
        &mut self,
        request: &[u8],
        len_of: impl Fn(&[u8; N]) -> usize,
    ) -> io::Result<Vec<u8>> {
        self.0.write_all(request)?;
        let mut header = [0; N];
        self.0.read_exact(&mut header)?;
        let mut answer = header.to_vec();
        answer.resize(len_of(&header).max(N), 0);
        self.0.read_exact(&mut answer[N..]).map(|()| answer)
    }
}
