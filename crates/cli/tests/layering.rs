//! Modules import in one direction, in every crate.
//!
//! A file depends on the file that defines each item it names, outside `#[cfg(test)]`. Imports,
//! re-exports and globs are followed to that definition. A `mod` line or a `pub use` alone is no
//! dependency.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// The crates that hold rules and formats, without I/O.
const PURE: &[&str] = &[
    "chaos",
    "devinfo",
    "drawing",
    "engine",
    "fault",
    "ibmad",
    "ibnetdisc",
    "netlink",
    "prm",
    "proto",
    "subnet",
    "timing",
    "topology",
    "wire",
];

/// The segments of a path: `a::b::C`.
type Segments = Vec<String>;

/// For each node, the nodes that it depends on, with the items that it names there.
type Graph = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

#[derive(Default)]
struct Module {
    file: String,
    /// Each with its path from the crate's root.
    children: BTreeMap<String, Segments>,
    defined: BTreeSet<String>,
    /// The name that a `use` binds, and its path.
    imports: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// The modules of this crate that `globs` lead to.
    glob_sources: Vec<Segments>,
    /// Every path in code or in a private `use`.
    named: BTreeSet<Segments>,
    /// The types that have an inherent `impl` block here.
    implemented: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, prefix: &[String], private: bool) {
        let extend = |name: &syn::Ident| match name.to_string() {
            name if name == "self" && !prefix.is_empty() => prefix.to_vec(),
            name => [prefix, &[name]].concat(),
        };
        let (path, rename) = match tree {
            UseTree::Path(path) => return self.add_use(&path.tree, &extend(&path.ident), private),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, prefix, private));
            }
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(name) => (extend(&name.ident), None),
            UseTree::Rename(name) => (extend(&name.ident), Some(name.rename.to_string())),
        };
        if private {
            self.named.insert(path.clone());
        }
        self.imports.push((rename.unwrap_or_else(|| path[path.len() - 1].clone()), path));
    }

    /// Finds paths and definitions in a macro's tokens, which have no syntax tree.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let words = words(tokens);
        let mut rest = &words[..];
        while let [before, first, ..] = rest {
            let mut path = vec![first.clone()];
            rest = &rest[1..];
            while let [_, a, b, next, ..] = rest
                && a == ":"
                && b == ":"
            {
                path.push(next.clone());
                rest = &rest[3..];
            }
            if ["struct", "enum", "union"].contains(&before.as_str()) {
                self.defined.insert(first.clone());
            } else if first == "crate" || ![".", "$"].contains(&before.as_str()) {
                self.named.insert(path);
            }
        }
    }
}

/// Flattens `tokens`. An empty word starts each group.
fn words(tokens: TokenStream) -> Vec<String> {
    let flatten = |token| match token {
        TokenTree::Group(group) => words(group.stream()),
        token => vec![token.to_string()],
    };
    [String::new()].into_iter().chain(tokens.into_iter().flat_map(flatten)).collect()
}

fn segments(path: &syn::Path) -> Segments {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

/// Whether an item has `#[cfg(test)]` or `#[cfg(all(test, ...))]`.
fn is_for_tests(item: &impl ToTokens) -> bool {
    let attributes = item.to_token_stream().into_iter().map_while(|token| match token {
        TokenTree::Punct(_) => Some(String::new()),
        TokenTree::Group(group) => Some(words(group.stream()).concat()),
        _ => None,
    });
    attributes.into_iter().any(|words| words == "cfgtest" || words.starts_with("cfgalltest,"))
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            _ if is_for_tests(item) => {}
            Item::Use(it) => {
                self.add_use(&it.tree, &[], matches!(it.vis, syn::Visibility::Inherited));
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if let (None, syn::Type::Path(it)) = (&block.trait_, &*block.self_ty) {
            self.implemented.push(segments(&it.path));
        }
        visit::visit_item_impl(self, block);
    }

    fn visit_impl_item(&mut self, item: &syn::ImplItem) {
        if !is_for_tests(item) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.named.insert(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_path(&invocation.path);
        self.add_tokens(invocation.tokens.clone());
    }
}

fn defined_name(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(it) => Some(&it.ident),
        Item::Enum(it) => Some(&it.ident),
        Item::Fn(it) => Some(&it.sig.ident),
        Item::Macro(it) => it.ident.as_ref(),
        Item::Static(it) => Some(&it.ident),
        Item::Struct(it) => Some(&it.ident),
        Item::Trait(it) => Some(&it.ident),
        Item::Type(it) => Some(&it.ident),
        Item::Union(it) => Some(&it.ident),
        _ => None,
    }
}

/// What a path leads to: a module, or an item of that module.
type Target = (Segments, Option<String>);

/// The modules of one crate, by their path from its root.
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(root: &Path) -> Self {
        let mut this = Self(BTreeMap::new());
        this.add_file(root.parent().unwrap(), root.file_name().unwrap().to_str().unwrap(), &[]);
        for at in Vec::from_iter(this.0.keys().cloned()) {
            let targets =
                this.0[&at].globs.iter().flat_map(|it| this.resolve(&at, it, &mut vec![]));
            let sources = targets.filter(|(_, item)| item.is_none()).map(|it| it.0).collect();
            this.0.get_mut(&at).unwrap().glob_sources = sources;
        }
        this
    }

    fn add_file(&mut self, src: &Path, file: &str, at: &[String]) {
        let text = std::fs::read_to_string(src.join(file)).expect(file);
        self.add_module(src, file, at, &syn::parse_file(&text).expect(file).items);
    }

    fn add_module(&mut self, src: &Path, file: &str, at: &[String], items: &[Item]) {
        let mut module = Module { file: file.into(), ..Module::default() };
        for item in items.iter().filter(|item| !is_for_tests(item)) {
            let Item::Mod(child) = item else {
                module.defined.extend(defined_name(item).map(ToString::to_string));
                module.visit_item(item);
                continue;
            };
            let path = [at, &[child.ident.to_string()]].concat();
            let stem = path.join("/");
            match (&child.content, format!("{stem}.rs")) {
                (Some((_, items)), _) => self.add_module(src, file, &path, items),
                (None, flat) if src.join(&flat).exists() => self.add_file(src, &flat, &path),
                (None, _) => self.add_file(src, &format!("{stem}/mod.rs"), &path),
            }
            module.children.insert(child.ident.to_string(), path);
        }
        self.0.insert(at.to_vec(), module);
    }

    /// What `path` means in the module `at`. A module and a function may share a name, so there can
    /// be several answers. There is none for a path into another crate.
    fn resolve(&self, at: &[String], path: &[String], open: &mut Vec<Target>) -> Vec<Target> {
        let mut targets = vec![(at.to_vec(), None)];
        for (index, name) in path.iter().enumerate() {
            // `name::...` means the module, where there is also a function of that name.
            if targets.iter().any(|(_, item)| item.is_none()) {
                targets.retain(|(_, item)| item.is_none());
            }
            let step = |(module, item): Target| match name.as_str() {
                _ if item.is_some() => vec![(module, item)],
                "crate" => vec![(vec![], None)],
                "self" => vec![(module, None)],
                "super" => vec![(module[..module.len() - 1].to_vec(), None)],
                _ => match self.look_up(&module, name, open) {
                    // A macro defines it, or it is imported from another crate.
                    found if found.is_empty() && index > 0 => vec![(module, Some(name.clone()))],
                    found => found,
                },
            };
            targets = targets.into_iter().flat_map(step).collect();
        }
        targets
    }

    /// What `name` means in the module `at`. `open` holds the look-ups in progress, because
    /// imports can refer to each other.
    fn look_up(&self, at: &[String], name: &String, open: &mut Vec<Target>) -> Vec<Target> {
        let (module, here) = (&self.0[at], (at.to_vec(), Some(name.clone())));
        let mut found = Vec::from_iter(module.children.get(name).map(|path| (path.clone(), None)));
        if module.defined.contains(name) {
            found.push(here.clone());
        }
        if open.contains(&here) {
            return found;
        }
        open.push(here);
        let imports = Vec::from_iter(module.imports.iter().filter(|(bound, _)| bound == name));
        found.extend(imports.iter().flat_map(|(_, path)| self.resolve(at, path, open)));
        if !module.defined.contains(name) && imports.is_empty() {
            found.extend(module.glob_sources.iter().flat_map(|it| self.look_up(it, name, open)));
        }
        open.pop();
        found
    }

    /// The items that `paths` name in the module `at`, each with the file that defines it.
    fn items<'a>(
        &self,
        at: &[String],
        paths: impl IntoIterator<Item = &'a Segments>,
    ) -> Vec<(&str, String)> {
        let targets = paths.into_iter().flat_map(|path| self.resolve(at, path, &mut vec![]));
        targets.filter_map(|(module, item)| Some((self.0[&module].file.as_str(), item?))).collect()
    }

    /// The cycles between the nodes that `node` maps files to.
    fn cycles(&self, node: fn(&str) -> &str) -> Vec<String> {
        let mut graph = Graph::new();
        for (at, module) in &self.0 {
            for (file, item) in self.items(at, &module.named) {
                let (from, to) = (node(&module.file), node(file));
                if from != to {
                    let edges = graph.entry(from.into()).or_default();
                    edges.entry(to.into()).or_default().insert(item);
                }
            }
        }
        cycles(&graph)
    }

    fn file_cycles(&self) -> Vec<String> {
        self.cycles(|file| file)
    }

    fn top_level_cycles(&self) -> Vec<String> {
        self.cycles(|file| file.split(['/', '.']).next().unwrap())
    }

    fn distant_impls(&self) -> Vec<String> {
        let mut found = vec![];
        for (at, module) in &self.0 {
            for (file, name) in self.items(at, &module.implemented) {
                if file != module.file {
                    found.push(format!("{} has an impl of {name}, from {file}", module.file));
                }
            }
        }
        found
    }
}

/// The nodes that `start` depends on, directly or not.
fn reachable<'a>(graph: &'a Graph, start: &'a String) -> BTreeSet<&'a String> {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(node) = pending.pop() {
        let next = graph.get(node).into_iter().flat_map(BTreeMap::keys);
        pending.extend(next.filter(|&next| seen.insert(next)));
    }
    seen
}

/// Describes each strongly connected component of `graph`, with all its edges.
fn cycles(graph: &Graph) -> Vec<String> {
    let component = |node| {
        let mut nodes = reachable(graph, node);
        nodes.retain(|other| reachable(graph, other).contains(node));
        (!nodes.is_empty()).then_some(nodes)
    };
    let describe = |nodes: BTreeSet<&String>| {
        let mut text = String::from("cycle");
        for &from in &nodes {
            for (to, items) in graph[from].iter().filter(|(to, _)| nodes.contains(to)) {
                let items = Vec::from_iter(items.iter().cloned()).join(", ");
                text += &format!("\n  {from} -> {to}: {items}");
            }
        }
        text
    };
    BTreeSet::from_iter(graph.keys().filter_map(component)).into_iter().map(describe).collect()
}

fn crates_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Fails with everything that `rule` finds in any crate.
fn check_every_crate(rule: fn(&Crate) -> Vec<String>) {
    let directories = std::fs::read_dir(crates_directory()).unwrap().map(|it| it.unwrap().path());
    let roots = directories.flat_map(|it| ["src/lib.rs", "src/main.rs"].map(|root| it.join(root)));
    let roots: BTreeSet<PathBuf> = roots.filter(|root| root.exists()).collect();
    assert!(!roots.is_empty());
    let mut report = String::new();
    for root in roots {
        let name = root.strip_prefix(crates_directory()).unwrap().iter().next().unwrap();
        for offence in rule(&Crate::read(&root)) {
            report += &format!("\n{}: {offence}", name.display());
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn files_form_no_cycle() {
    check_every_crate(Crate::file_cycles);
}

#[test]
fn top_level_modules_form_no_cycle() {
    check_every_crate(Crate::top_level_cycles);
}

/// A method call names no path, so a method in another file than its type would hide a dependency.
#[test]
fn inherent_impls_are_in_the_file_of_their_type() {
    check_every_crate(Crate::distant_impls);
}

#[test]
fn pure_crates_do_not_depend_on_os() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(crates_directory())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let name = |it: &serde_json::Value| it["name"].as_str().unwrap().replace("softverbs-", "");
    let mut graph = Graph::new();
    for package in metadata["packages"].as_array().unwrap() {
        let used = package["dependencies"].as_array().unwrap().iter();
        let used = used.filter(|it| it["kind"] != "dev").map(|it| (name(it), BTreeSet::new()));
        graph.insert(name(package), used.collect());
    }
    let uses_os = |name: &str| reachable(&graph, &name.into()).iter().any(|it| *it == "os");
    assert!(uses_os("cli"));
    let offenders = Vec::from_iter(PURE.iter().filter(|name| uses_os(name)));
    assert!(offenders.is_empty(), "{offenders:?} depend on softverbs-os");
}

fn example(files: &[(&str, &str)]) -> Crate {
    let src = tempfile::tempdir().unwrap();
    for (file, text) in files {
        std::fs::create_dir_all(src.path().join(file).parent().unwrap()).unwrap();
        std::fs::write(src.path().join(file), text).unwrap();
    }
    Crate::read(&src.path().join("lib.rs"))
}

#[test]
fn the_checker_follows_re_exports_globs_and_macros() {
    let example = example(&[
        ("lib.rs", "mod a; mod b; mod c; pub use a::A as Renamed; pub use b::*;"),
        ("a.rs", "pub struct A; fn f() { assert!(crate::b()); }"),
        ("b.rs", "pub fn b() -> bool { super::c::C }"),
        ("c.rs", "use crate::Renamed; pub const C: bool = true; impl Renamed {}"),
    ]);
    let cycle = "cycle\n  a.rs -> b.rs: b\n  b.rs -> c.rs: C\n  c.rs -> a.rs: A";
    assert_eq!(example.file_cycles(), [cycle]);
    assert_eq!(example.distant_impls(), ["c.rs has an impl of A, from a.rs"]);
}

#[test]
fn the_checker_ignores_tests_and_finds_a_cycle_of_directories() {
    let example = example(&[
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod low; pub use low::Low; pub struct High(crate::b::B);"),
        ("a/low.rs", "pub struct Low; #[cfg(test)] mod tests { use crate::a::High; }"),
        ("b.rs", "pub struct B(crate::a::Low);"),
    ]);
    assert!(example.file_cycles().is_empty());
    assert_eq!(example.top_level_cycles(), ["cycle\n  a -> b: B\n  b -> a: Low"]);
}
