//! The launcher's part in `--capture`. The programs append the packets themselves.

use std::io;
use std::path::{Path, PathBuf};

use softverbs_os::Errno;
use softverbs_os::capture::CaptureFile;
use softverbs_proto::address::LinkLayer;

use crate::Error;

/// Makes the file an empty capture, and returns the path by which every process knows it.
pub fn begin(file: PathBuf, link: LinkLayer) -> Result<PathBuf, Error> {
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
