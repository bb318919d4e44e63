//! The types of the table, and the functions that write its rows.

pub struct Library {
    pub soname: &'static str,
    /// Version nodes, oldest first.
    pub nodes: &'static [Node],
    /// Nodes that vendor libraries ask for, one per rdma-core release. They are left empty: the
    /// loader lets an unversioned definition satisfy them all.
    pub private_nodes: &'static [&'static str],
    /// Unversioned definitions, which serve `private_nodes` and any other version.
    pub private: &'static [Group],
}

pub struct Node {
    pub name: &'static str,
    pub groups: &'static [Group],
}

/// Symbols that are served in the same way.
pub struct Group {
    pub(crate) body: Body,
    pub(crate) superseded: bool,
    pub(crate) weak: bool,
    /// Separated by white space.
    pub(crate) names: &'static str,
}

/// What stands behind a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// The function of the same name in this module of `softverbs-abi`.
    Works(&'static str),
    /// The function that this static of `softverbs-abi` points to at the time of the call.
    Indirect(&'static str),
    /// A function that does nothing but fail.
    Refused(Refusal),
    /// A variable of this many bytes, initially zero.
    Variable(usize),
}

/// How a function reports `EOPNOTSUPP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Returns a null pointer and sets `errno`.
    Null,
    /// Returns the error number and sets `errno`.
    Errno,
    /// Returns -1, as an `int` or an `ssize_t`, and sets `errno`.
    MinusOne,
    /// Has no way to fail: returns zero or nothing, and leaves `errno` alone.
    Silent,
}

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct Export {
    pub name: &'static str,
    pub node: Option<&'static str>,
    /// Kept for programs linked long ago; new links bind another version, or none.
    pub superseded: bool,
    /// A program that links the archive may have a definition of its own.
    pub weak: bool,
    pub body: Body,
}

impl Library {
    pub fn exports(&self) -> impl Iterator<Item = Export> {
        let public = self.nodes.iter().flat_map(Node::exports);
        public.chain(self.private.iter().flat_map(|group| group.exports(None)))
    }

    /// The name that `-l` takes. A vendor library lies in a folder of this name.
    pub fn short_name(&self) -> &'static str {
        self.link_name().trim_start_matches("lib").trim_end_matches(".so")
    }

    /// The name without a version, which `-l` and some callers of `dlopen` look for.
    pub fn link_name(&self) -> &'static str {
        self.soname.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
    }
}

impl Node {
    pub(crate) fn exports(&self) -> impl Iterator<Item = Export> {
        self.groups.iter().flat_map(|group| group.exports(Some(self.name)))
    }
}

impl Group {
    pub(crate) const fn new(body: Body, names: &'static str) -> Self {
        Self { body, superseded: false, weak: false, names }
    }

    fn exports(&self, node: Option<&'static str>) -> impl Iterator<Item = Export> {
        let Group { body, superseded, weak, names } = *self;
        names.split_whitespace().map(move |name| Export { name, node, superseded, weak, body })
    }
}

impl Export {
    /// The name that the core has for a function of a vendor library.
    pub fn name_in_core(&self) -> String {
        format!("softverbs_{}_{}", self.node.unwrap_or_default().replace('.', "_"), self.name)
    }

    /// The symbol as the assembler and `readelf` spell it: `name@@NODE`, `name@NODE` or `name`.
    pub fn versioned_name(&self) -> String {
        match self.node {
            Some(node) if self.superseded => format!("{}@{node}", self.name),
            Some(node) => format!("{}@@{node}", self.name),
            None => self.name.to_owned(),
        }
    }
}

pub(crate) const fn node(name: &'static str, groups: &'static [Group]) -> Node {
    Node { name, groups }
}

pub(crate) const fn works(module: &'static str, names: &'static str) -> Group {
    Group::new(Body::Works(module), names)
}

pub(crate) const fn refused(refusal: Refusal, names: &'static str) -> Group {
    Group::new(Body::Refused(refusal), names)
}

pub(crate) const fn superseded(refusal: Refusal, names: &'static str) -> Group {
    Group { superseded: true, ..refused(refusal, names) }
}

pub(crate) const fn variable(size: usize, names: &'static str) -> Group {
    Group::new(Body::Variable(size), names)
}
