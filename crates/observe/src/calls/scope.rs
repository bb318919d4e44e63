//! What a call acts on, and whether it fails for that: by a `fail` rule, or because its adapter has.

use std::sync::Arc;

use softverbs_fault::Subject;
use softverbs_os::Errno;
use softverbs_os::fork::ProcessLocal;
use softverbs_os::settings::Settings;
use softverbs_proto::adapter::Adapter;
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::Profile;

use super::failure::Failure;
use super::names::is_teardown;
use crate::faults::RuleSet;

#[derive(Clone, Copy, Default)]
pub struct CallScope {
    pub subject: Subject,
    pub profile: Option<&'static Profile>,
    /// A rule has made its adapter fail, or its context has been closed.
    pub has_failed: bool,
    /// What is wrong with an object that the call was given.
    pub misuse: Option<Misuse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// With the object's kind.
    Destroyed(&'static str),
    WrongHandle(&'static str),
}

impl Misuse {
    /// Linux looks an object up by its handle. It gives `ENOENT` if that fails for one that is to be
    /// destroyed, and otherwise `EINVAL`.
    #[cold]
    pub fn failure(self, is_destruction: bool) -> Failure {
        let errno = if is_destruction { Errno::NOENT } else { Errno::INVAL };
        let cause = match self {
            Self::Destroyed(kind) => {
                format!(
                    "the {kind} has been destroyed already; forget its pointer when you destroy it"
                )
            }
            Self::WrongHandle(kind) => format!(
                "the handle field of the {kind} has been overwritten; look for a stray write"
            ),
        };
        Failure::described(errno, cause)
    }
}

impl CallScope {
    /// The scope of an object whose context has been closed.
    pub fn closed() -> Self {
        Self { has_failed: true, ..Self::default() }
    }

    pub fn on_qp(self, qpn: Qpn) -> Self {
        Self { subject: Subject { qpn: Some(qpn), ..self.subject }, ..self }
    }

    /// Decides whether the set-up call `name` is made at all, by the rules of the environment's fabric.
    pub(super) fn check(self, name: &'static str) -> Result<(), Errno> {
        static RULES: ProcessLocal<Option<Arc<RuleSet>>> = ProcessLocal::new();
        let find = || Settings::from_env().ok().map(|settings| RuleSet::of(&settings));
        self.check_by(RULES.get_or_init(find).as_deref(), name)
    }

    /// Decides the same by these rules.
    pub fn check_by(self, rules: Option<&RuleSet>, name: &'static str) -> Result<(), Errno> {
        // The kernel lets a program do nothing but tear down after its device is gone.
        if self.has_failed && !is_teardown(name) {
            return Err(Errno::IO);
        }
        rules.map_or(Ok(()), |rules| rules.current().check_call(name, self.subject))
    }
}

/// An object that calls act on.
pub trait Scoped {
    fn scope(&self) -> CallScope;
}

impl<T: Scoped> Scoped for Option<&T> {
    fn scope(&self) -> CallScope {
        self.map(T::scope).unwrap_or_default()
    }
}

impl Scoped for Adapter {
    fn scope(&self) -> CallScope {
        CallScope {
            subject: Subject { device: Some(self.device_name()), qpn: None },
            profile: Some(self.profile),
            ..CallScope::default()
        }
    }
}

/// Gives an object the scope of one of its fields.
#[macro_export]
macro_rules! scoped_by {
    ($object:ty, $($field:tt).+) => {
        impl $crate::calls::Scoped for $object {
            fn scope(&self) -> $crate::calls::CallScope {
                self.$($field).+.scope()
            }
        }
    };
}
