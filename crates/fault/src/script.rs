//! Which script a command line runs.

/// Interpreters, each with those of its short options that take a value, and those after which no
/// script follows.
const INTERPRETERS: [(&str, &str, &str); 5] = [
    ("python pypy", "WX", "c"),
    ("sh bash dash ash ksh mksh zsh", "oO", "cs"),
    ("perl", "IM", "eE"),
    ("ruby", "Ir", "e"),
    ("node julia lua luajit tclsh", "", "e"),
];

/// The script, or Python's module, that an interpreter with these `arguments` runs. The first is the
/// interpreter's own name. Linux starts a script with a `#!` line in the same way.
pub fn script_of<S: AsRef<str>>(arguments: &[S]) -> Option<&str> {
    let mut words = arguments.iter().map(S::as_ref);
    let file = words.next()?.rsplit('/').next()?;
    // A version may follow, as in `python3.13t`.
    let name = file.split(|letter: char| letter.is_ascii_digit()).next()?;
    let &(_, with_value, last) =
        INTERPRETERS.iter().find(|(names, ..)| names.split(' ').any(|known| known == name))?;
    loop {
        let word = words.next()?;
        let Some(options) = word.strip_prefix(['-', '+']) else { return Some(word) };
        let is_special = |letter| with_value.contains(letter) || last.contains(letter);
        match options.find(is_special).map(|at| options.split_at(at + 1)) {
            _ if options.is_empty() => return None,
            Some((letters, value)) if !options.starts_with('-') => {
                if letters.ends_with(|letter| last.contains(letter)) {
                    return None;
                } else if value.is_empty() {
                    words.next();
                }
            }
            _ => {}
        }
    }
}
