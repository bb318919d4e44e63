//! The language's vocabulary, and finding the word that was meant.

use softverbs_proto::qp::Transport;
use softverbs_proto::work::Status;

use crate::RuleError;
use crate::rule::Operations;

/// The words that can stand in one place. Of several for one meaning, the first is the usual one.
pub(crate) struct Words<T: 'static> {
    pub kind: &'static str,
    /// May be left out or not, as in the C names.
    pub prefixes: &'static [&'static str],
    pub all: &'static [(&'static str, T)],
}

impl<T: Copy + PartialEq> Words<T> {
    pub fn find(&self, written: &str) -> Result<T, RuleError> {
        let word = normal(written);
        let bare = self.prefixes.iter().fold(word.as_str(), |word, prefix| {
            word.strip_prefix(prefix).filter(|rest| !rest.is_empty()).unwrap_or(word)
        });
        let known = self.all.iter().find(|(name, _)| normal(name) == bare);
        let names = self.all.iter().map(|&(name, _)| name);
        known.map(|&(_, meaning)| meaning).ok_or_else(|| unknown(self.kind, written, bare, names))
    }

    pub fn name(&self, meaning: T) -> &'static str {
        self.all.iter().find(|&&(_, known)| known == meaning).map_or("", |&(name, _)| name)
    }
}

/// Takes away what does not matter: letter case, spaces, and `-` for `_`.
pub(crate) fn normal(word: &str) -> String {
    word.replace(' ', "").replace('-', "_").to_ascii_lowercase()
}

/// The refusal of a word, with the nearest of `names`. One that has the word in it is the nearest,
/// since people leave out more than they mistype.
pub(crate) fn unknown(
    kind: &'static str,
    written: &str,
    word: &str,
    names: impl Iterator<Item = &'static str>,
) -> RuleError {
    let remoteness = |name: &&str| {
        let name = normal(name);
        let (distance, is_part) = (strsim::osa_distance(&name, word), name.contains(word));
        (distance > 1, word.len() < 3 || !is_part, distance)
    };
    let nearest = names.min_by_key(remoteness).unwrap_or_default();
    RuleError::Unknown { kind, word: written.into(), nearest }
}

pub(crate) const OPERATIONS: Words<Operations> = Words {
    kind: "operation",
    prefixes: &["ibv_wr_", "ibv_wc_", "rdma_"],
    all: &[
        ("send", Operations::Send),
        ("write", Operations::Write),
        ("read", Operations::Read),
        ("atomic", Operations::Atomic),
        ("recv", Operations::Receive),
        ("receive", Operations::Receive),
        ("send_with_imm", Operations::SendWithImm),
        ("write_with_imm", Operations::WriteWithImm),
        ("send_with_inv", Operations::SendWithInvalidate),
        ("cmp_and_swp", Operations::CompareSwap),
        ("atomic_cmp_and_swp", Operations::CompareSwap),
        ("fetch_and_add", Operations::FetchAdd),
        ("atomic_fetch_and_add", Operations::FetchAdd),
        ("atomic_write", Operations::AtomicWrite),
        ("flush", Operations::Flush),
        ("bind_mw", Operations::BindWindow),
        ("local_inv", Operations::LocalInvalidate),
        ("any", Operations::Requests),
    ],
};

pub(crate) const TRANSPORTS: Words<Transport> = Words {
    kind: "transport",
    prefixes: &["ibv_qpt_"],
    all: &[
        ("rc", Transport::Rc),
        ("uc", Transport::Uc),
        ("ud", Transport::Ud),
        ("xrc", Transport::XrcSend),
    ],
};

pub(crate) const STATUSES: Words<Status> = Words {
    kind: "status",
    prefixes: &["ibv_wc_"],
    all: &[
        ("RETRY_EXC_ERR", Status::RetryExceeded),
        ("RNR_RETRY_EXC_ERR", Status::RnrRetryExceeded),
        ("REM_ACCESS_ERR", Status::RemoteAccessError),
        ("REM_INV_REQ_ERR", Status::RemoteInvalidRequest),
        ("REM_OP_ERR", Status::RemoteOperationError),
        ("REM_ABORT_ERR", Status::RemoteAborted),
        ("BAD_RESP_ERR", Status::BadResponse),
        ("RESP_TIMEOUT_ERR", Status::ResponseTimeout),
        ("LOC_LEN_ERR", Status::LocalLengthError),
        ("LOC_PROT_ERR", Status::LocalProtectionError),
        ("LOC_QP_OP_ERR", Status::LocalOperationError),
        ("LOC_ACCESS_ERR", Status::LocalAccessError),
        ("MW_BIND_ERR", Status::BindError),
        ("WR_FLUSH_ERR", Status::Flushed),
        ("FATAL_ERR", Status::Fatal),
        ("GENERAL_ERR", Status::GeneralError),
    ],
};

/// The name of a failure's status in C, less `IBV_WC_`.
pub fn status_name(status: Status) -> &'static str {
    STATUSES.name(status)
}

macro_rules! errnos {
    ($($name:ident)+) => { &[$((stringify!($name), libc::$name)),+] };
}

pub(crate) const ERRNOS: Words<i32> = Words {
    kind: "errno",
    prefixes: &[],
    all: errnos!(
        ENOMEM EINVAL EIO EPERM EACCES EAGAIN EBUSY EFAULT EINTR ENOENT ENODEV ENXIO ENOSPC ENOSYS
        EOPNOTSUPP ENOTSUP EMFILE ENFILE EBADF EEXIST E2BIG ERANGE EOVERFLOW ENODATA ENOBUFS EDQUOT
        EPIPE EPROTO EREMOTEIO ECANCELED ETIME ETIMEDOUT EWOULDBLOCK EMSGSIZE EALREADY EINPROGRESS
        EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EPROTONOSUPPORT ENETDOWN ENETUNREACH ENETRESET
        EHOSTDOWN EHOSTUNREACH ECONNREFUSED ECONNRESET ECONNABORTED EISCONN ENOTCONN ENOLINK
    ),
};

/// Empty for a number that has no name in the language.
pub fn errno_name(errno: i32) -> &'static str {
    ERRNOS.name(errno)
}
