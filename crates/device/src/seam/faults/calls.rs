//! Calls that fail: by a `fail` rule, or because their adapter has.

use std::sync::Arc;

use softverbs_fault::{Action, Event, Subject, errno_name};
use softverbs_os::Errno;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Qpn;

use super::book::{Book, Pages};
use crate::seam::calls::clears_up;
use crate::verbs::context::{Context, Shared};

/// What a call acts on.
#[derive(Clone, Copy, Default)]
pub struct Target {
    pub(crate) subject: Subject,
    /// A rule has made its adapter fail, or its context has been closed.
    pub has_failed: bool,
}

impl Target {
    /// That of an object whose context has been closed.
    pub fn closed() -> Self {
        Self { has_failed: true, ..Self::default() }
    }

    pub(crate) fn on_qp(self, qpn: Qpn) -> Self {
        Self { subject: Subject { qpn: Some(qpn), ..self.subject }, ..self }
    }

    /// The kernel lets a program do nothing but clear up after its device is gone.
    fn check_adapter(self, call: &str) -> Result<(), Errno> {
        if self.has_failed && !clears_up(call) { Err(Errno::IO) } else { Ok(()) }
    }
}

/// An object that calls act on.
pub trait Aim {
    fn target(&self) -> Target;
}

impl<T: Aim> Aim for Option<&T> {
    fn target(&self) -> Target {
        self.map(T::target).unwrap_or_default()
    }
}

impl Aim for Adapter {
    fn target(&self) -> Target {
        Target { subject: Subject { device: Some(self.index), qpn: None }, has_failed: false }
    }
}

impl Aim for Shared {
    fn target(&self) -> Target {
        if self.node.is_ours() {
            self.node.follow_outages();
        }
        Target { has_failed: self.opening.has_failed(), ..self.adapter.target() }
    }
}

/// Gives an object the target of the field that it belongs to.
macro_rules! aims_at {
    ($object:ty, $($field:tt).+) => {
        impl $crate::seam::Aim for $object {
            fn target(&self) -> $crate::seam::Target {
                self.$($field).+.target()
            }
        }
    };
}
pub(crate) use aims_at;

/// Decides whether the set-up call `name` is made at all.
pub fn check_call(name: &'static str, target: Target) -> Result<(), Errno> {
    static BOOK: ProcessLocal<Option<Arc<Book>>> = ProcessLocal::new();
    target.check_adapter(name)?;
    let book = BOOK.get_or_init(|| Settings::from_env().ok().map(|settings| Book::of(&settings)));
    book.as_ref().map_or(Ok(()), |book| book.open().check_call(name, target.subject))
}

impl Context {
    /// Like [`check_call`], by the rules of this context's fabric and not the environment's.
    pub fn check_call(&self, name: &'static str, target: Target) -> Result<(), Errno> {
        let node = &self.shared.node;
        target.check_adapter(name)?;
        // In a forked child, the call itself says what is wrong.
        if !node.is_ours() {
            return Ok(());
        }
        node.faults.book.open().check_call(name, target.subject)
    }
}

impl Pages<'_> {
    /// Of several rules that strike, the first has its way.
    pub(super) fn check_call(&mut self, name: &'static str, on: Subject) -> Result<(), Errno> {
        for (at, _) in self.judge(Event::Call(name), on) {
            if let Action::Fail { errno, .. } = self.entries()[at].listed.rule.action {
                self.fire(at, format_args!("{name} fails with {}", errno_name(errno)));
                return Err(Errno::from_raw_os_error(errno));
            }
        }
        Ok(())
    }
}
