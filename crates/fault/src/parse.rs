//! From text to a rule.

use std::str::FromStr;

use softverbs_proto::work::Status;

use crate::error::{MAX_RULE_LEN, RuleError};
use crate::operations::Operations;
use crate::rule::{Action, Choice, Rule, Scope, Window, needs_acknowledgement};
use crate::words::{OPERATIONS, STATUSES, TRANSPORTS, Words, find_errno, normal, unknown};
use crate::{Calls, SEPARATOR, values};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Fail,
    Error,
    Delay,
    Drop,
    PortDown,
    GidChange,
    DeviceFatal,
}

const VERBS: Words<Verb> = Words {
    kind: "action",
    prefixes: &[],
    all: &[
        ("fail", Verb::Fail),
        ("error", Verb::Error),
        ("delay", Verb::Delay),
        ("drop", Verb::Drop),
        ("port-down", Verb::PortDown),
        ("gid-change", Verb::GidChange),
        ("device-fatal", Verb::DeviceFatal),
    ],
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    Call,
    Errno,
    Op,
    Status,
    Time,
    Nth,
    Every,
    Rate,
    After,
    For,
    Device,
    Port,
    Qp,
    Transport,
    Process,
    Program,
}

const KEYS: Words<Key> = Words {
    kind: "key",
    prefixes: &[],
    all: &[
        ("call", Key::Call),
        ("errno", Key::Errno),
        ("op", Key::Op),
        ("status", Key::Status),
        ("time", Key::Time),
        ("nth", Key::Nth),
        ("every", Key::Every),
        ("rate", Key::Rate),
        ("after", Key::After),
        ("for", Key::For),
        ("device", Key::Device),
        ("port", Key::Port),
        ("qp", Key::Qp),
        ("transport", Key::Transport),
        ("process", Key::Process),
        ("program", Key::Program),
        ("qpn", Key::Qp),
        ("pid", Key::Process),
    ],
};

impl Verb {
    fn takes(self, key: Key) -> bool {
        let is_timed = matches!(self, Self::PortDown | Self::GidChange | Self::DeviceFatal);
        match key {
            Key::Call | Key::Errno => self == Self::Fail,
            Key::Status => self == Self::Error,
            Key::Time => self == Self::Delay,
            Key::Op | Key::Transport => !is_timed && self != Self::Fail,
            Key::Nth | Key::Every | Key::Rate | Key::Qp => !is_timed,
            Key::Port => matches!(self, Self::PortDown | Self::GidChange),
            Key::After | Key::For | Key::Device | Key::Process | Key::Program => true,
        }
    }

    fn find_key(self, word: &str) -> Result<Key, RuleError> {
        let names = (KEYS.all.iter())
            .filter(|&&(name, key)| self.takes(key) && name == KEYS.name(key))
            .map(|&(name, _)| name);
        match KEYS.find(word) {
            Ok(key) if self.takes(key) => Ok(key),
            Ok(_) => Err(RuleError::Misplaced {
                action: VERBS.name(self),
                word: word.into(),
                keys: names.collect::<Vec<_>>().join(", "),
            }),
            Err(_) => Err(unknown(KEYS.kind, word, &normal(word), names)),
        }
    }
}

/// A rule's values, as they were written.
struct Fields<'a>(Vec<(Key, &'a str)>);

impl<'a> Fields<'a> {
    fn split(verb: Verb, pairs: impl Iterator<Item = &'a str>) -> Result<Self, RuleError> {
        let mut fields = Self(Vec::new());
        for pair in pairs.filter(|pair| !pair.is_empty()) {
            let (word, value) = pair.split_once('=').unwrap_or((pair, ""));
            let key = verb.find_key(word.trim_end())?;
            if value.is_empty() {
                return Err(RuleError::NoValue(KEYS.name(key)));
            } else if fields.text(key).is_some() {
                return Err(RuleError::Twice(KEYS.name(key)));
            }
            fields.0.push((key, value.trim_start()));
        }
        Ok(fields)
    }

    fn text(&self, key: Key) -> Option<&'a str> {
        self.0.iter().find(|&&(given, _)| given == key).map(|&(_, value)| value)
    }

    fn word<T: Copy + PartialEq>(&self, key: Key, of: &Words<T>) -> Result<Option<T>, RuleError> {
        self.text(key).map(|word| of.find(word)).transpose()
    }

    fn number<T>(
        &self,
        key: Key,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, RuleError> {
        let parse = |value: &str| {
            parse(&value.replace(' ', "").to_ascii_lowercase()).map_err(|expected| {
                RuleError::Value { key: KEYS.name(key), value: value.into(), expected }
            })
        };
        self.text(key).map(parse).transpose()
    }

    fn errno(&self) -> Result<Option<i32>, RuleError> {
        match self.text(Key::Errno).and_then(values::errno) {
            Some(number) => self.number(Key::Errno, |_| number),
            None => self.text(Key::Errno).map(find_errno).transpose(),
        }
    }

    /// By its name, or by the number that programs print.
    fn status(&self) -> Result<Option<Status>, RuleError> {
        let by_name = self.word(Key::Status, &STATUSES);
        let by_number = || self.number(Key::Status, values::status);
        match self.text(Key::Status) {
            Some(text) if text.starts_with(|first: char| first.is_ascii_digit()) => by_number(),
            // The name that is nearest to a phrase of `ibv_wc_status_str` is often a wrong one.
            Some(text) if text.contains(' ') => by_name.or_else(|_| by_number()),
            _ => by_name,
        }
    }

    fn action(&self, verb: Verb) -> Result<Action, RuleError> {
        let lacks = RuleError::Senseless;
        Ok(match verb {
            Verb::Fail => {
                let call = self.text(Key::Call);
                let call = call.ok_or(lacks("fail needs a call, such as call=ibv_reg_mr"))?;
                let calls = Calls::parse(&normal(call), call)?;
                Action::Fail { calls, errno: self.errno()?.unwrap_or(libc::ENOMEM) }
            }
            Verb::Error => Action::Error(
                self.status()?
                    .ok_or(lacks("error needs a status, such as status=RETRY_EXC_ERR"))?,
            ),
            Verb::Delay => Action::Delay(
                (self.number(Key::Time, values::duration)?)
                    .ok_or(lacks("delay needs a time, such as time=5ms"))?,
            ),
            Verb::Drop => Action::Drop,
            Verb::PortDown => Action::PortDown,
            Verb::GidChange => Action::GidChange,
            Verb::DeviceFatal => Action::DeviceFatal,
        })
    }

    fn scope(&self) -> Result<Scope, RuleError> {
        Ok(Scope {
            operations: self.word(Key::Op, &OPERATIONS)?.unwrap_or_default(),
            transport: self.word(Key::Transport, &TRANSPORTS)?,
            qpn: self.number(Key::Qp, values::qpn)?,
            device: self.number(Key::Device, values::device)?,
            port: self.number(Key::Port, values::port)?,
            process: self.number(Key::Process, values::process)?,
            program: self.text(Key::Program).map(Into::into),
        })
    }

    fn window(&self) -> Result<Window, RuleError> {
        Ok(Window {
            after: self.number(Key::After, values::duration)?.unwrap_or_default(),
            length: self.number(Key::For, values::duration)?,
        })
    }

    fn choice(&self) -> Result<Choice, RuleError> {
        Ok(Choice {
            nth: self.number(Key::Nth, values::ordinals)?,
            every: self.number(Key::Every, values::count)?,
            rate: self.number(Key::Rate, values::rate)?,
        })
    }
}

/// Refuses what no adapter would do.
fn check_sense(action: &Action, scope: &Scope) -> Result<(), RuleError> {
    let is_unreliable = scope.transport.is_some_and(|transport| !transport.is_reliable());
    let is_local = matches!(scope.operations, Operations::BindWindow | Operations::LocalInvalidate);
    Err(RuleError::Senseless(match (action, scope.operations) {
        (Action::Error(Status::LocalLengthError | Status::LocalProtectionError), _) => {
            return Ok(());
        }
        (Action::Error(_), Operations::Receive) => {
            "a receive fails with status LOC_LEN_ERR or LOC_PROT_ERR; for others, name op=send"
        }
        (_, Operations::Receive) => "a receive does not travel; name the peer's op=send instead",
        (Action::Error(status), _) if is_unreliable && needs_acknowledgement(*status) => {
            "UC and UD hear nothing from their peer, so they have local statuses only"
        }
        (Action::Error(status), _) if is_local && needs_acknowledgement(*status) => {
            "that operation does not travel, so it has local statuses only"
        }
        _ if action.fails_polling() && scope.qpn.is_some() => {
            "that call acts on no QP; narrow the rule with device=, process= or program="
        }
        (Action::Drop, _) if is_local => "that operation does not travel, so it cannot be lost",
        _ => return Ok(()),
    }))
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(written: &str) -> Result<Self, RuleError> {
        if written.len() > MAX_RULE_LEN {
            return Err(RuleError::TooLong);
        }
        let text = written.trim().replace(char::is_whitespace, " ");
        // Rules are shown on terminals as they were written.
        let is_hidden = |c: char| !c.is_ascii_graphic() && c.escape_debug().len() > 1;
        if let Some(character) = text.chars().find(|&c| c == SEPARATOR || is_hidden(c)) {
            return Err(RuleError::Character(character));
        }
        let mut parts = text.split(',').map(str::trim);
        let verb = parts.next().filter(|_| !text.is_empty()).ok_or(RuleError::Empty)?;
        let verb = VERBS.find(verb)?;
        let fields = Fields::split(verb, parts)?;
        let (scope, window, choice) = (fields.scope()?, fields.window()?, fields.choice()?);
        let action = fields.action(verb)?;
        check_sense(&action, &scope)?;
        Ok(Self { text, action, scope, window, choice })
    }
}
