//! Memory that processes share, and typed views of it.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, fstat, ftruncate, memfd_create};
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};
pub use rustix::param::page_size;

use crate::fork::{Generation, PrivateFd};
use crate::guarded;
use crate::sync::{AtomicU32, AtomicU64};

/// A type that can live in memory that another process writes at any time.
///
/// # Safety
/// It holds only atomics and padding, and any bytes are a valid value.
pub unsafe trait Shareable: Sync {
    /// The value that fresh shared memory holds.
    fn zeroed() -> Self;
}

macro_rules! shareable_atomics {
    ($($atomic:ty),+) => {$(
        // SAFETY: an atomic integer.
        unsafe impl Shareable for $atomic {
            fn zeroed() -> Self {
                Self::new(0)
            }
        }
    )+};
}
shareable_atomics!(AtomicU8, AtomicU32, AtomicU64);

// SAFETY: an array holds nothing but its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {
    fn zeroed() -> Self {
        std::array::from_fn(|_| T::zeroed())
    }
}

/// Declares a structure with a fixed layout whose fields are all [`Shareable`], and so is too.
#[macro_export]
macro_rules! shareable {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident $(<const $size:ident: usize>)? {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)+
    })+) => {$(
        $(#[$meta])*
        #[repr(C)]
        $vis struct $name $(<const $size: usize>)? {
            $($(#[$field_meta])* $field_vis $field: $type,)+
        }

        // SAFETY: `zeroed` compiles only if every field is `Shareable`.
        unsafe impl $(<const $size: usize>)? $crate::mapping::Shareable for $name $(<$size>)? {
            fn zeroed() -> Self {
                Self { $($field: <$type as $crate::mapping::Shareable>::zeroed(),)+ }
            }
        }
    )+};
}

/// A value with a pair of cache lines to itself: processors fetch them two at a time.
#[repr(C, align(128))]
pub struct Line<T>(T);

// SAFETY: it holds a `T` and padding.
unsafe impl<T: Shareable> Shareable for Line<T> {
    fn zeroed() -> Self {
        Self(T::zeroed())
    }
}

impl<T> std::ops::Deref for Line<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A file in memory with no name. It costs only what is touched, and ends with its last user.
#[derive(Debug)]
pub struct SharedFile(PrivateFd);

impl SharedFile {
    pub fn create(len: usize) -> Result<Self> {
        let file = Self(PrivateFd::open(|| memfd_create(c"softverbs", MemfdFlags::CLOEXEC))?);
        file.grow(len)?;
        Ok(file)
    }

    pub fn holding(bytes: &[u8]) -> Result<Self> {
        let file = Self::create(bytes.len())?;
        let written = rustix::io::pwrite(&file, bytes, 0)?;
        if written == bytes.len() { Ok(file) } else { Err(Errno::NOSPC) }
    }

    pub fn contents(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.size()?];
        let is_whole = rustix::io::pread(&self.0, &mut bytes[..], 0)? == bytes.len();
        if is_whole { Ok(bytes) } else { Err(Errno::IO) }
    }

    pub fn size(&self) -> Result<usize> {
        Ok(fstat(&self.0)?.st_size as usize)
    }

    pub fn grow(&self, len: usize) -> Result<()> {
        // Past this limit the kernel would end the program with SIGXFSZ.
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| len as u64 > limit) {
            return Err(Errno::FBIG);
        }
        ftruncate(&self.0, len as u64)
    }

    /// Makes sure that these bytes have pages, so that a full file system is an error and no signal.
    pub fn reserve(&self, offset: usize, len: usize) -> Result<()> {
        let flags = rustix::fs::FallocateFlags::empty();
        match rustix::fs::fallocate(&self.0, flags, offset as u64, len as u64) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            outcome => outcome,
        }
    }

    /// Frees the memory of a range, which then reads as zeroes.
    pub fn discard(&self, offset: usize, len: usize) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.0, flags, offset as u64, len as u64);
    }

    pub fn map(&self, offset: usize, len: usize) -> Result<Mapping> {
        // Touching a mapping beyond the end of its file would raise SIGBUS.
        if self.size()? < offset.saturating_add(len) {
            return Err(Errno::INVAL);
        }
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        let base =
            unsafe { mmap(ptr::null_mut(), len, RW, MapFlags::SHARED, &self.0, offset as u64) }?;
        for advice in [Advice::LinuxDontFork, Advice::LinuxDontDump] {
            // SAFETY: the range is ours. A child would keep it alive, and a core dump fill it in.
            let _ = unsafe { madvise(base, len, advice) };
        }
        Mapping::new(base, len)
    }
}

impl From<PrivateFd> for SharedFile {
    fn from(fd: PrivateFd) -> Self {
        Self(fd)
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

const RW: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A mapped range. A forked child does not have a shared one: check the [`Generation`] before use.
#[derive(Debug)]
pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
    generation: Generation,
}

// SAFETY: the range is only ever seen as `Shareable` values.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(base: *mut std::ffi::c_void, len: usize) -> Result<Self> {
        let base = NonNull::new(base.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self { base, len, generation: Generation::current() })
    }

    /// Zeroed memory of this process alone.
    pub fn private(len: usize) -> Result<Self> {
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        Self::new(unsafe { mmap_anonymous(ptr::null_mut(), len, RW, MapFlags::PRIVATE) }?, len)
    }

    /// Like [`Self::private`], for a range of which little will ever be written.
    pub fn sparse(len: usize) -> Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel picks the address, so nothing that exists is replaced.
        Self::new(unsafe { mmap_anonymous(ptr::null_mut(), len, RW, flags) }?, len)
    }

    /// `count` values from `offset`; `None` if they do not fit or are misaligned.
    #[inline]
    pub fn slice<T: Shareable>(&self, offset: usize, count: usize) -> Option<&[T]> {
        let end = count.checked_mul(size_of::<T>())?.checked_add(offset)?;
        let start = self.base.as_ptr().wrapping_add(offset).cast::<T>();
        (end <= self.len && start.is_aligned())
            // SAFETY: it is aligned, mapped while we live, and any bytes are valid `T`s.
            .then(|| unsafe { std::slice::from_raw_parts(start, count) })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child, something else may be at the address by now.
        if self.generation.is_current() {
            // SAFETY: we mapped it, and every view of it borrowed from us.
            let _ = unsafe { munmap(self.base.as_ptr().cast(), self.len) };
        }
    }
}

/// A `T` at the start of a mapping.
#[derive(Debug)]
pub struct Mapped<T> {
    mapping: Mapping,
    holds: std::marker::PhantomData<T>,
}

impl<T: Shareable> Mapped<T> {
    pub fn new(file: &SharedFile) -> Result<Self> {
        Self::at(file, 0)
    }

    /// `offset` is a multiple of the page size.
    pub fn at(file: &SharedFile, offset: usize) -> Result<Self> {
        const { assert!(align_of::<T>() <= 4096) };
        Ok(Self { mapping: file.map(offset, size_of::<T>())?, holds: std::marker::PhantomData })
    }
}

impl<T: Shareable> std::ops::Deref for Mapped<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `at` mapped a whole `T`, at the start of a page, and any bytes are a valid one.
        unsafe { self.mapping.base.cast().as_ref() }
    }
}

/// A field of a [`Mapped`] value, reached by one pointer. It keeps the mapping alive.
pub struct MappedField<T> {
    field: NonNull<T>,
    _whole: Arc<dyn Send + Sync>,
}

// SAFETY: it gives out nothing but shared references to the field.
unsafe impl<T: Sync> Send for MappedField<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for MappedField<T> {}

impl<T> MappedField<T> {
    pub fn find<W: Shareable + Send + 'static>(
        whole: &Arc<Mapped<W>>,
        select: impl FnOnce(&W) -> Option<&T>,
    ) -> Option<Self> {
        Some(Self { field: select(whole)?.into(), _whole: whole.clone() })
    }
}

impl<T> std::ops::Deref for MappedField<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the reference that `find` got is good for as long as the mapping, which never moves.
        unsafe { self.field.as_ref() }
    }
}

/// The whole pages that `len` bytes at `address` touch.
pub fn pages(address: u64, len: u64) -> Range<u64> {
    let page = page_size() as u64;
    let end = address.saturating_add(len).checked_next_multiple_of(page).unwrap_or(u64::MAX);
    address / page * page..end
}

/// Starts fetching a cache line that is about to be read. The pointer need not be valid.
#[inline]
pub fn prefetch<T>(value: *const T) {
    // SAFETY: a prefetch changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
    }
}

/// Starts fetching a cache line that is about to be written, so that the writer need not wait. The
/// pointer need not be valid.
#[inline]
pub fn prefetch_for_writing<T>(value: *const T) {
    // SAFETY: a prefetch changes nothing that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
    }
}

/// Copies the start of `from` to the start of `to`, as much as both hold.
///
/// Other threads may use `to` meanwhile. The copy is made by instructions that the compiler cannot
/// see into, and so acts like a relaxed store to each byte, which `memcpy` does not promise.
#[inline]
pub fn write_bytes(to: &[AtomicU8], from: &[u8]) {
    // SAFETY: both hold that many bytes, atomics may be written through a shared reference, and so
    // `from`, which is frozen, is not among them.
    if !unsafe { guarded::copy(to.as_ptr() as _, from.as_ptr(), to.len().min(from.len())) } {
        // A C program has passed a bad pointer. It is told so by the usual signal.
        to.iter().zip(from).for_each(|(to, &from)| to.store(from, Relaxed));
    }
}

/// Private bytes, for code that is written for shared ones.
#[inline]
pub fn as_atomic(bytes: &mut [u8]) -> &[AtomicU8] {
    // SAFETY: the two types have one layout, and the borrow is exclusive.
    unsafe { &*(ptr::from_mut(bytes) as *const [AtomicU8]) }
}

/// A private copy of shared bytes.
pub fn to_vec(from: &[AtomicU8]) -> Vec<u8> {
    let mut bytes = vec![0; from.len()];
    read_bytes(&mut bytes, from);
    bytes
}

/// The reverse of [`write_bytes`].
#[inline]
pub fn read_bytes(to: &mut [u8], from: &[AtomicU8]) {
    // SAFETY: both hold that many bytes, and `to` is borrowed exclusively.
    if !unsafe { guarded::copy(to.as_mut_ptr(), from.as_ptr().cast(), to.len().min(from.len())) } {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from.load(Relaxed));
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_of_a_file_share_it() {
        let file = SharedFile::create(8).unwrap();
        let [first, second] = [(); 2].map(|()| Mapped::<AtomicU64>::new(&file).unwrap());
        first.store(7, Relaxed);
        assert_eq!(second.load(Relaxed), 7);
    }

    #[test]
    fn a_view_must_fit_and_be_aligned() {
        let file = SharedFile::create(64).unwrap();
        assert_eq!(file.map(0, 65).unwrap_err(), Errno::INVAL);
        let mapping = file.map(0, 64).unwrap();
        let fits = |offset, count| mapping.slice::<AtomicU64>(offset, count).is_some();
        assert!(fits(56, 1));
        assert!(!fits(56, 2) && !fits(4, 1) && !fits(8, usize::MAX / 8) && !fits(usize::MAX, 0));
    }
}
