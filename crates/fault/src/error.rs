//! Why a text is not a rule.

/// In bytes.
pub const MAX_RULE_LEN: usize = 256;

/// Why a text is no rule. The user's words are shown escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RuleError {
    #[error("the rule is empty; write ACTION,key=value,... such as drop,rate=0.01")]
    Empty,
    #[error("the rule is longer than {MAX_RULE_LEN} bytes")]
    TooLong,
    #[error("a rule cannot contain {0:?}; separate keys with commas, and give each rule by itself")]
    Character(char),
    #[error("unknown {kind} {word:?}; did you mean {nearest}?")]
    Unknown { kind: &'static str, word: String, nearest: &'static str },
    #[error("a rule cannot make {call} fail: {why}")]
    RefusedCall { call: String, why: &'static str },
    #[error("{action} has no key {word:?}; its keys are {keys}")]
    Misplaced { action: &'static str, word: String, keys: String },
    #[error("{0} has no value; write {0}=VALUE")]
    NoValue(&'static str),
    #[error("{0} is given twice")]
    Twice(&'static str),
    #[error("{key} is {value:?}, which is not {expected}")]
    Value { key: &'static str, value: String, expected: &'static str },
    #[error("{0}")]
    Senseless(&'static str),
}
