//! Telling beforehand that a program will not load the libraries. It would only find no device.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use rustix::fs::Mode;
use rustix::process::{getgid, getuid};
use softverbs_os::say;

/// A variable that rdma-core's libibverbs reads, and so a string in any program that contains it.
const MARK_OF_RDMA_CORE: &[u8] = b"RDMAV_FORK_SAFE";

pub fn warn_if_out_of_reach(program: &OsStr, is_real: bool) {
    let Some(path) = find(program) else { return };
    let ([neither, it], other_cure) = match is_real {
        true => (["be watched by --real", "not be watched by --real"], ""),
        false => (["find an adapter", "find no adapter"], ", or with libsoftverbs.a"),
    };
    if fs::metadata(&path).is_ok_and(|file| changes_identity(&file)) {
        say(format_args!(
            "{program:?} is set-user-ID or set-group-ID, so neither it nor what it starts will \
             {neither}; put `softverbs run` after it, as in `sudo softverbs run -- COMMAND`"
        ));
    } else if File::open(&path).is_ok_and(|file| is_static(&file) == Some(true))
        && fs::read(&path).is_ok_and(|image| has_rdma_core(&image))
    {
        say(format_args!(
            "{program:?} has rdma-core linked in statically, so it will {it}; link it \
             dynamically{other_cure}"
        ));
    }
}

fn find(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(PathBuf::from(program)).filter(|path| path.is_file());
    }
    let search = std::env::var_os("PATH")?;
    std::env::split_paths(&search).map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// The loader ignores `LD_PRELOAD` for such a program, and removes it from the environment.
fn changes_identity(file: &fs::Metadata) -> bool {
    let mode = Mode::from_raw_mode(file.mode());
    mode.contains(Mode::SUID) && file.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID | Mode::XGRP) && file.gid() != getgid().as_raw()
}

/// Whether a 64-bit, little-endian ELF file names no loader. `None` for any other file.
fn is_static(file: &File) -> Option<bool> {
    const PT_INTERP: u64 = 3;
    let number = |offset, len| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..len], offset).ok().map(|()| u64::from_le_bytes(bytes))
    };
    number(0, 6).filter(|magic| magic.to_le_bytes().starts_with(b"\x7fELF\x02\x01"))?;
    // The fields e_phoff, e_phentsize and e_phnum.
    let (table, size, count) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    Some((0..count).all(|index| number(table.wrapping_add(index * size), 4) != Some(PT_INTERP)))
}

fn has_rdma_core(image: &[u8]) -> bool {
    image.windows(MARK_OF_RDMA_CORE.len()).any(|bytes| bytes == MARK_OF_RDMA_CORE)
}
