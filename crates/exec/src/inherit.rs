//! The environment that a child gets, made from the one that its parent gave it.

use std::ffi::CStr;

use rustix::io::Errno;
use softverbs_os::settings::environ::{Environ, MARK, PREFIX, name_of, value_of};

use crate::scratch::{with_text, with_words};

/// With this in its environment, a child starts without softverbs.
pub const OFF: &str = "SOFTVERBS_OFF";

/// These say where the user's files are, and so hold for a child that leaves.
const PLACES: [&str; 2] = ["SOFTVERBS_DIR", "SOFTVERBS_CACHE"];

/// A variable that is a list, of which only some entries are ours.
#[derive(Clone, Copy)]
pub struct List {
    /// The variable that holds those entries by themselves. The list's own name lacks the prefix.
    pub ours: &'static str,
    pub separators: &'static [u8],
    /// Whether our entries come before the user's.
    pub ours_lead: bool,
}

/// Preloading beats a program's RPATH. Ours go last: sanitizers and tracers must be first.
pub const PRELOAD: List = match MARK.to_str() {
    Ok(ours) => List { ours, separators: b": ", ours_lead: false },
    Err(_) => unreachable!(),
};
pub const SEARCH_PATH: List = List::leading("SOFTVERBS_LD_LIBRARY_PATH");
/// The user's own options come later, and so win.
pub const ASAN_OPTIONS: List = List::leading("SOFTVERBS_ASAN_OPTIONS");
pub const TSAN_OPTIONS: List = List::leading("SOFTVERBS_TSAN_OPTIONS");

const LISTS: [List; 4] = [PRELOAD, SEARCH_PATH, ASAN_OPTIONS, TSAN_OPTIONS];

impl List {
    const fn leading(ours: &'static str) -> Self {
        Self { ours, separators: b":", ours_lead: true }
    }

    pub fn name(self) -> &'static str {
        &self.ours[PREFIX.len()..]
    }

    /// An empty list has none, but an empty entry among others is one.
    pub fn entries(self, list: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        list.split(move |byte| self.separators.contains(byte)).filter(|_| !list.is_empty())
    }
}

/// The environment that a child was given, and its parent's settings.
#[derive(Clone)]
pub(crate) struct Inheritance<'a, Settings> {
    given: Environ<'a>,
    /// `None` if `given` has the settings of a run, which may be another one.
    settings: Option<Settings>,
    leaves: bool,
}

impl<'a, Settings: Iterator<Item = &'a CStr> + Clone> Inheritance<'a, Settings> {
    pub fn new(given: Environ<'a>, settings: impl FnOnce() -> Settings) -> Self {
        let settings = (!given.has_run()).then(settings);
        let staying = Self { given, settings, leaves: false };
        Self { leaves: staying.get(OFF).is_some_and(is_set), ..staying }
    }

    /// The same for a child that must start without softverbs.
    pub fn leaving(self) -> Self {
        Self { leaves: true, ..self }
    }

    pub fn leaves(&self) -> bool {
        self.leaves
    }

    /// A setting as the child would have it.
    pub fn get(&self, name: &str) -> Option<&'a CStr> {
        let settings = self.settings.clone().into_iter().flatten();
        self.given.entries().chain(settings).find_map(|entry| value_of(name.as_bytes(), entry))
    }

    /// Whether the child can have the environment that it was given.
    pub fn is_unchanged(&self) -> bool {
        !self.leaves
            && self.missing_settings().next().is_none()
            && !LISTS.into_iter().any(|list| self.changes(list))
    }

    /// Calls `call` with the entries that replace the given ones of their names, or join them.
    pub fn with_changes<T>(
        &self,
        call: impl FnOnce(&mut dyn Iterator<Item = &CStr>) -> T,
    ) -> Result<T, Errno> {
        let write = |put: &mut dyn FnMut(&[u8])| {
            let changed = LISTS.into_iter().filter(|&list| self.changes(list));
            changed.for_each(|list| self.write(list, put));
        };
        with_text(write, |text| {
            let lists = text.split_inclusive(|&byte| byte == 0).flat_map(CStr::from_bytes_with_nul);
            call(&mut lists.chain(self.missing_settings().map(|entry| entry as &CStr)))
        })
    }

    /// Calls `call` with the child's environment.
    pub fn with_environ<T>(&self, call: impl FnOnce(Environ) -> T) -> Result<T, Errno> {
        if self.is_unchanged() {
            return Ok(call(self.given));
        }
        let changed = LISTS.map(|list| self.changes(list).then(|| list.name().as_bytes()));
        let kept = self.given.entries().filter(|entry| {
            let name = name_of(entry);
            let is_place = PLACES.iter().any(|place| place.as_bytes() == name);
            let is_setting = name.starts_with(PREFIX.as_bytes()) && !is_place;
            !(changed.contains(&Some(name)) || self.leaves && is_setting)
        });
        let most = self.given.entries().count() + self.missing_settings().count() + LISTS.len();
        let outcome = self.with_changes(|changes| {
            with_words(most + 1, |words| {
                let entries = kept.map(CStr::as_ptr).chain(changes.map(CStr::as_ptr));
                words.iter_mut().zip(entries).for_each(|(to, it)| *to = it.expose_provenance());
                // SAFETY: these are the entries' addresses, and at least one zero follows them.
                call(unsafe { Environ::new(words.as_ptr().cast()) })
            })
        });
        outcome.flatten()
    }

    fn missing_settings(&self) -> impl Iterator<Item = &'a CStr> {
        let settings = self.settings.clone().filter(|_| !self.leaves).into_iter().flatten();
        settings.filter(|entry| self.given.get(name_of(entry)).is_none())
    }

    /// Our entries of a list, and those that were given. Of two lists, the loader takes the last.
    fn entries(&self, list: List) -> [impl Iterator<Item = &'a [u8]> + Clone; 2] {
        let given = self.given.entries().filter_map(|it| value_of(list.name().as_bytes(), it));
        [self.get(list.ours), given.last()]
            .map(|value| list.entries(value.unwrap_or_default().to_bytes()))
    }

    fn changes(&self, list: List) -> bool {
        let [mut ours, given] = self.entries(list);
        ours.any(|entry| has(&given, entry) == self.leaves)
    }

    /// Writes the list's entry with its closing zero, or nothing if the list is empty.
    fn write(&self, list: List, put: &mut dyn FnMut(&[u8])) {
        let [ours, given] = self.entries(list);
        let theirs = given.filter(|entry| !has(&ours, entry));
        let ours_if = |is_here: bool| ours.clone().filter(move |_| is_here && !self.leaves);
        let mut entries = ours_if(list.ours_lead).chain(theirs).chain(ours_if(!list.ours_lead));
        let Some(first) = entries.next() else { return };
        let rest = entries.flat_map(|entry| [b":", entry]);
        [list.name().as_bytes(), b"=", first].into_iter().chain(rest).for_each(&mut *put);
        put(b"\0");
    }
}

fn has<'a>(entries: &(impl Iterator<Item = &'a [u8]> + Clone), wanted: &[u8]) -> bool {
    entries.clone().any(|entry| entry == wanted)
}

/// Whether a variable that is a switch is on.
pub(crate) fn is_set(value: &CStr) -> bool {
    !matches!(value.to_bytes(), b"" | b"0")
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    const RUN: &str =
        "SOFTVERBS_LD_PRELOAD=/s/a:/s/b SOFTVERBS_LD_LIBRARY_PATH=/s SOFTVERBS_STRICT=1";

    /// The environment of a child of that run. Entries have spaces between them, and `~` for one inside.
    fn child_of_run(given: &str) -> String {
        let parse = |text: &str| -> Vec<_> {
            text.split_whitespace().map(|it| CString::new(it.replace('~', " ")).unwrap()).collect()
        };
        let (given, settings) = (parse(given), parse(RUN));
        let pointers: Vec<_> =
            given.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        // SAFETY: the list ends with a null pointer, and outlives the call.
        let given = unsafe { Environ::new(pointers.as_ptr()) };
        let show = |environ: Environ| {
            Vec::from_iter(environ.entries().map(|it| it.to_str().unwrap())).join(" ")
        };
        Inheritance::new(given, || settings.iter().map(CString::as_c_str))
            .with_environ(show)
            .unwrap()
    }

    #[test]
    fn what_is_missing_comes_back_and_what_was_given_stays() {
        let lists = "LD_PRELOAD=/s/a:/s/b LD_LIBRARY_PATH=/s";
        assert_eq!(child_of_run(""), format!("{lists} {RUN}"));
        assert_eq!(child_of_run("A=1 LD_LIBRARY_PATH= odd"), format!("A=1 odd {lists} {RUN}"));
        assert_eq!(
            child_of_run("LD_PRELOAD=/s/a:/s/b LD_PRELOAD=/s/b~x LD_LIBRARY_PATH=/ss::/t"),
            format!("LD_PRELOAD=x:/s/a:/s/b LD_LIBRARY_PATH=/s:/ss::/t {RUN}")
        );
        assert!(!child_of_run("SOFTVERBS_STRICT=0").contains("STRICT=1"));
    }

    #[test]
    fn the_order_of_a_whole_list_is_the_program_s() {
        let given = format!("LD_PRELOAD=/s/b:/s/a:x LD_LIBRARY_PATH=/t:/s {RUN}");
        assert_eq!(child_of_run(&given), given);
    }

    #[test]
    fn another_run_s_settings_win() {
        let inner = "SOFTVERBS_LD_PRELOAD=/r SOFTVERBS_LD_LIBRARY_PATH=";
        assert_eq!(child_of_run(inner), format!("{inner} LD_PRELOAD=/r"));
    }

    #[test]
    fn a_child_that_leaves_keeps_only_what_is_the_user_s() {
        let lists = "LD_PRELOAD=x:/s/a:/s/b LD_LIBRARY_PATH=/s";
        for run in [RUN, ""] {
            let given = format!("SOFTVERBS_OFF=1 SOFTVERBS_DIR=/d {lists} {run}");
            assert_eq!(child_of_run(&given), "SOFTVERBS_DIR=/d LD_PRELOAD=x");
        }
        assert!(child_of_run("SOFTVERBS_OFF=0").ends_with(RUN));
    }

    #[test]
    fn a_large_environment_is_passed_on_whole() {
        let given = Vec::from_iter((0..5000).map(|index| format!("V{index}=x"))).join(" ");
        assert_eq!(child_of_run(&given), format!("{given} {}", child_of_run("")));
    }
}
