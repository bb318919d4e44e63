//! A caller's buffers, taken as one run of bytes, and how far a call has got in them.

use softverbs_device::Buffer;

pub struct Source<'a> {
    current: &'a [u8],
    rest: &'a [&'a [u8]],
    len: usize,
    done: usize,
}

impl<'a> Source<'a> {
    pub fn new(parts: &'a [&'a [u8]]) -> Self {
        let len = parts.iter().map(|part| part.len()).sum();
        Self { current: &[], rest: parts, len, done: 0 }
    }

    pub fn done(&self) -> usize {
        self.done
    }

    pub fn left(&self) -> usize {
        self.len - self.done
    }

    /// The next bytes, up to `most`, that lie together.
    pub fn take(&mut self, most: usize) -> Option<&'a [u8]> {
        while self.current.is_empty() {
            self.current = self.rest.split_off_first()?;
        }
        let piece = self.current.split_off(..most.min(self.current.len()))?;
        self.done += piece.len();
        (most > 0).then_some(piece)
    }

    /// The next `len` bytes, if they lie together.
    pub fn take_whole(&mut self, len: usize) -> Option<&'a [u8]> {
        self.take(0);
        if self.current.len() >= len { self.take(len) } else { None }
    }

    pub fn copy_to(&mut self, buffer: &Buffer, mut at: usize, len: usize) {
        let end = at + len;
        while let Some(piece) = self.take(end - at) {
            buffer.write(at, piece);
            at += piece.len();
        }
    }
}

pub struct Sink<'a, 'b> {
    parts: &'a mut [&'b mut [u8]],
    len: usize,
    done: usize,
}

impl<'a, 'b> Sink<'a, 'b> {
    pub fn new(parts: &'a mut [&'b mut [u8]]) -> Self {
        let len = parts.iter().map(|part| part.len()).sum();
        Self { parts, len, done: 0 }
    }

    pub fn done(&self) -> usize {
        self.done
    }

    pub fn left(&self) -> usize {
        self.len - self.done
    }

    /// Copies as much of `from` as there is room for, and says how much that was.
    pub fn copy_from(&mut self, buffer: &Buffer, from: std::ops::Range<usize>) -> usize {
        let (mut skip, mut copied) = (self.done, 0);
        for part in self.parts.iter_mut() {
            let start = skip.min(part.len());
            let len = (part.len() - start).min(from.len() - copied);
            buffer.read(from.start + copied, &mut part[start..start + len]);
            skip -= start;
            copied += len;
        }
        self.done += copied;
        copied
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReceiveFlags {
    pub dont_wait: bool,
    pub peek: bool,
    pub wait_all: bool,
}
