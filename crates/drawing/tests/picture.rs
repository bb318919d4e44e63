//! The picture is well-formed, keeps text as text, and puts things where they belong.

use roxmltree::Document;
use softverbs_drawing::{Cable, End, Node, Snapshot, to_svg};

#[derive(Clone, Copy, Debug)]
struct Frame {
    x: f32,
    y: f32,
    width: f32,
    height: f32,
}

fn add(snapshot: &mut Snapshot, description: &str, is_switch: bool) -> usize {
    let guid = snapshot.nodes.len() as u64 + 1;
    snapshot.nodes.push(Node { description: description.into(), guid, is_switch });
    snapshot.nodes.len() - 1
}

fn connect(snapshot: &mut Snapshot, a: usize, b: usize) {
    let ends = [a, b].map(|node| End { node, port: 1, bytes_sent: 0, load: 0.0 });
    snapshot.cables.push(Cable { ends, rate: "4xEDR".into(), is_up: true });
}

fn fat_tree(radix: usize) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let spines: Vec<_> =
        (0..radix / 2).map(|n| add(&mut snapshot, &format!("spine{n}"), true)).collect();
    for n in 0..radix {
        let leaf = add(&mut snapshot, &format!("leaf{n}"), true);
        for &spine in &spines {
            let host = add(&mut snapshot, &format!("h{n}-{spine}"), false);
            connect(&mut snapshot, leaf, spine);
            connect(&mut snapshot, leaf, host);
        }
    }
    snapshot
}

/// The size of the picture, and the label and box of each node.
fn boxes(snapshot: &Snapshot) -> ((f32, f32), Vec<(String, Frame)>) {
    let svg = to_svg(snapshot);
    let document = Document::parse(&svg).unwrap();
    let number =
        |node: roxmltree::Node, name| node.attribute(name).unwrap().parse::<f32>().unwrap();
    let frames = document.descendants().filter(|node| node.has_attribute("rx")).map(|rect| {
        let [x, y, width, height] = ["x", "y", "width", "height"].map(|name| number(rect, name));
        let label = rect.next_sibling_element().and_then(|text| text.text()).unwrap();
        (label.to_owned(), Frame { x, y, width, height })
    });
    let root = document.root_element();
    ((number(root, "width"), number(root, "height")), frames.collect())
}

#[test]
fn a_load_colours_its_link_and_joins_the_legend() {
    let mut snapshot = fat_tree(4);
    assert!(!to_svg(&snapshot).contains("load"));
    (snapshot.cables[0].ends[1].load, snapshot.cables[1].ends[0].load) = (0.97, 0.5);
    let svg = to_svg(&snapshot);
    let document = Document::parse(&svg).unwrap();
    let colour = |words| {
        let mut titles = document.descendants().filter(|it| it.is_text());
        let title = titles.find(|it| it.text().unwrap().ends_with(words)).unwrap();
        title.ancestors().find_map(|it| it.attribute("stroke"))
    };
    assert_eq!(colour("load 0% sending, 97% receiving"), Some("#e8590c"));
    assert_eq!(colour("load 50% sending, 0% receiving"), Some("#f2b705"));
    assert!(svg.contains(">load from 90%<"));
}

fn assert_apart(boxes: &[(String, Frame)]) {
    for (index, (name, a)) in boxes.iter().enumerate() {
        for (other, b) in &boxes[..index] {
            let meet_in_x = a.x < b.x + b.width && b.x < a.x + a.width;
            let meet_in_y = a.y < b.y + b.height && b.y < a.y + a.height;
            assert!(!(meet_in_x && meet_in_y), "{name} covers {other}");
        }
    }
}

#[test]
fn trees_of_32_and_648_hosts_fit_a_screen_with_every_name_clear() {
    for radix in [8, 36] {
        let snapshot = fat_tree(radix);
        let ((width, height), boxes) = boxes(&snapshot);
        assert!(width < 2000.0 && height < 1400.0, "{width} by {height}");
        assert_eq!(boxes.len(), snapshot.nodes.len());
        assert_apart(&boxes);
    }
}

#[test]
fn a_spine_stays_above_the_leaves_though_it_has_a_host() {
    let mut snapshot = fat_tree(8);
    let manager = add(&mut snapshot, "manager", false);
    connect(&mut snapshot, 0, manager);
    let (_, boxes) = boxes(&snapshot);
    let y = |name| boxes.iter().find(|(label, _)| label == name).unwrap().1.y;
    assert_eq!(y("spine0"), y("spine3"));
    assert!(y("spine0") < y("leaf0") && y("leaf0") < y("h0-0") && y("leaf0") < y("manager"));
}

#[test]
fn odd_subnets_are_drawn_whole() {
    // Hosts back to back, switches with no hosts, a switch cabled to itself, and a lone node.
    for is_switch in [false, true] {
        let mut snapshot = Snapshot::default();
        let [a, b, _] = ["a", "b", ""].map(|name| add(&mut snapshot, name, is_switch));
        connect(&mut snapshot, a, b);
        connect(&mut snapshot, b, b);
        let (_, boxes) = boxes(&snapshot);
        assert_eq!(boxes[2].0, "0x0000000000000003");
        assert_apart(&boxes);
        assert!(!to_svg(&snapshot).contains("NaN"));
    }
}

#[test]
fn dead_and_busy_cables_stand_out() {
    let mut snapshot = fat_tree(4);
    snapshot.cables[0].is_up = false;
    snapshot.cables[1].ends[1].bytes_sent = 2_500_000;
    let svg = to_svg(&snapshot);
    let document = Document::parse(&svg).unwrap();
    let stroke = |title| {
        let title = document.descendants().find(|node| node.text() == Some(title)).unwrap();
        title.ancestors().find_map(|node| node.attribute("stroke")).unwrap()
    };
    let dead = stroke("leaf0 port 1 – spine0 port 1: down, 0 B sent, 0 B received");
    let busy = stroke("leaf0 port 1 – h0-0 port 1: 4xEDR, 0 B sent, 2.5 MB received");
    let idle = stroke("leaf1 port 1 – spine0 port 1: 4xEDR, 0 B sent, 0 B received");
    assert!(dead != busy && busy != idle && idle != dead);
    assert!(svg.contains(">down: leaf0 port 1 – spine0 port 1<"));
}

#[test]
fn descriptions_stay_text() {
    let mut snapshot = fat_tree(2);
    snapshot.cables[0].is_up = false;
    snapshot.nodes[0].description = "</text><script>x</script>&lt;]]>\"\x1b".into();
    assert_eq!(boxes(&snapshot).1[0].0, "</text><script>x</script>&lt;]]>\"\u{fffd}");
    assert!(!to_svg(&snapshot).contains("<script"));
}
