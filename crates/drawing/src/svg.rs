//! The picture's text: heading, legend, cables and boxes.
//!
//! Styles are attributes, not a style sheet, which some viewers and sites ignore.

use std::fmt::{self, Formatter};

use crate::layout::{CELL, Layout, Route};
use crate::snapshot::{Cable, Snapshot};
use crate::text::{Escaped, cells, count, label, size};

const MARGIN: f32 = 20.0;
/// Leaves room for the heading, the legend and the names of the tiers.
const ORIGIN: (f32, f32) = (MARGIN + 56.0, 108.0);
const LINE_HEIGHT: f32 = 18.0;
const LISTED_FAILURES: usize = 12;

/// How a cable looks, in the order of drawing. A node looks like the last of its cables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Look {
    Idle,
    Light,
    Medium,
    Heavy,
    /// These three are by its load, which only a link with a rate has.
    Loaded,
    Busy,
    Saturated,
    Down,
}

impl Look {
    const ALL: [Self; 8] = [
        Self::Idle,
        Self::Light,
        Self::Medium,
        Self::Heavy,
        Self::Loaded,
        Self::Busy,
        Self::Saturated,
        Self::Down,
    ];

    /// In percent, for the looks that show a load.
    fn least_load(self) -> Option<u8> {
        match self {
            Self::Loaded => Some(5),
            Self::Busy => Some(45),
            Self::Saturated => Some(90),
            _ => None,
        }
    }

    /// The least that it has carried, when the busiest cable has carried `most`.
    fn threshold(self, most: u64) -> u64 {
        match self {
            Self::Light => most.div_ceil(1000).max(1),
            Self::Medium => most.div_ceil(20).max(1),
            Self::Heavy => most.div_ceil(2).max(1),
            _ => 0,
        }
    }

    fn of(cable: &Cable, most: u64) -> Self {
        let busy = [Self::Heavy, Self::Medium, Self::Light];
        let has_load =
            |look: &Self| look.least_load().is_some_and(|it| 100.0 * cable.load() >= it.into());
        let look = (Self::ALL.into_iter().rfind(has_load))
            .or_else(|| busy.into_iter().find(|look| cable.bytes() >= look.threshold(most)));
        if cable.is_up { look.unwrap_or(Self::Idle) } else { Self::Down }
    }

    fn stroke(self) -> &'static str {
        match self {
            Self::Idle => r##"stroke="#bcc3cc" stroke-width="1""##,
            Self::Light => r##"stroke="#6baed6" stroke-width="1.5""##,
            Self::Medium => r##"stroke="#2b7bc4" stroke-width="2.5""##,
            Self::Heavy => r##"stroke="#08458f" stroke-width="4""##,
            Self::Loaded => r##"stroke="#3fa34d" stroke-width="3""##,
            Self::Busy => r##"stroke="#f2b705" stroke-width="4""##,
            Self::Saturated => r##"stroke="#e8590c" stroke-width="5.5""##,
            Self::Down => r##"stroke="#d7191c" stroke-width="2.5" stroke-dasharray="7 4""##,
        }
    }

    /// The fill and the outline of a host.
    fn colours(self) -> (&'static str, &'static str) {
        match self {
            Self::Idle => ("#f6f7f9", "#aab2bd"),
            Self::Light => ("#e6f1fa", "#6baed6"),
            Self::Medium => ("#c6dff4", "#2b7bc4"),
            Self::Heavy => ("#9cc7ee", "#08458f"),
            Self::Loaded => ("#d9f0dc", "#3fa34d"),
            Self::Busy => ("#fdf0c4", "#f2b705"),
            Self::Saturated => ("#ffd8bf", "#e8590c"),
            Self::Down => ("#ffd6d6", "#d7191c"),
        }
    }
}

pub struct Picture<'a> {
    snapshot: &'a Snapshot,
    layout: Layout,
    /// The bytes on the busiest cable.
    most: u64,
}

impl<'a> Picture<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let most = snapshot.cables.iter().map(Cable::bytes).max().unwrap_or(0);
        Self { snapshot, layout: Layout::of(snapshot), most }
    }

    fn ends(&self, cable: &Cable) -> [String; 2] {
        cable.ends.map(|end| format!("{} port {}", self.snapshot.nodes[end.node].name(), end.port))
    }

    fn dead(&self) -> impl Iterator<Item = &Cable> {
        self.snapshot.cables.iter().filter(|cable| !cable.is_up)
    }

    fn heading(&self) -> String {
        let Snapshot { title, nodes, cables } = self.snapshot;
        let switches = nodes.iter().filter(|node| node.is_switch).count();
        format!(
            "{title}: {}, {}, {} ({} down)",
            count(nodes.len() - switches, "host", "hosts"),
            count(switches, "switch", "switches"),
            count(cables.len(), "link", "links"),
            self.dead().count(),
        )
    }

    /// Each look with its meaning and the place where its entry starts, and where the last ends.
    fn legend(&self) -> (Vec<(Look, String, f32)>, f32) {
        let mut x = MARGIN;
        let has_loads = self.snapshot.cables.iter().any(|cable| cable.load() > 0.0);
        let entry = |look: Look| {
            let meaning = match look {
                Look::Down => "down".into(),
                Look::Loaded | Look::Busy | Look::Saturated => {
                    format!("load from {}%", look.least_load().filter(|_| has_loads)?)
                }
                Look::Idle if self.most == 0 => "up, no traffic yet".into(),
                Look::Idle => format!("under {}", size(Look::Light.threshold(self.most))),
                _ if self.most == 0 => return None,
                Look::Heavy => {
                    format!("{} to {}", size(look.threshold(self.most)), size(self.most))
                }
                _ => format!("from {}", size(look.threshold(self.most))),
            };
            let start = x;
            x += 56.0 + cells(&meaning) as f32 * CELL;
            Some((look, meaning, start))
        };
        (Look::ALL.into_iter().filter_map(entry).collect(), x)
    }

    fn failures(&self) -> Vec<String> {
        let line = |cable| format!("down: {}", self.ends(cable).join(" – "));
        let more = self.dead().count().checked_sub(LISTED_FAILURES).filter(|&more| more > 0);
        let lines = self.dead().take(LISTED_FAILURES).map(line);
        lines.chain(more.map(|more| format!("and {more} more"))).collect()
    }

    fn cable(&self, f: &mut Formatter, cable: &Cable, route: &Route) -> fmt::Result {
        let ([a, b], [there, back]) =
            (self.ends(cable), cable.ends.map(|end| size(end.bytes_sent)));
        let (path, state) =
            if cable.is_up { (&route.whole, &*cable.rate) } else { (&route.own, "down") };
        let mut title = format!("{a} – {b}: {state}, {there} sent, {back} received");
        if cable.load() > 0.0 {
            let [there, back] = cable.ends.map(|end| 100.0 * end.load);
            title += &format!("; load {there:.0}% sending, {back:.0}% receiving");
        }
        writeln!(f, r#"<path d="{path}"><title>{}</title></path>"#, Escaped(&title))
    }

    fn nodes(&self, f: &mut Formatter) -> fmt::Result {
        let mut looks = vec![Look::Idle; self.snapshot.nodes.len()];
        for cable in &self.snapshot.cables {
            for end in cable.ends {
                looks[end.node] = looks[end.node].max(Look::of(cable, self.most));
            }
        }
        for (index, (node, look)) in self.snapshot.nodes.iter().zip(looks).enumerate() {
            let ((x, y), (width, height)) = self.layout.node(index);
            let (left, top, baseline) = (x - width / 2.0, y - height / 2.0, y + 4.0);
            let ((fill, outline), ink) = match node.is_switch {
                true => (("#37424f", "#37424f"), "white"),
                false => (look.colours(), "black"),
            };
            let name = node.name();
            write!(f, "<g><title>{} ({:#018x})</title>", Escaped(&name), node.guid)?;
            write!(
                f,
                r#"<rect x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}""#
            )?;
            write!(f, r#" rx="3" fill="{fill}" stroke="{outline}"/>"#)?;
            write!(f, r#"<text x="{x:.1}" y="{baseline:.1}" fill="{ink}">"#)?;
            writeln!(f, "{}</text></g>", Escaped(&label(&name)))?;
        }
        Ok(())
    }

    fn subnet(&self, f: &mut Formatter) -> fmt::Result {
        let routes = self.layout.routes(&self.snapshot.cables);
        let cables = || self.snapshot.cables.iter().zip(&routes);
        writeln!(
            f,
            r#"<g transform="translate({} {})" text-anchor="middle">"#,
            ORIGIN.0, ORIGIN.1
        )?;
        for (name, (x, y)) in self.layout.tiers() {
            writeln!(f, r##"<text x="{x:.1}" y="{:.1}" fill="#5c6672">{name}</text>"##, y + 4.0)?;
        }
        for look in Look::ALL {
            writeln!(f, r#"<g fill="none" {}>"#, look.stroke())?;
            for (cable, route) in cables().filter(|(cable, _)| Look::of(cable, self.most) == look) {
                self.cable(f, cable, route)?;
            }
            writeln!(f, "</g>")?;
        }
        self.nodes(f)?;
        for (_, Route { middle: (x, y), .. }) in cables().filter(|(cable, _)| !cable.is_up) {
            write!(f, r#"<path d="M{x:.1} {y:.1}m-5-5l10 10m0-10l-10 10""#)?;
            writeln!(f, r##" stroke="#d7191c" stroke-width="3"/>"##)?;
        }
        writeln!(f, "</g>")
    }
}

impl fmt::Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (heading, (legend, legend_end), failures) =
            (self.heading(), self.legend(), self.failures());
        let (width, height) = self.layout.size();
        let longest =
            failures.iter().map(|line| cells(line)).fold(cells(&heading) * 4 / 3, usize::max);
        let width = (ORIGIN.0 + width).max(legend_end).max(MARGIN + longest as f32 * CELL) + MARGIN;
        let bottom = ORIGIN.1 + height + MARGIN;
        let height = bottom + failures.len() as f32 * LINE_HEIGHT + MARGIN;

        writeln!(f, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
        write!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0} {height:.0}""#
        )?;
        write!(f, r#" width="{width:.0}" height="{height:.0}" xml:space="preserve""#)?;
        writeln!(
            f,
            r#" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12">"#
        )?;
        writeln!(f, r#"<rect width="{width:.0}" height="{height:.0}" fill="white"/>"#)?;
        write!(f, r#"<text x="{MARGIN}" y="34" font-size="16" font-weight="bold">"#)?;
        writeln!(f, "{}</text>", Escaped(&heading))?;
        for (look, meaning, x) in legend {
            write!(f, r#"<path d="M{x:.1} 58h30" {}/>"#, look.stroke())?;
            writeln!(f, r#"<text x="{:.1}" y="62">{meaning}</text>"#, x + 36.0)?;
        }
        self.subnet(f)?;
        for (row, line) in (1..).zip(&failures) {
            let y = bottom + row as f32 * LINE_HEIGHT;
            writeln!(
                f,
                r##"<text x="{MARGIN}" y="{y:.1}" fill="#b30000">{}</text>"##,
                Escaped(line)
            )?;
        }
        writeln!(f, "</svg>")
    }
}
