//! The one place that every set-up call passes through, to be made to fail or to be explained.

use std::cell::Cell;

use softverbs_fault::Subject;
use softverbs_observe::calls::{self, CallScope, Failure, Site};
use softverbs_os::Errno;
use softverbs_sys::*;

use crate::aside::{aside, errno, is_nested, nested, set_errno};
use crate::explain;
use crate::objects::{CONTEXTS, Context, QPS};
use crate::original;

/// How a function reports a failure.
#[derive(Clone, Copy)]
pub enum Returns {
    /// Null, and `errno`.
    Pointer,
    /// The error number, which some providers make negative.
    Number,
    /// -1, and `errno`.
    MinusOne,
    /// The negative error number.
    MinusNumber,
}

impl Returns {
    fn error_in(self, result: usize) -> Option<Errno> {
        let number = match (self, result as i32) {
            (Self::Pointer, _) if result == 0 => errno(),
            (Self::Number, code) if code != 0 => code,
            (Self::MinusOne, ..0) => errno(),
            (Self::MinusNumber, code @ ..0) => code,
            _ => return None,
        };
        // A provider may fail without a number.
        let number = Some(number.saturating_abs()).filter(|it| (1..4096).contains(it));
        Some(number.map_or(Errno::INVAL, Errno::from_raw_os_error))
    }

    fn failure(self, errno: Errno) -> usize {
        let number = errno.raw_os_error();
        set_errno(number);
        match self {
            Self::Pointer => 0,
            Self::Number => number as usize,
            Self::MinusOne => usize::MAX,
            Self::MinusNumber => -number as usize,
        }
    }
}

/// What a call's first argument is.
#[derive(Clone, Copy)]
pub enum On {
    Nothing,
    Context,
    /// Anything that starts with a pointer to its context, as most objects do, and an `rdma_cm_id`.
    Object,
    Qp,
    /// That pointer is its second word.
    Flow,
}

impl On {
    /// # Safety
    /// `first` is null, or of this kind.
    pub unsafe fn context<'a>(self, first: usize) -> Option<&'a Context> {
        let words = Some(first as *const usize).filter(|words| !words.is_null())?;
        // SAFETY: the caller's promise. A context stays open during a call on it or on its objects.
        unsafe {
            CONTEXTS.beside.get(match self {
                Self::Nothing => return None,
                Self::Context => first,
                Self::Object | Self::Qp => *words,
                Self::Flow => *words.add(1),
            })
        }
    }

    /// # Safety
    /// As for [`Self::context`].
    unsafe fn subject(self, first: usize) -> Subject {
        // SAFETY: the caller's promise.
        let (qp, context) = unsafe {
            (QPS.beside.get(first).filter(|_| matches!(self, Self::Qp)), self.context(first))
        };
        qp.map(|qp| qp.subject()).or(context.map(|it| it.device.subject())).unwrap_or_default()
    }
}

/// A set-up call, by the name that programs know.
#[derive(Clone, Copy)]
pub struct Call {
    name: &'static str,
    returns: Returns,
    /// Null if the real library lacks it.
    function: Slot,
    subject: Subject,
    arguments: original::Words,
}

impl Call {
    /// # Safety
    /// The arguments are those that the program has passed for `function`, or as good.
    pub unsafe fn new(
        name: &'static str,
        on: On,
        returns: Returns,
        function: Slot,
        arguments: &[usize],
    ) -> Self {
        let arguments = std::array::from_fn(|place| arguments.get(place).copied().unwrap_or(0));
        // SAFETY: the caller's promise.
        Self { name, returns, function, subject: unsafe { on.subject(arguments[0]) }, arguments }
    }

    #[must_use]
    pub fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    /// The headers choose among several functions for one call, which has the name that programs know.
    #[must_use]
    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Its result, which is an error if it has failed.
    pub fn make(self) -> Result<usize, usize> {
        self.with_cause(Failure::plain)
    }

    /// The same for a call whose failure `why` can explain. `hint` follows our saying that it cannot.
    pub fn explained(
        self,
        hint: &str,
        why: impl FnOnce(Errno) -> Option<Failure>,
    ) -> Result<usize, usize> {
        self.with_cause(|errno| {
            why(errno).map(|failure| failure.numbered(errno)).unwrap_or_else(|| {
                explain::calls::unexplained(self.name, errno, hint);
                Failure::plain(errno)
            })
        })
    }

    /// Nothing that must be dropped is alive during the real call, which may be a cancellation point.
    fn with_cause(self, why: impl FnOnce(Errno) -> Failure) -> Result<usize, usize> {
        let Self { name, returns, function, subject, arguments } = self;
        if function.is_null() {
            return Err(returns.failure(Errno::OPNOTSUPP));
        }
        let (result, latest_errno) = (Cell::new(None), Cell::new(errno()));
        let real = || {
            set_errno(latest_errno.get());
            // SAFETY: the promise of `new`.
            let call = || unsafe { original::call(function, &arguments) };
            // Rules count the verbs that librdmacm calls, but not those that libibverbs calls itself.
            let word = if name.starts_with("rdma_") { call() } else { nested(call) };
            latest_errno.set(errno());
            result.set(Some(word));
            returns.error_in(word)
        };
        let error = if is_nested() {
            real()
        } else {
            let site = Site { name, scope: CallScope { subject, ..CallScope::default() } };
            let outcome =
                calls::call(site, || real().map_or(Ok(()), |errno| Err(aside(|| why(errno)))));
            outcome.err().map(|failure| failure.errno())
        };
        set_errno(latest_errno.get());
        match (result.get(), error) {
            (word, None) => Ok(word.unwrap_or_default()),
            (word, Some(errno)) => Err(word.unwrap_or_else(|| returns.failure(errno))),
        }
    }
}

/// A call's result, whether it has failed or not.
pub fn word(result: Result<usize, usize>) -> usize {
    result.unwrap_or_else(|word| word)
}

/// A [`Call`] of the exported function with this name, or of the one that a context has at this place.
macro_rules! wrapped {
    ($name:ident on $on:ident -> $returns:ident, $arguments:expr) => {
        $crate::entry::call::wrapped!(@ stringify!($name).trim_start_matches('_'), $on, $returns,
            $crate::original::originals::$name.find(), $arguments)
    };
    ($name:ident at $($place:ident).+ on $on:ident -> $returns:ident, $arguments:expr) => {{
        let arguments = $arguments;
        // SAFETY: the entry point's own contract.
        let context = unsafe { $crate::entry::call::On::$on.context(arguments[0]) };
        let function = context.map_or(std::ptr::null(), |context| context.original.$($place).+);
        $crate::entry::call::wrapped!(@ stringify!($name), $on, $returns, function, arguments)
    }};
    (@ $name:expr, $on:ident, $returns:ident, $function:expr, $arguments:expr) => {{
        use $crate::entry::call::{Call, On, Returns};
        let (name, function, arguments) = ($name, $function, $arguments);
        // SAFETY: the entry point's own contract.
        unsafe { Call::new(name, On::$on, Returns::$returns, function, &arguments) }
    }};
}
pub(super) use wrapped;
