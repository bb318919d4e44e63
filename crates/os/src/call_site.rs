//! The place in the program from which softverbs was called.

use std::backtrace::Backtrace;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;

use crate::cancellation;
use crate::weak::weak;

weak! {
    DEMANGLE = "__cxa_demangle":
        unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
}

/// The crates that a program's call passes through.
const OURS: [&str; 8] = ["", "_abi", "_cm", "_device", "_observe", "_os", "_real", "_rsocket"];
/// These are the calls themselves, or the inline functions of rdma-core's headers.
const WRAPPERS: [&str; 3] = ["ibv_", "rdma_post_", "core::"];

/// Noting it takes microseconds. Only describing it reads the program's debug information.
pub struct CallSite(Backtrace);

impl CallSite {
    pub fn here() -> Self {
        Self(cancellation::postponed(Backtrace::force_capture))
    }

    /// As in `main at app.c:42`, or less if the program has no debug information. `None` if it has no
    /// symbols either, or if the thread was one of ours.
    pub fn describe(&self) -> Option<String> {
        caller_in(&cancellation::postponed(|| self.0.to_string()))
    }
}

/// The standard library shows each function as `N: name`, with `at file:line:column` below if known.
fn caller_in(backtrace: &str) -> Option<String> {
    let mut frames: Vec<(&str, Option<&str>)> = Vec::new();
    for line in backtrace.lines().map(str::trim) {
        match line.strip_prefix("at ") {
            Some(place) => frames.last_mut()?.1 = Some(place),
            None => frames.push((line.split_once(": ").map_or(line, |(_, name)| name), None)),
        }
    }
    let is_ours = |name: &str| {
        let rest = name.trim_start_matches('<').strip_prefix("softverbs");
        rest.and_then(|rest| rest.split_once("::"))
            .is_some_and(|(crate_, _)| OURS.contains(&crate_))
    };
    let outside = frames.iter().rposition(|(name, _)| is_ours(name))? + 1;
    let is_wrapper = |name: &str| WRAPPERS.iter().any(|prefix| name.starts_with(prefix));
    let mut callers = frames[outside..].iter().filter(|(name, _)| !is_wrapper(name));
    let &(name, place) = callers.next()?;
    if name == "<unknown>" || name.starts_with("std::") {
        return None;
    }
    // Many programs post everything through one helper, so its caller says more.
    let is_library =
        |name: &str| ["__libc_", "start_thread", "std::"].iter().any(|it| name.starts_with(it));
    let outer = callers.next().filter(|(name, place)| place.is_some() && !is_library(name));
    let outer = outer.map(|&(name, place)| format!(", called from {}", frame(name, place)));
    Some((frame(name, place) + &outer.unwrap_or_default()).replace(char::is_control, "?"))
}

fn frame(name: &str, place: Option<&str>) -> String {
    let name = demangle(name).unwrap_or_else(|| name.into());
    match place.and_then(|place| place.rsplit_once(':')) {
        Some((file_and_line, _column)) if file_and_line.contains(':') => {
            format!("{name} at {file_and_line}")
        }
        Some((file, line)) => format!("{name} at {file}:{line}"),
        None => name,
    }
}

/// For a C++ function, in a program that has the C++ library.
fn demangle(name: &str) -> Option<String> {
    let mangled = CString::new(name).ok().filter(|_| name.starts_with("_Z"))?;
    // SAFETY: given no buffer, it returns null or a string from `malloc`, which is freed once.
    unsafe {
        let plain = DEMANGLE?(mangled.as_ptr(), null_mut(), null_mut(), null_mut());
        let name = (!plain.is_null()).then(|| CStr::from_ptr(plain).to_string_lossy().into_owned());
        libc::free(plain.cast());
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_is_the_first_function_past_ours_and_the_headers() {
        let ours = "0: softverbs_os::call_site::CallSite::here\n 1: core::option::Option<T>::map\n \
                    2: softverbs_abi::verbs::post::post_send\n at ./post.rs:1:1\n";
        let caller = |rest: &str| caller_in(&format!("{ours}{rest}"));
        let inlined = "3: ibv_post_send\n at /usr/include/infiniband/verbs.h:9:2\n 4: put\n at ./a.c:7:3\n 5: main";
        assert_eq!(caller(inlined).as_deref(), Some("put at ./a.c:7"));
        assert_eq!(caller("3: put\n at a.c:7").as_deref(), Some("put at a.c:7"));
        assert_eq!(
            caller("3: softverbs_tests::put\n 4: main").as_deref(),
            Some("softverbs_tests::put")
        );
        assert_eq!(
            caller("3: put\n at a.c:7\n 4: main\n at a.c:9").as_deref(),
            Some("put at a.c:7, called from main at a.c:9")
        );
        assert_eq!(caller("3: <unknown>\n 4: main"), None);
        assert_eq!(caller("3: std::sys::backtrace::__rust_begin_short_backtrace"), None);
    }
}
