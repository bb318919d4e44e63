//! Finds `key: value` in a line, whatever a terminal, a mail or a web page has put around it.

/// One field, or words that look like one.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    /// The word before the colon. For `GID[  3]` that is `GID`.
    pub key: &'a str,
    /// What is in the key's brackets.
    pub index: Option<&'a str>,
    /// The line up to the key.
    pub before: &'a str,
    /// The rest of the line.
    pub value: &'a str,
}

/// No key or value is longer. The bound keeps a line of many colons from taking quadratic time.
const REACH: usize = 100;

impl Field<'_> {
    /// Whether no word comes before the key. If one does, this may be a sentence about the field,
    /// as well as the field behind a host's name or a time.
    pub fn starts_line(&self) -> bool {
        !self.before.contains(char::is_alphanumeric)
    }
}

pub fn fields(line: &str) -> impl Iterator<Item = Field<'_>> {
    line.match_indices(':').filter_map(move |(colon, _)| {
        let head = &line[line.ceil_char_boundary(colon.saturating_sub(REACH))..colon];
        let head = head.trim_end_matches(is_decoration);
        let (head, index) = match head.strip_suffix(']').and_then(|it| it.rsplit_once('[')) {
            Some((head, index)) => (head, Some(index.trim())),
            None => (head, None),
        };
        let before = head.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let value = line[colon + 1..].trim_start_matches(is_decoration);
        let value = value[..value.floor_char_boundary(REACH)].trim_end_matches(is_decoration);
        let key = &head[before.len()..];
        (!key.is_empty()).then_some(Field { key, index, before, value })
    })
}

/// Space, and the marks of Markdown, tables and quotation.
pub fn is_decoration(c: char) -> bool {
    c.is_whitespace() || "`*|\"'\u{feff}\u{200b}".contains(c)
}

/// Whether a shell's prompt starts the line, so that another command's output follows.
pub fn is_prompt(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("$ ")
        || line.split_once(['$', '#', '%']).is_some_and(|(prompt, command)| {
            prompt.contains('@') && (command.is_empty() || command.starts_with(' '))
        })
}

/// Removes a terminal's colour codes, and the backslashes with which Markdown escapes punctuation.
/// All kinds of space become the ordinary one.
pub fn plain(line: &str) -> String {
    let mut pieces = line.split("\x1b[");
    let first = pieces.next();
    let rest = pieces.map(|it| it.split_once(char::is_alphabetic).map_or("", |(_, text)| text));
    let space = |c: char| if c.is_whitespace() { ' ' } else { c };
    first.into_iter().chain(rest).flat_map(str::chars).filter(|&c| c != '\\').map(space).collect()
}
