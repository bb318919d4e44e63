//! The language's vocabulary, and finding the word that was meant.

use softverbs_proto::qp::Transport;
use softverbs_proto::work::Status;

use crate::RuleError;
use crate::operations::Operations;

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
        ("dc", Transport::Dci),
        ("srd", Transport::Srd),
        ("raw_packet", Transport::RawPacket),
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
        ("REM_INV_RD_REQ_ERR", Status::RemoteInvalidRdRequest),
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

/// Linux's, in the order of their numbers from 1. A `-` fills a gap.
const ERRNOS: &str = "\
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP
    - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL
    ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV
    ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD
    ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE
    EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT
    EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN
    ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY
    EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE
    ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL
    EHWPOISON";

/// Of two names for one number, the usual one comes first.
fn errnos() -> impl Iterator<Item = (&'static str, i32)> {
    let aliases = [("ENOTSUP", libc::ENOTSUP), ("EWOULDBLOCK", libc::EWOULDBLOCK)];
    ERRNOS.split_whitespace().zip(1..).filter(|&(name, _)| name != "-").chain(aliases)
}

pub(crate) fn find_errno(written: &str) -> Result<i32, RuleError> {
    let word = normal(written);
    let known = errnos().find(|(name, _)| name.eq_ignore_ascii_case(&word));
    let names = errnos().map(|(name, _)| name);
    known.map(|(_, errno)| errno).ok_or_else(|| unknown("errno", written, &word, names))
}

/// Its name in C, or else its number.
pub fn errno_name(errno: i32) -> String {
    let known = errnos().find(|&(_, known)| known == errno);
    known.map_or_else(|| format!("errno {errno}"), |(name, _)| name.into())
}
