//! MultiPathRecord (IBA 15.2.5.20): the paths from each of some ports to each of some others.

use super::path::{DESTINATION, SOURCE, find_paths};
use super::query::{INSUFFICIENT_COMPONENTS, INVALID_REQUEST, Query};
use crate::mad::Status;

/// What it shares with a PathRecord: its first component and theirs, and how many follow.
const COMPONENTS: [(u32, u32, u32); 4] = [(0, 6, 6), (7, 13, 9), (16, 0, 1), (21, 1, 1)];
/// Likewise for bytes.
const BYTES: [(usize, usize, usize); 3] = [(0, 44, 13), (13, 0, 1), (17, 1, 7)];

const PATH_COUNT: (u32, usize) = (6, 5);
/// The component and the place of the number of sources, and of destinations.
const GID_COUNTS: [(u32, usize); 2] = [(19, 15), (20, 16)];
const GIDS: usize = 24;

pub(super) fn find_paths_among(query: &mut Query<'_>) -> Result<(), Status> {
    if !GID_COUNTS.iter().all(|&(component, _)| query.names(component)) {
        return Err(INSUFFICIENT_COMPONENTS);
    }
    let (request, named) = (query.template, query.mask);
    let [sources, destinations] = GID_COUNTS.map(|(_, at)| usize::from(request[at]));
    let gids = request[GIDS..].as_chunks::<16>().0.get(..sources + destinations);
    let (sources, destinations) = gids.ok_or(INVALID_REQUEST)?.split_at(sources);
    let most = query.names(PATH_COUNT.0).then(|| usize::from(request[PATH_COUNT.1] & 0x7f));

    query.template.fill(0);
    for (from, to, len) in BYTES {
        query.template[to..][..len].copy_from_slice(&request[from..][..len]);
    }
    let moved = COMPONENTS.map(|(from, to, count)| (named >> from & ((1 << count) - 1)) << to);
    for source in sources {
        for destination in destinations {
            query.mask = moved.iter().sum();
            for (side, gid) in [(SOURCE, source), (DESTINATION, destination)] {
                query.mask |= 1 << side.gid.0;
                query.template[side.gid.1..][..gid.len()].copy_from_slice(gid);
            }
            find_paths(query)?;
        }
    }
    if let Some(most) = most.filter(|&most| most > 0) {
        query.records.truncate(most * query.record_len);
    }
    Ok(())
}
