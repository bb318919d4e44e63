//! `--capture`: which files a packet goes to.
//!
//! The requester records both directions, since it may do the responder's work too. So it also
//! writes to its peer's file, if that is another: a capture shows all that its processes see.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use softverbs_os::capture::CaptureFile;
use softverbs_os::fabric::{Board, Fabric, MemberId, Notice};
use softverbs_os::mapping::Mapped;
use softverbs_os::settings::Settings;
use softverbs_os::sync::Lock;
use softverbs_wire::capture::Recording;

// The comments on packets that are shown although they did not arrive, or were never sent.
pub const UNANSWERED: &str = "no process has its destination";
pub const UNSTEERED: &str = "no flow takes it";
pub const DROPPED: &str = "a fault rule drops it";
pub const INJECTED: &str = "a fault rule makes it up";

/// The comment on a packet whose own port, or whose destination's, is down.
pub fn port_down(settings: &Settings) -> &'static str {
    match settings.hardware.profiles().iter().all(|profile| profile.port.is_up) {
        true => "a fault rule has taken a port down",
        false => "its port or its peer's is down; use ports that ibv_query_port shows as active",
    }
}

struct Sink {
    path: PathBuf,
    /// `None` once it has failed.
    file: Lock<Option<CaptureFile>>,
}

impl Sink {
    fn open(path: &Path) -> Arc<Self> {
        let complain = |errno: &_| {
            softverbs_os::say(format_args!("cannot add to the capture {path:?}: {errno}"));
        };
        let file = Lock::new(CaptureFile::open(path).inspect_err(complain).ok());
        Arc::new(Self { path: path.into(), file })
    }

    fn append(&self, record: impl FnOnce(&mut Recording)) {
        let file = &mut *self.file.lock();
        if let Some(Err(errno)) = file.as_mut().map(|file| file.append(record)) {
            softverbs_os::say(format_args!("the capture {:?} ends here: {errno}", self.path));
            *file = None;
        }
    }
}

pub struct Captures {
    fabric: Arc<Fabric>,
    board: Arc<Mapped<Board>>,
    own: Option<Arc<Sink>>,
    of_peers: Lock<HashMap<MemberId, Arc<Sink>>>,
}

/// The files that want a packet, each once.
pub struct CaptureFiles(Vec<Arc<Sink>>);

impl CaptureFiles {
    pub fn record(&self, record: impl Fn(&mut Recording)) {
        self.0.iter().for_each(|sink| sink.append(&record));
    }
}

impl Captures {
    pub fn new(
        fabric: &Arc<Fabric>,
        board: &Arc<Mapped<Board>>,
        member: MemberId,
        settings: &Settings,
    ) -> Self {
        // Without that, only what peers of other runs send is missing.
        settings.capture.iter().for_each(|path| _ = fabric.offer_capture(member, path));
        let (fabric, board) = (fabric.clone(), board.clone());
        let own = settings.capture.as_deref().map(Sink::open);
        Self { fabric, board, own, of_peers: Lock::default() }
    }

    /// The files for traffic with these processes; `None` if nobody captures it.
    pub fn files(&self, peers: impl IntoIterator<Item = MemberId>) -> Option<CaptureFiles> {
        let mut sinks: Vec<_> = self.own.iter().cloned().collect();
        for sink in peers.into_iter().filter_map(|peer| self.sink_of(peer)) {
            if !sinks.iter().any(|known| Arc::ptr_eq(known, &sink)) {
                sinks.push(sink);
            }
        }
        (!sinks.is_empty()).then_some(CaptureFiles(sinks))
    }

    fn sink_of(&self, peer: MemberId) -> Option<Arc<Sink>> {
        let captures = |peer| self.board.notice(peer).contains(Notice::CAPTURES);
        let mut known = captures(peer).then(|| self.of_peers.lock())?;
        if !known.contains_key(&peer) {
            known.retain(|&peer, _| captures(peer));
            let path = self.fabric.capture_of(peer)?;
            let same = self.own.iter().chain(known.values()).find(|it| it.path == path);
            let sink = same.cloned().unwrap_or_else(|| Sink::open(&path));
            known.insert(peer, sink);
        }
        known.get(&peer).cloned()
    }
}
