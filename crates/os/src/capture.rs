//! A capture file, to which any number of processes append.
//!
//! Nothing is buffered, so a crash loses nothing. But the kernel gives up in mid-write when its
//! caller is killed, so each writer first cuts off a packet that another has left unfinished.

use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, FlockOperation, Mode, OFlags, flock, fstat, ftruncate};
use rustix::io::{Errno, Result, pread, write};
use rustix::process::{Resource, getrlimit};
use softverbs_proto::address::LinkLayer;
use softverbs_wire::capture::{Recording, pcapng};

use crate::clock;
use crate::fork::PrivateFd;
use crate::thread::Backoff;

/// A writer that has the file for this long is stopped, and so leaves it whole.
const PATIENCE: Duration = Duration::from_millis(500);
/// How many bytes [`CaptureFile::take_packets`] reads at once: many packets of the longest kind.
const MOST_TAKEN: u64 = 1 << 20;
/// How many that it has taken may stay in the file.
const MOST_KEPT: u64 = 8 << 20;

pub struct CaptureFile {
    fd: PrivateFd,
    link: LinkLayer,
    /// Where the first packet starts, and where one that this process wrote or checked ends.
    start: u64,
    end: u64,
    /// The last wait for a turn was in vain.
    is_held_up: bool,
    /// Past this the kernel would end the program with `SIGXFSZ`.
    limit: u64,
}

impl CaptureFile {
    /// Replaces what the file holds with an empty capture.
    pub fn create(path: &Path, link: LinkLayer) -> Result<Self> {
        let mut file = Self::new(path, OFlags::CREATE, link)?;
        file.in_turn(|file, _| {
            ftruncate(&file.fd, 0)?;
            file.write(0, &pcapng::header(link))
        })?;
        Ok(file)
    }

    /// Fails with `EINVAL` unless [`Self::create`] made the file.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Self::new(path, OFlags::empty(), LinkLayer::default())?;
        let mut header = vec![0; file.start as usize];
        pread(&file.fd, &mut header[..], 0)?;
        let links = [LinkLayer::InfiniBand, LinkLayer::Ethernet];
        let link = links.into_iter().find(|&link| pcapng::header(link) == header);
        Ok(Self { link: link.ok_or(Errno::INVAL)?, ..file })
    }

    /// Fails with `ESPIPE` for anything but a regular file.
    fn new(path: &Path, flags: OFlags, link: LinkLayer) -> Result<Self> {
        let flags = flags | OFlags::RDWR | OFlags::APPEND | OFlags::CLOEXEC;
        let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY;
        let fd = PrivateFd::open(|| rustix::fs::open(path, flags, Mode::from_raw_mode(0o666)))?;
        if !FileType::from_raw_mode(fstat(&fd)?.st_mode).is_file() {
            return Err(Errno::SPIPE);
        }
        let start = pcapng::header(link).len() as u64;
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        Ok(Self { fd, link, start, end: start, is_held_up: false, limit })
    }

    /// Adds what `record` makes. It runs in this process's turn, so times only ever rise.
    pub fn append(&mut self, record: impl FnOnce(&mut Recording)) -> Result<()> {
        self.in_turn(|file, is_alone| {
            let mut recording = Recording::new(file.link, clock::to_wall_clock(clock::now()));
            record(&mut recording);
            let size = fstat(&file.fd)?.st_size as u64;
            let end = if is_alone { file.mend(size)? } else { size };
            file.write(end, &recording.bytes)
        })
    }

    /// Cuts off an unfinished packet, if there is one.
    pub fn finish(&mut self) -> Result<()> {
        self.append(|_| {})
    }

    /// What the file holds before its first packet.
    pub fn header(&self) -> Vec<u8> {
        pcapng::header(self.link)
    }

    /// For the one process that passes the capture on: the next whole packets, or nothing. The file is
    /// emptied whenever it is long and all of it has been taken.
    pub fn take_packets(&mut self) -> Result<Vec<u8>> {
        self.in_turn(|file, is_alone| {
            let unread = (fstat(&file.fd)?.st_size as u64).saturating_sub(file.end);
            if unread == 0 && is_alone && file.end > MOST_KEPT {
                ftruncate(&file.fd, file.start)?;
                file.end = file.start;
            }
            let (mut bytes, mut whole) = (vec![0; unread.min(MOST_TAKEN) as usize], 0);
            let read = pread(&file.fd, &mut bytes[..], file.end)?;
            while let Some(len) =
                bytes[whole..read].first_chunk().copied().and_then(pcapng::packet_len)
                && len as usize <= read - whole
            {
                whole += len as usize;
            }
            bytes.truncate(whole);
            file.end += whole as u64;
            Ok(bytes)
        })
    }

    fn in_turn<T>(&mut self, work: impl FnOnce(&mut Self, bool) -> Result<T>) -> Result<T> {
        let (start, mut backoff) = (Instant::now(), Backoff::default());
        let is_alone = loop {
            match flock(&self.fd, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::AGAIN) if !self.is_held_up && start.elapsed() < PATIENCE => {
                    backoff.pause()
                }
                outcome => break outcome.is_ok(),
            }
        };
        self.is_held_up = !is_alone;
        let outcome = work(self, is_alone);
        let _ = flock(&self.fd, FlockOperation::Unlock);
        outcome
    }

    fn write(&mut self, end: u64, bytes: &[u8]) -> Result<()> {
        let new_end = end + bytes.len() as u64;
        if new_end > self.limit {
            return Err(Errno::FBIG);
        } else if write(&self.fd, bytes)? < bytes.len() {
            return ftruncate(&self.fd, end).and(Err(Errno::NOSPC));
        } else if !self.is_held_up {
            self.end = new_end;
        }
        Ok(())
    }

    /// Returns the size that the file then has.
    fn mend(&self, size: u64) -> Result<u64> {
        let last_len = |end: u64| Some(u32::from_le_bytes(self.read(end.checked_sub(4)?)?).into());
        let ends_packet = |end: u64| {
            let len = last_len(end).filter(|&len| len <= end);
            len.is_some_and(|len| self.packet_len(end - len) == Some(len))
        };
        if size == self.end || size <= self.start || ends_packet(size) {
            return Ok(size);
        }
        // Another run may have started the file anew.
        let mut end = if ends_packet(self.end) { self.end } else { self.start };
        while let Some(len) = self.packet_len(end).filter(|len| end + len <= size) {
            end += len;
        }
        ftruncate(&self.fd, end).map(|()| end)
    }

    fn packet_len(&self, at: u64) -> Option<u64> {
        pcapng::packet_len(self.read(at)?)
    }

    fn read<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        (pread(&self.fd, &mut bytes, at) == Ok(N)).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use softverbs_proto::ids::Lid;
    use softverbs_wire::capture::{Path, exchange};

    use super::*;

    fn add_packet(file: &mut CaptureFile) {
        let path = Path { slid: Lid(1), dlid: Lid(2), sl: 0, grh: None, flow: 0 };
        let packet = exchange::management(&[6; _], Default::default());
        file.append(|recording| recording.add(&path, &packet)).unwrap();
    }

    #[test]
    fn a_packet_that_was_cut_short_anywhere_makes_way_for_the_next() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(CaptureFile::open(file.path()).err(), Some(Errno::INVAL));
        let size = || fs::metadata(file.path()).unwrap().len();
        let mut survivor = CaptureFile::create(file.path(), LinkLayer::InfiniBand).unwrap();
        let (header, mut killed) = (size(), CaptureFile::open(file.path()).unwrap());
        add_packet(&mut killed);
        let packet = size() - header;
        for missing in 1..packet {
            let before = size();
            (0..2).for_each(|_| add_packet(&mut killed));
            file.as_file().set_len(size() - missing).unwrap();
            add_packet(&mut survivor);
            assert_eq!(size(), before + 2 * packet);
        }
    }

    #[test]
    fn a_reader_takes_each_whole_packet_once_and_keeps_the_file_short() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let size = || fs::metadata(file.path()).unwrap().len();
        let mut writer = CaptureFile::create(file.path(), LinkLayer::InfiniBand).unwrap();
        let mut reader = CaptureFile::open(file.path()).unwrap();
        let mut take_all = || {
            let lengths = std::iter::repeat_with(|| reader.take_packets().unwrap().len() as u64);
            lengths.take_while(|&len| len > 0).sum::<u64>()
        };
        add_packet(&mut writer);
        let packet = take_all();
        let count = MOST_KEPT / packet + 1;
        (0..=count).for_each(|_| add_packet(&mut writer));
        file.as_file().set_len(size() - 1).unwrap();
        assert_eq!(take_all(), count * packet);
        add_packet(&mut writer);
        assert_eq!((take_all(), size()), (packet, writer.start));
        add_packet(&mut writer);
        assert_eq!(take_all(), packet);
    }

    #[test]
    fn a_stopped_writer_holds_nobody_up_for_long() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut running = CaptureFile::create(file.path(), LinkLayer::Ethernet).unwrap();
        flock(file.as_file(), FlockOperation::LockExclusive).unwrap();
        (0..1000).for_each(|_| add_packet(&mut running));
        assert!(fs::metadata(file.path()).unwrap().len() > 1000 * 256);
    }
}
