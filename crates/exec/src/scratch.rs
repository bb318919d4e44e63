//! Room for the length of a call, without `malloc`.

use std::ffi::CStr;
use std::{ptr, slice};

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

const SMALL: usize = 256;
const LARGE: usize = 4096;

/// Calls `call` with that many words of zero.
///
/// They are on the stack unless they are very many, since a mapping would stay in the parent of a
/// `vfork` once `execve` has succeeded.
pub fn with_words<T>(count: usize, call: impl FnOnce(&mut [usize]) -> T) -> Result<T, Errno> {
    if count <= SMALL {
        return Ok(on_stack::<SMALL, T>(count, call));
    } else if count <= LARGE {
        return Ok(on_stack::<LARGE, T>(count, call));
    }
    let (len, rights) = (count * size_of::<usize>(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, has that length, and is not used after the call.
    unsafe {
        let start = mmap_anonymous(ptr::null_mut(), len, rights, MapFlags::PRIVATE)?;
        let result = call(slice::from_raw_parts_mut(start.cast(), count));
        let _ = munmap(start, len);
        Ok(result)
    }
}

// Out of line, so that only a call that needs this much stack takes it.
#[inline(never)]
fn on_stack<const WORDS: usize, T>(count: usize, call: impl FnOnce(&mut [usize]) -> T) -> T {
    call(&mut [0; WORDS][..count])
}

/// Calls `call` with the text that `write` gives piece by piece. That is asked twice.
pub fn with_text<T>(
    write: impl Fn(&mut dyn FnMut(&[u8])),
    call: impl FnOnce(&[u8]) -> T,
) -> Result<T, Errno> {
    let mut len = 0;
    write(&mut |piece| len += piece.len());
    with_words(len.div_ceil(size_of::<usize>()), |words| {
        // SAFETY: the words have room for that many bytes.
        let text = unsafe { slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>(), len) };
        let mut room = text.iter_mut();
        write(&mut |piece| piece.iter().zip(&mut room).for_each(|(&byte, to)| *to = byte));
        call(text)
    })
}

/// Calls `call` with the pieces joined into a C string, unless one has a zero in it.
pub fn with_joined<T>(pieces: &[&[u8]], call: impl FnOnce(&CStr) -> T) -> Option<T> {
    let write = |put: &mut dyn FnMut(&[u8])| {
        pieces.iter().for_each(|piece| put(piece));
        put(b"\0");
    };
    with_text(write, |text| CStr::from_bytes_with_nul(text).ok().map(call)).ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_comes_whole() {
        for len in [0, 7, SMALL * 8 - 2, SMALL * 8 - 1, LARGE * 8 - 2, LARGE * 8 - 1, 1 << 20] {
            let piece = vec![b'a'; len];
            let joined = with_joined(&[&piece, b"z"], |text| text.to_bytes().to_vec());
            assert_eq!(joined, Some([&piece[..], b"z"].concat()));
        }
    }
}
