//! Telling beforehand that a program will not load our libraries. It would only find no adapter.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{ptr, slice};

use rustix::fs::{Access, CWD, FileType, Mode, OFlags, Stat, StatVfsMountFlags};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::process::{getgid, getuid};
use softverbs_os::say;

use crate::elf::{self, Elf};
use crate::scratch::with_joined;

/// A variable that rdma-core's libibverbs reads, and so a string in any program that contains it.
const MARK_OF_RDMA_CORE: &[u8] = b"RDMAV_FORK_SAFE";
/// One of these is in a program that links rdma-core or opens it.
const LIBRARY_NAMES: [&[u8]; 3] = [b"libibverbs", b"librdmacm", b"libibumad"];
/// How many scripts Linux lets be each other's interpreters.
const MAX_SCRIPTS: u8 = 4;
/// Of a longer path, only the end is shown.
const LONGEST_NAME: usize = 180;

/// How a program is named to the call that starts it.
#[derive(Clone, Copy)]
pub enum Program<'a> {
    /// A path, which starts from this directory if it is relative.
    At(BorrowedFd<'a>, &'a CStr),
    /// A name to look for in this value of `PATH`, unless it has a slash.
    Named(&'a CStr, Option<&'a CStr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The loader ignores `LD_PRELOAD` for these two, and removes it from the environment.
    OtherIdentity,
    Capabilities,
    Static,
    Musl,
    OtherArchitecture,
    /// The process is of another user than the launcher, or has another root directory.
    UnreadableLibraries,
}

/// Why a program is out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Finding {
    pub obstacle: Obstacle,
    /// Whether the file shows that the program uses RDMA. One that does not may load code that does.
    pub uses_rdma: bool,
    is_of_interpreter: bool,
}

impl Finding {
    /// Such a program would take our libibverbs for its own, and could not use it.
    pub fn forbids_preloading(self) -> bool {
        self.obstacle == Obstacle::Musl && self.uses_rdma
    }

    /// Says on standard error what will happen, and what to do.
    pub fn tell(self, program: Program, is_real: bool) {
        const AFTER_IT: &str =
            "put `softverbs run` after it, as in `sudo softverbs run -- COMMAND`";
        let (cause, cure) = match self.obstacle {
            Obstacle::OtherIdentity => ("is set-user-ID or set-group-ID", AFTER_IT),
            Obstacle::Capabilities => {
                ("has file capabilities", "run a copy of it, which `cp` makes without them")
            }
            Obstacle::Static => (
                "has rdma-core linked in statically",
                ["link it dynamically, or with libsoftverbs.a", "link it dynamically"]
                    [usize::from(is_real)],
            ),
            Obstacle::Musl => ("is built for musl", "use a build for glibc"),
            Obstacle::OtherArchitecture => (
                "is built for another architecture or for 32 bits",
                "use a 64-bit build, with a softverbs of the same architecture",
            ),
            Obstacle::UnreadableLibraries => (
                "is started by another user or under another root, and cannot read our libraries",
                "put `softverbs run` after the command that makes that change",
            ),
        };
        let effect = match (self.obstacle, is_real) {
            (Obstacle::OtherIdentity, false) => {
                "neither it nor what it starts will find an adapter"
            }
            (Obstacle::OtherIdentity, true) => {
                "neither it nor what it starts will be watched by --real"
            }
            (_, false) => "it will find no adapter",
            (_, true) => "it will not be watched by --real",
        };
        let subject = if self.is_of_interpreter { "the interpreter of " } else { "" };
        let (Program::At(_, name) | Program::Named(name, _)) = program;
        // The line has to stay short enough for `say` not to allocate.
        let name = name.to_bytes().rchunks(LONGEST_NAME).next().unwrap_or_default().escape_ascii();
        say(format_args!("{subject}\"{name}\" {cause}, so {effect}; {cure}"));
    }
}

impl Program<'_> {
    /// `None` if it will load the libraries, if it has no use for them, or if it cannot be started.
    pub fn inspect(self, can_read_libraries: bool) -> Option<Finding> {
        let mut file = self.open()?;
        for scripts in 0..=MAX_SCRIPTS {
            if let Some(interpreter) = file.interpreter() {
                file = interpreter;
                continue;
            }
            let unreadable = (!can_read_libraries).then_some(Obstacle::UnreadableLibraries);
            let obstacle = file.wrong_build().or_else(|| file.privilege()).or(unreadable)?;
            let uses_rdma = file.uses_rdma();
            let finding = Finding { obstacle, uses_rdma, is_of_interpreter: scripts > 0 };
            // A static program loads nothing more, so its file tells the whole truth.
            return (uses_rdma || obstacle != Obstacle::Static).then_some(finding);
        }
        None
    }

    /// Whether it begins with `#!`. `None` if there is no such program.
    pub fn is_script(self) -> Option<bool> {
        Some(self.open()?.interpreter().is_some())
    }

    fn open(self) -> Option<Executable> {
        match self {
            Self::At(dir, path) => Executable::open(dir, path),
            Self::Named(name, _) if name.to_bytes().contains(&b'/') => Executable::open(CWD, name),
            Self::Named(name, search) => {
                let search = search.unwrap_or(c"/bin:/usr/bin").to_bytes();
                search.split(|&byte| byte == b':').find_map(|dir| {
                    let dir = if dir.is_empty() { b"." } else { dir };
                    with_joined(&[dir, b"/", name.to_bytes()], |it| Executable::open(CWD, it))?
                })
            }
        }
    }
}

struct Executable {
    file: OwnedFd,
    stat: Stat,
}

impl Executable {
    fn open(dir: BorrowedFd, path: &CStr) -> Option<Self> {
        // Opening a device or a FIFO has effects, so its kind is looked at first.
        let stat = rustix::fs::statat(dir, path, rustix::fs::AtFlags::empty()).ok()?;
        if !FileType::from_raw_mode(stat.st_mode).is_file() || stat.st_mode & 0o111 == 0 {
            return None;
        }
        let open = |flags| rustix::fs::openat(dir, path, flags | OFlags::CLOEXEC, Mode::empty());
        // Some systems let nobody read their set-user-ID programs.
        let file = open(OFlags::RDONLY).or_else(|_| open(OFlags::PATH)).ok()?;
        Some(Self { file, stat })
    }

    /// The program on its first line, if it is a script.
    fn interpreter(&self) -> Option<Self> {
        let start: [u8; 256] = elf::read(self.file.as_fd(), 0);
        let mut words = start.strip_prefix(b"#!")?.split(|byte| b" \t\n\0".contains(byte));
        with_joined(&[words.find(|word| !word.is_empty())?], |path| Self::open(CWD, path))?
    }

    fn wrong_build(&self) -> Option<Obstacle> {
        let elf = Elf::new(self.file.as_fd())?;
        match elf.loader() {
            None => Some(Obstacle::Static).filter(|_| self.privilege().is_none()),
            Some(_) if !elf.is_native() => Some(Obstacle::OtherArchitecture),
            Some(path) => {
                let path = CStr::from_bytes_until_nul(&path).ok()?.to_bytes();
                contains(path, b"ld-musl").then_some(Obstacle::Musl)
            }
        }
    }

    fn privilege(&self) -> Option<Obstacle> {
        let mode = Mode::from_raw_mode(self.stat.st_mode);
        let changes_identity = mode.contains(Mode::SUID) && self.stat.st_uid != getuid().as_raw()
            || mode.contains(Mode::SGID | Mode::XGRP) && self.stat.st_gid != getgid().as_raw();
        let has_capabilities =
            || rustix::fs::fgetxattr(&self.file, c"security.capability", &mut [0u8; 0][..]).is_ok();
        let obstacle = if changes_identity && rustix::thread::no_new_privs() != Ok(true) {
            Obstacle::OtherIdentity
        } else if has_capabilities() && !getuid().is_root() {
            Obstacle::Capabilities
        } else {
            return None;
        };
        let mount = rustix::fs::fstatvfs(&self.file).ok()?;
        (!mount.f_flag.contains(StatVfsMountFlags::NOSUID)).then_some(obstacle)
    }

    fn uses_rdma(&self) -> bool {
        let Some(elf) = Elf::new(self.file.as_fd()) else { return false };
        let whole = 0..self.stat.st_size as u64;
        if elf.loader().is_some() {
            return self.search(whole, |it| LIBRARY_NAMES.iter().any(|name| contains(it, name)));
        }
        self.search(elf.constants().unwrap_or(whole), |it| contains(it, MARK_OF_RDMA_CORE))
    }

    /// What `find` says of a part of the file.
    fn search(&self, part: Range<u64>, find: impl FnOnce(&[u8]) -> bool) -> bool {
        let len = self.stat.st_size as usize;
        // SAFETY: the mapping is new, has the file's length, and is not used after the call.
        unsafe {
            let mapped =
                mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, &self.file, 0);
            let Ok(start) = mapped else { return false };
            let bytes = slice::from_raw_parts(start.cast::<u8>(), len);
            let is_found = bytes.get(part.start as usize..part.end as usize).is_some_and(find);
            let _ = munmap(start, len);
            is_found
        }
    }
}

/// Whether this process could load the library at `path`.
pub(crate) fn is_readable(path: &CStr) -> bool {
    rustix::fs::access(path, Access::READ_OK).is_ok()
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    // SAFETY: both come with their lengths.
    !unsafe { libc::memmem(text.as_ptr().cast(), text.len(), part.as_ptr().cast(), part.len()) }
        .is_null()
}
