//! What the core takes over from the C library and the sanitizers. No filter has these.

use crate::library::{Body, Group, Library, node, works};

pub const LIBRARY: Library = Library {
    soname: "libc.so.6",
    nodes: &[
        // The first versions on x86_64 and on aarch64.
        node("GLIBC_2.2.5", &[OLD_GLOB, MAPPINGS]),
        node("GLIBC_2.17", &[OLD_GLOB, MAPPINGS]),
        node("GLIBC_2.27", &[works("host::glob", "glob glob64"), PROTECTION_KEYS]),
    ],
    private_nodes: &[],
    private: &[
        works(
            "host::files",
            "open open64 openat openat64 __open_2 __open64_2 __openat_2 __openat64_2
             fopen fopen64 freopen freopen64
             stat stat64 lstat lstat64 fstatat fstatat64 statx
             __xstat __xstat64 __lxstat __lxstat64 __fxstatat __fxstatat64
             access eaccess euidaccess faccessat getxattr lgetxattr listxattr llistxattr
             chdir opendir scandir scandir64 scandirat scandirat64
             readlink readlinkat __readlink_chk __readlinkat_chk
             realpath __realpath_chk canonicalize_file_name unlink symlink",
        ),
        works(
            "host::sockets",
            "socket bind connect getsockname getpeername setsockopt recvmsg recvfrom __recvfrom_chk",
        ),
        FREE,
        HEAP,
        EXEC,
        OPENING,
        PROFILING,
        works("host::loader", "dlsym dlvsym"),
        works("host", "__asan_default_options"),
        works("sanitizer", "__tsan_default_options __tsan_default_suppressions"),
    ],
};

pub const FREE: Group = Group::new(Body::Indirect("host::heap::FREE"), "free");
pub const HEAP: Group = works("host::heap", "realloc __libc_free __libc_realloc malloc_trim");
pub const EXEC: Group = works(
    "host::exec",
    "execve execv execvp execvpe execl execlp execle execveat fexecve posix_spawn posix_spawnp
     system popen",
);
pub const OPENING: Group = works("host::loader", "dlopen");
/// A program that is built for gprof has its own.
pub const PROFILING: Group = Group { weak: true, ..works("host::loader", "__gmon_start__") };
pub const PROTECTION_KEYS: Group = works("host::mappings", "pkey_mprotect");

const OLD_GLOB: Group =
    Group { superseded: true, ..works("host::glob::superseded", "glob glob64") };

/// UCX, Open MPI and libfabric find these with `dlsym` and patch their code, to hear of the calls
/// that glibc's allocator makes too. `dlsym` passes over a superseded version, so they still find
/// the C library's, while every linked reference binds to ours.
pub const MAPPINGS: Group = Group {
    superseded: true,
    ..works(
        "host::mappings",
        "munmap mmap mmap64 mremap madvise mprotect brk sbrk shmat shmdt syscall",
    )
};
