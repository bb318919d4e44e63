//! The launcher's part in `--capture`. The programs append the packets themselves.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use softverbs_os::capture::CaptureFile;
use softverbs_os::fabric::{self, JoinError};
use softverbs_os::run::RunDir;
use softverbs_os::settings::Settings;
use softverbs_os::{Errno, say};
use softverbs_proto::address::LinkLayer;

use crate::Error;

/// In place of a file's name, this means standard output.
const STANDARD_OUTPUT: &str = "-";
/// How long a packet may wait to be passed on.
const INTERVAL: Duration = Duration::from_millis(20);

/// Makes the file an empty capture, and returns the path by which every process knows it.
pub fn begin(file: PathBuf, link: LinkLayer) -> Result<PathBuf, Error> {
    if file.as_os_str() == STANDARD_OUTPUT {
        return Err(Error::NobodyToStream);
    }
    let begun = CaptureFile::create(&file, link).map_err(|errno| match errno {
        Errno::SPIPE => io::Error::other("it is a pipe or a device"),
        errno => errno.into(),
    });
    begun.and_then(|_| file.canonicalize()).map_err(|cause| Error::Capture(file, cause))
}

/// A program that was killed may have left half a packet. One that removed the file meant to.
pub fn end(file: &Path) {
    let _ = CaptureFile::open(file).and_then(|mut file| file.finish());
}

/// `--capture -`. Programs append to a file as usual, and the launcher copies whole packets from there.
/// So a program that is killed cannot spoil the stream, and a slow reader holds no program up.
pub struct Stream {
    file: PathBuf,
    /// Dropping the sender tells the thread that no more packets come.
    copier: Option<(Sender<()>, JoinHandle<()>)>,
    _dir: RunDir,
}

impl Stream {
    /// If `option` asks for standard output, makes it name the stream's file instead.
    pub fn take_over(option: &mut Option<PathBuf>) -> Result<Option<Self>, Error> {
        let Some(file) = option.as_mut().filter(|file| file.as_os_str() == STANDARD_OUTPUT) else {
            return Ok(None);
        };
        if io::stdout().is_terminal() {
            return Err(Error::CaptureToTerminal);
        }
        // The runtime directory is in memory, and has no room for the backlog of a slow reader.
        let name = format!("softverbs-captures-{}", rustix::process::geteuid().as_raw());
        let place = Settings { dir: Some(std::env::temp_dir().join(name)), ..Settings::default() };
        fabric::sweep(&place);
        let dir = RunDir::create(&place).map_err(JoinError::Dir)?;
        *file = dir.path().join("capture");
        Ok(Some(Self { file: file.clone(), copier: None, _dir: dir }))
    }

    /// Starts its thread. That is a step of its own, since a launcher forks before it has one.
    pub fn start(&mut self) {
        let (file, (sender, receiver)) = (self.file.clone(), mpsc::channel());
        let copy = move || {
            if let Err(error) = copy(&file, &receiver) {
                say(format_args!("the capture ends here: {error}"));
            }
        };
        self.copier = Some((sender, std::thread::spawn(copy)));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.copier.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn copy(file: &Path, end: &Receiver<()>) -> io::Result<()> {
    let mut capture = CaptureFile::open(file)?;
    let mut output = Some(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let (mut bytes, mut is_last) = (capture.header(), false);
    loop {
        match output.as_mut().map(|output| output.write_all(&bytes)) {
            // The reader has had enough, as `tshark -c` does. Taking packets still keeps the file short.
            Some(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => output = None,
            written => written.unwrap_or(Ok(()))?,
        }
        bytes = capture.take_packets()?;
        if bytes.is_empty() && is_last {
            return Ok(());
        } else if bytes.is_empty() {
            is_last = end.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Disconnected);
        }
    }
}
