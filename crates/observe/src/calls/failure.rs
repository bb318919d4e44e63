//! A refused call: the error number that the caller gets, and the cause that it does not.

use std::fmt;

use softverbs_os::Errno;
use softverbs_proto::ids::Qpn;
use softverbs_proto::profile::{Driver, Profile, errno::MINUS_ONE};

use crate::Error;

#[derive(Debug)]
pub struct Failure {
    errno: Errno,
    pub(super) cause: Cause,
}

#[derive(Debug)]
pub(super) enum Cause {
    /// The number says it all, or the outcome is an ordinary one.
    Unstated,
    /// The object is not in the state that the call needs.
    OutOfOrder,
    Mistake(&'static str),
    Described(Box<str>),
    Adapter(Box<AdapterCause>),
}

#[derive(Debug)]
pub(super) struct AdapterCause {
    pub error: Error,
    pub subject: Option<Subject>,
    /// Present if the adapter is a vendor's.
    pub profile: Option<&'static Profile>,
}

/// What a call was about, where its error does not say.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Qp(Qpn),
    Memory { address: u64, len: u64 },
}

impl Failure {
    /// One that needs no explanation.
    pub const fn plain(errno: Errno) -> Self {
        Self { errno, cause: Cause::Unstated }
    }

    /// The program's mistake, which is explained to the user.
    pub const fn mistake(errno: Errno, cause: &'static str) -> Self {
        Self { errno, cause: Cause::Mistake(cause) }
    }

    /// A call that came too early or too late.
    pub const fn out_of_order(errno: Errno) -> Self {
        Self { errno, cause: Cause::OutOfOrder }
    }

    /// As [`Self::mistake`], with facts.
    #[cold]
    pub fn described(errno: Errno, cause: impl fmt::Display) -> Self {
        Self { errno, cause: Cause::Described(cause.to_string().into()) }
    }

    #[cold]
    #[must_use]
    pub fn about(mut self, subject: Subject) -> Self {
        if let Cause::Adapter(cause) = &mut self.cause {
            cause.subject = Some(subject);
        }
        self
    }

    /// Gives it the number that a real adapter has given.
    #[must_use]
    pub fn numbered(self, errno: Errno) -> Self {
        Self { errno, ..self }
    }

    /// Gives it the number that this model of adapter would, and lets the explanation name that.
    #[cold]
    #[must_use]
    pub fn on(mut self, profile: &'static Profile) -> Self {
        if let (Cause::Adapter(cause), false) = (&mut self.cause, profile.driver == Driver::Soft) {
            cause.profile = Some(profile);
            let number = cause.error.number_among(&profile.errors);
            let number = number.filter(|&number| number != MINUS_ONE).map(i32::abs);
            self.errno = number.map_or(self.errno, Errno::from_raw_os_error);
        }
        self
    }

    #[inline]
    pub fn errno(&self) -> Errno {
        self.errno
    }

    /// Sets `errno`, and returns the number, which some adapters' providers make negative.
    #[cold]
    pub fn report(self) -> i32 {
        softverbs_os::set_errno(self.errno);
        let Cause::Adapter(cause) = &self.cause else { return self.errno.raw_os_error() };
        let number = cause.profile.and_then(|profile| cause.error.number_among(&profile.errors));
        number.unwrap_or(self.errno.raw_os_error())
    }
}

impl From<Errno> for Failure {
    #[inline]
    fn from(errno: Errno) -> Self {
        Self::plain(errno)
    }
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let errno = Errno::from_raw_os_error(error.errno());
        let cause = AdapterCause { error, subject: None, profile: None };
        Self { errno, cause: Cause::Adapter(Box::new(cause)) }
    }
}
