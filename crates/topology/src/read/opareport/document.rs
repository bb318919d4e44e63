//! The XML document in a file, and the values in its elements.

use std::cell::Cell;

use roxmltree::{Document, Error, Node, ParsingOptions};

use crate::read::limits::MAX_XML_NODES;
use crate::read::problem::{Cause, Fault, Place, excerpt};
use crate::read::scan::Scanner;

const ROOTS: [&str; 3] = ["Report", "Topology", "Snapshot"];

/// The root element, on the lines that it has in the file. `None` if the file is of another format.
///
/// What surrounds it is left out: a declaration, and often a prompt or opareport's progress lines.
pub fn extract(text: &str) -> Option<String> {
    let mut line_start = 0;
    let (start, name) = text.split_inclusive(['\n', '\r']).find_map(|line| {
        let offset = line_start;
        line_start += line.len();
        // In other formats, a description in the middle of a line may look like a tag.
        line.trim_start().starts_with('<').then_some(())?;
        line.match_indices('<').find_map(|(at, _)| {
            let name = line[at + 1..].split(|it: char| !it.is_ascii_alphanumeric()).next()?;
            ROOTS.iter().any(|root| root.eq_ignore_ascii_case(name)).then_some((offset + at, name))
        })
    })?;
    let (before, rest) = text.split_at(start);
    let end_tag = format!("</{name}>");
    let root = rest.rfind(&end_tag).map_or(rest, |at| &rest[..at + end_tag.len()]);
    let line_end = if text.contains('\n') { "\n" } else { "\r" };
    Some("\n".repeat(before.matches(line_end).count()) + &root.replace(line_end, "\n"))
}

pub struct Xml<'a> {
    document: Document<'a>,
    /// The offset and the line that were last asked for. The parser would count from the start.
    cursor: Cell<(usize, u32)>,
}

impl<'a> Xml<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Fault> {
        let options = ParsingOptions { nodes_limit: MAX_XML_NODES, ..ParsingOptions::default() };
        let at = |cause: Cause, line| cause.at(Place { file: 0, line });
        match Document::parse_with_options(text, options) {
            Ok(document) => Ok(Self { document, cursor: Cell::new((0, 1)) }),
            Err(Error::NodesLimitReached) => Err(at(Cause::TooManyElements, 0)),
            Err(Error::UnclosedRootNode | Error::UnexpectedEndOfStream) => {
                Err(at(Cause::CutShort, 0))
            }
            Err(error) => {
                let text = error.to_string();
                let text = text[..text.floor_char_boundary(200)].replace(char::is_control, "?");
                Err(at(Cause::Xml(text), error.pos().row))
            }
        }
    }

    pub fn root(&self) -> Element<'_> {
        Element { xml: self, node: self.document.root_element() }
    }
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    xml: &'a Xml<'a>,
    node: Node<'a, 'a>,
}

impl<'a> Element<'a> {
    pub fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub fn is(self, names: &[&str]) -> bool {
        names.iter().any(|name| name.eq_ignore_ascii_case(self.name()))
    }

    pub fn place(self) -> Place {
        let ((from, line), to) = (self.xml.cursor.get(), self.node.range().start);
        let between = &self.xml.document.input_text().as_bytes()[from.min(to)..from.max(to)];
        let lines = between.iter().filter(|&&byte| byte == b'\n').count() as u32;
        let line = if to < from { line - lines } else { line + lines };
        self.xml.cursor.set((to, line));
        Place { file: 0, line }
    }

    pub fn fault(self, cause: Cause) -> Fault {
        cause.at(self.place())
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self })
    }

    /// On one line, and without the white space around it.
    fn text(self) -> String {
        let pieces = self.node.children().filter(Node::is_text).filter_map(|node| node.text());
        pieces.collect::<String>().replace(char::is_control, " ").trim().into()
    }

    /// The child with one of these names, as `parse` reads it. An empty one counts as none.
    pub fn value<T>(
        self,
        names: &[&str],
        what: &'static str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let mut children = self.children().filter(|child| child.is(names));
        let Some(child) = children.next() else { return Ok(None) };
        if let Some(second) = children.next() {
            return Err(second.fault(Cause::Repeated(excerpt(second.name()))));
        }
        let text = child.text();
        let unreadable = || child.fault(Cause::Expected(what, excerpt(&text)));
        (!text.is_empty()).then(|| parse(&text).ok_or_else(unreadable)).transpose()
    }

    /// Decimal, or hexadecimal after `0x`.
    pub fn number<T: TryFrom<u64>>(
        self,
        name: &str,
        what: &'static str,
    ) -> Result<Option<T>, Fault> {
        self.value(&[name], what, |text| whole(text, |scanner| scanner.number("")))
    }

    /// Hexadecimal, with or without `0x`. Zero is no GUID.
    pub fn guid(self, names: &[&str]) -> Result<Option<u64>, Fault> {
        let guid = self.value(names, "a GUID", |text| whole(text, |scanner| scanner.hex("")))?;
        Ok(guid.filter(|&guid| guid != 0))
    }
}

fn whole<T>(text: &str, read: impl FnOnce(&mut Scanner) -> Result<T, Cause>) -> Option<T> {
    let mut scanner = Scanner(text);
    read(&mut scanner).ok().filter(|_| scanner.rest().is_empty())
}
