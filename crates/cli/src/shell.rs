//! Writes words so that a POSIX shell reads them back unchanged.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use softverbs_chaos::Freedoms;

pub fn quoted(word: &[u8]) -> Vec<u8> {
    let unquoted: Vec<_> = word.split(|&byte| byte == b'\'').collect();
    [b"'", &unquoted.join(&br"'\''"[..])[..], b"'"].concat()
}

/// One line for a person to copy. Quotes go only where they are needed.
pub fn line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| readable(word.as_ref().as_bytes())).collect();
    words.join(" ")
}

fn readable(word: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_=+%@:,./".contains(byte);
    match str::from_utf8(word) {
        Ok(text) if !text.is_empty() && word.iter().all(is_plain) => text.into(),
        Ok(text) if !text.contains(char::is_control) => {
            String::from_utf8_lossy(&quoted(word)).into()
        }
        // A terminal would act on these bytes, so they are written as escapes.
        _ => format!("$'{}'", word.escape_ascii()),
    }
}

/// The option of `run` that takes these freedoms.
pub fn chaos_option(freedoms: Freedoms) -> String {
    if freedoms == Freedoms::ALL { "--chaos=all".into() } else { format!("--chaos={freedoms}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_line_back_as_its_words() {
        let words: [&[u8]; 8] = [
            b"a=b",
            b"",
            b"it's",
            b"$(x) `y` *",
            b"a\nb'\\",
            b"\x1b[2J1",
            b"\xff\"",
            "é".as_bytes(),
        ];
        let line = line(words.map(OsStr::from_bytes));
        assert!(line.starts_with("a=b '' ") && !line.contains(char::is_control), "{line}");
        let bash = std::process::Command::new("bash")
            .args(["-c", &format!("printf '%s\\0' {line}")])
            .output();
        assert_eq!(bash.unwrap().stdout, [words.join(&0), vec![0]].concat());
    }
}
