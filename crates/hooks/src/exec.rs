//! The C library's calls that start a program. Each gives it the environment that keeps it on
//! softverbs; see [`softverbs_exec`]. Inside glibc they call each other directly, so all are here.
//!
//! A thread may be cancelled in `system`, so these hold nothing that must be dropped.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::os::fd::BorrowedFd;
use std::ptr;

use softverbs_exec::reach::Program;
use softverbs_exec::{prepare, prepare_shell};
use softverbs_os::settings::environ::Environ;
use softverbs_os::{Errno, set_errno};

type Text = *const c_char;
/// Texts, and then a null pointer.
type Texts = *const Text;
/// A pointer that is only passed on.
type Opaque = *mut c_void;

/// Calls `call` with the environment for a program, which `program` makes of `name`.
///
/// # Safety
/// `name` is null or a C string, and `given` is null or an environment.
unsafe fn start<'a, T>(
    program: impl FnOnce(&'a CStr) -> Program<'a>,
    name: Text,
    given: Texts,
    call: impl FnOnce(Texts) -> Result<T, Errno>,
) -> Result<T, Errno> {
    if name.is_null() {
        return call(given);
    }
    // SAFETY: the caller's promise. The process's environment is read as `getenv` would read it.
    let (name, given, own) =
        unsafe { (CStr::from_ptr(name), Environ::new(given), Environ::current()) };
    prepare(program(name), given, own, |environ| call(environ.as_ptr()))?
}

fn by_path(path: &CStr) -> Program<'_> {
    Program::At(rustix::fs::CWD, path)
}

fn by_search(name: &CStr) -> Program<'_> {
    // SAFETY: the C library's own search relies on the environment in the same way.
    Program::Named(name, unsafe { Environ::current() }.get(b"PATH"))
}

/// The path of an open file.
fn path_of(fd: c_int) -> [u8; 32] {
    let mut path = [0; _];
    let _ = write!(&mut path[..], "/proc/self/fd/{fd}");
    path
}

fn own_environment() -> Texts {
    // SAFETY: it is only passed on, as the C library would pass it.
    unsafe { Environ::current() }.as_ptr()
}

pub(crate) fn or_fail<T>(result: Result<T, Errno>, failure: T) -> T {
    result.inspect_err(|&errno| set_errno(errno)).unwrap_or(failure)
}

macro_rules! execs {
    ($($name:ident, $with_own_environment:ident: $program:ident;)+) => {$(
        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $name(name: Text, argv: Texts, envp: Texts) -> c_int {
            let call = |envp| call_next!($name, Current, (name: Text, argv: Texts, envp: Texts) -> c_int);
            // SAFETY: the caller's promise.
            or_fail(unsafe { start($program, name, envp, call) }, -1)
        }

        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $with_own_environment(name: Text, argv: Texts) -> c_int {
            // SAFETY: the caller's promise.
            unsafe { $name(name, argv, own_environment()) }
        }
    )+};
}

execs! {
    execve, execv: by_path;
    execvpe, execvp: by_search;
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn fexecve(fd: c_int, argv: Texts, envp: Texts) -> c_int {
    let call = |envp| call_next!(fexecve, Current, (fd: c_int, argv: Texts, envp: Texts) -> c_int);
    // SAFETY: the caller's promise.
    or_fail(unsafe { start(by_path, path_of(fd).as_ptr().cast(), envp, call) }, -1)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn execveat(
    dir: c_int,
    path: Text,
    argv: Texts,
    envp: Texts,
    flags: c_int,
) -> c_int {
    let call = |envp| {
        call_next!(execveat, Current, (
            dir: c_int, path: Text, argv: Texts, envp: Texts, flags: c_int
        ) -> c_int)
    };
    // SAFETY: the caller's promise.
    or_fail(unsafe { start_at(dir, path, envp, call) }, -1)
}

/// Calls `call` with the environment for a program that is named as for `execveat`.
///
/// # Safety
/// As for [`start`].
// Out of line, so that `syscall` stays small for its other calls.
#[inline(never)]
pub(crate) unsafe fn start_at<T>(
    dir: c_int,
    path: Text,
    given: Texts,
    call: impl FnOnce(Texts) -> Result<T, Errno>,
) -> Result<T, Errno> {
    // SAFETY: the caller's promise. The descriptor is only used for system calls, which fail if it is
    // not open.
    unsafe {
        match path.as_ref() {
            Some(0) => start(by_path, path_of(dir).as_ptr().cast(), given, call),
            _ if dir < 0 => start(by_path, path, given, call),
            _ => start(|path| Program::At(BorrowedFd::borrow_raw(dir), path), path, given, call),
        }
    }
}

macro_rules! spawns {
    ($($name:ident: $program:ident;)+) => {$(
        /// # Safety
        /// As for the C library's function.
        pub unsafe extern "C" fn $name(
            pid: Opaque,
            name: Text,
            actions: Opaque,
            attributes: Opaque,
            argv: Texts,
            envp: Texts,
        ) -> c_int {
            let call = |envp| call_next!($name, Current, (
                pid: Opaque, name: Text, actions: Opaque, attributes: Opaque, argv: Texts, envp: Texts
            ) -> c_int);
            // SAFETY: the caller's promise.
            unsafe { start($program, name, envp, call) }.unwrap_or_else(Errno::raw_os_error)
        }
    )+};
}

spawns! {
    posix_spawn: by_path;
    posix_spawnp: by_search;
}

/// Stable Rust cannot define a variadic function. So each of these puts the arguments that came in
/// registers just below those that came on the stack, and calls a function with that array.
macro_rules! with_listed_arguments {
    ($($name:ident: $with_array:ident;)+) => {$(
        /// # Safety
        /// As for the C library's function.
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            // The return address lies between the two, and has to make way.
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp",
                "push rax", "call {}", "pop rcx", "add rsp, 40", "push rcx", "ret",
                sym $with_array,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x29, x30, [sp, -80]!", "str x1, [sp, 24]", "stp x2, x3, [sp, 32]",
                "stp x4, x5, [sp, 48]", "stp x6, x7, [sp, 64]", "add x1, sp, 24", "bl {}",
                "ldp x29, x30, [sp], 80", "ret",
                sym $with_array,
            );
        }
    )+};
}

with_listed_arguments! {
    execl: execv;
    execlp: execvp;
    execle: execve_from_one_array;
}

/// # Safety
/// The environment follows the null pointer that ends `argv`. The rest is as for `execve`.
unsafe extern "C" fn execve_from_one_array(path: Text, argv: Texts) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let count = (0..).take_while(|&index| !(*argv.add(index)).is_null()).count();
        execve(path, argv, *argv.add(count + 1).cast())
    }
}

/// Calls `call` with the line that a shell is to run for `command`.
///
/// # Safety
/// `command` is null or a C string.
unsafe fn start_shell<T>(
    command: Text,
    call: impl FnOnce(Text) -> Result<T, Errno>,
) -> Result<T, Errno> {
    if command.is_null() {
        return call(command);
    }
    // SAFETY: the caller's promise, and the C library relies on the environment in the same way.
    let (command, own) = unsafe { (CStr::from_ptr(command), Environ::current()) };
    prepare_shell(command, own, |line| call(line.as_ptr()))?
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn system(command: Text) -> c_int {
    let call = |line| call_next!(system, Current, (line: Text) -> c_int);
    // SAFETY: the caller's promise.
    or_fail(unsafe { start_shell(command, call) }, -1)
}

/// # Safety
/// As for the C library's function.
pub unsafe extern "C" fn popen(command: Text, mode: Text) -> Opaque {
    let call = |line| call_next!(popen, Current, (line: Text, mode: Text) -> Opaque);
    // SAFETY: the caller's promise.
    or_fail(unsafe { start_shell(command, call) }, ptr::null_mut())
}
