//! A page of the manual: its blocks of code, its links and its anchors.

use std::path::{Path, PathBuf};
use std::{fs, io, mem};

use libtest_mimic::Failed;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// What the comments above a block say. CONTRIBUTING.md describes them.
#[derive(Default)]
pub struct Marks {
    pub not_run: bool,
    pub setup: Vec<String>,
    pub check: Vec<String>,
    pub file: Option<String>,
    pub numbers_vary: bool,
}

impl Marks {
    fn add(&mut self, html: &str) {
        let comment = html.trim().trim_start_matches("<!--").trim_end_matches("-->").trim();
        match comment.split_once(':').map(|(word, rest)| (word, rest.trim())) {
            Some(("not run", reason)) => self.not_run = !reason.is_empty(),
            Some(("setup", commands)) => self.setup.push(commands.into()),
            Some(("check", commands)) => self.check.push(commands.into()),
            Some(("file", name)) => self.file = Some(name.into()),
            _ => self.numbers_vary |= comment == "numbers vary",
        }
    }
}

pub struct Block {
    pub line: usize,
    /// Empty if the block is indented, or names none.
    pub language: String,
    pub code: String,
    pub marks: Marks,
}

/// A link's target, or a piece of code in a sentence.
pub struct Reference {
    line: usize,
    pub text: String,
}

#[derive(Default)]
pub struct Page {
    /// Relative to the repository.
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    pub links: Vec<Reference>,
    pub mentions: Vec<Reference>,
    pub anchors: Vec<String>,
}

impl Page {
    pub fn all() -> io::Result<Vec<Self>> {
        let mut paths = Vec::new();
        for folder in ["", "docs"] {
            for entry in fs::read_dir(Path::new(REPOSITORY).join(folder))? {
                paths.push(Path::new(folder).join(entry?.file_name()));
            }
        }
        paths.retain(|path| path.extension() == Some("md".as_ref()));
        paths.sort();
        paths.iter().map(Self::read).collect()
    }

    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        let text = fs::read_to_string(Path::new(REPOSITORY).join(&path))?;
        Ok(Self::parse(path.as_ref(), &text))
    }

    pub fn parse(path: &Path, markdown: &str) -> Self {
        let mut page = Self { path: path.into(), ..Self::default() };
        let (mut marks, mut text, mut language) = (Marks::default(), String::new(), String::new());
        for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
            let line = || markdown[..range.start].matches('\n').count() + 1;
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(Reference { line: line(), text: dest_url.into_string() })
                }
                Event::Start(Tag::Heading { .. } | Tag::HtmlBlock) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    text.clear();
                    if let CodeBlockKind::Fenced(name) = kind {
                        language = name.into_string();
                    }
                }
                // Marks count only for a block that follows at once.
                Event::Start(Tag::Paragraph) => marks = Marks::default(),
                Event::Text(more) | Event::Html(more) => text += &more,
                Event::Code(code) => {
                    text += &code;
                    page.mentions.push(Reference { line: line(), text: code.into_string() })
                }
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&text),
                Event::End(TagEnd::HtmlBlock) => marks.add(&text),
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    line: line(),
                    language: mem::take(&mut language),
                    code: mem::take(&mut text),
                    marks: mem::take(&mut marks),
                }),
                _ => {}
            }
        }
        page
    }

    /// Fails if there are any.
    pub fn refuse<'a>(&self, broken: impl Iterator<Item = &'a Reference>) -> Result<(), Failed> {
        let path = self.path.display();
        let faults = broken.map(|it| format!("{path}:{}: {} does not exist\n", it.line, it.text));
        let faults = String::from_iter(faults);
        if faults.is_empty() { Ok(()) } else { Err(faults.into()) }
    }

    /// As GitHub names a heading. One that is repeated gets a number.
    fn add_anchor(&mut self, heading: &str) {
        let mut name = heading.to_lowercase().replace(' ', "-");
        name.retain(|letter| letter.is_alphanumeric() || matches!(letter, '-' | '_'));
        let mut anchor = name.clone();
        for number in 1.. {
            if !self.anchors.contains(&anchor) {
                break;
            }
            anchor = format!("{name}-{number}");
        }
        self.anchors.push(anchor);
    }
}
